"""Turns an optimized module into the steps that may launch kernels, each with the source that it computes."""

import collections
import functools
import math
import re
from collections.abc import Callable, Iterator

import nvtxbridge
from nvtxbridge.connectors.jax import LIBRARIES, work
from nvtxbridge.connectors.jax.hlo import Instruction, Module, understood
from nvtxbridge.connectors.jax.operations import Operation, Stack

_IN_LIBRARY = re.compile(f"-packages/({'|'.join(LIBRARIES)})/")
_NO_KERNEL = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|copy(-start)?|after-all|add-dependency|opt-barrier"
    r"|(partition|replica)-id|.*-(done|update)"
)
_SURE_TO_LAUNCH = re.compile(r'custom_call_target="[^"]*(cublas|cudnn|cusolver|cub_|TopK|triton|mosaic)')
_LIBRARY_FUSION = re.compile(r'"kind":"__(cudnn|custom)')
_NOT_AN_OPERATION = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}  # a bitcast has its input's line
_MAY_BE_A_COPY = {*_NOT_AN_OPERATION, "copy", "slice", "dynamic-slice", "dynamic-update-slice"}
# What an element of an operation's result counts for, when a fusion's main line is chosen.
_ARITHMETIC = 64
_WEIGHTS = {
    **dict.fromkeys(("broadcast", "convert", "reshape", "iota", "copy"), 1),
    **dict.fromkeys(("slice", "dynamic-slice", "transpose", "concatenate", "pad"), 8),
    **dict.fromkeys(("dot", "convolution", "custom-call", "scatter", "sort"), 1 << 20),
}

_Line = tuple[str, int, str]


@functools.lru_cache(maxsize=1 << 10)
def _elements(shape: str) -> int:
    sizes = re.findall(r"\[([\d,]*)\]", shape)
    return max((math.prod(map(int, re.findall(r"\d+", size))) for size in sizes), default=1)


@functools.lru_cache(maxsize=1 << 12)
def _line(stack: Stack) -> _Line | None:
    return next((frame[:3] for frame in stack if not _IN_LIBRARY.search(frame.file)), None)


def _title(call: Instruction) -> str:
    """`cublas.3` for a `custom-call.3` of `__cublas$lt$matmul`."""
    target = re.search(r'custom_call_target="(?:__(cu[a-z]+)[^"]*|[^"]*?(\w+))"', call.details)
    return call.name.replace("custom-call", target[1] or target[2]) if target else call.name


def _prefix(instructions: list[Instruction]) -> str:
    """A sort launches several kernels, as a library does, but XLA names them after it."""
    return next((re.split(r"\W", each.name)[0] for each in instructions if each.opcode == "sort"), "")


class Schedule:
    """`steps` and `origins` are as `Bridge.store_schedule` takes them."""

    @understood("XLA")
    def __init__(self, module: Module, current: Callable[[Operation], Operation]) -> None:
        """`current` gives an operation as it is in today's source, with only the frames inside the function."""
        self._computations, self._current = module.computations, functools.cache(current)
        self._instructions = {each.name: each for own in module.computations.values() for each in own}
        self._origins: dict[nvtxbridge.Origin, int] = {}
        self._twins: dict[object, int] = {}
        self.steps = list(self._steps([module.entry], Operation()))
        self.origins = list(self._origins)

    def _inside(self, instruction: Instruction) -> Iterator[Instruction]:
        for name in instruction.computations("calls"):
            for inner in self._computations[name]:
                yield from self._inside(inner) if inner.opcode == "fusion" else (inner,)

    def _weighed(self, inside: list[Instruction]) -> dict[Operation, int]:
        """A fusion's own metadata is that of its last operation, which often only converts the result."""
        largest = max(_elements(instruction.shape) for instruction in inside)
        weights: dict[Operation, int] = collections.Counter()
        for instruction in inside:
            opcode, operation = instruction.opcode, self._current(instruction.operation)
            if opcode not in _NOT_AN_OPERATION and operation.primitive:
                size = largest if opcode == "reduce" else _elements(instruction.shape)
                weights[operation] += size * _WEIGHTS.get(opcode, _ARITHMETIC)
        if any(operation.direction == "backward" for operation in weights):  # the forward ones are done once more
            return {operation: weight for operation, weight in weights.items() if operation.direction != "forward"}
        return weights

    def _origin(self, instruction: Instruction, inside: list[Instruction], loop: Operation) -> int | None:
        weights = self._weighed(inside) if inside else {}
        if not any(operation.stack for operation in weights):
            own = loop if instruction.is_slice_of_scan else self._current(instruction.operation)
            weights = {own: 1} if own.stack or (own.primitive and not weights) else weights
        if not weights:
            return None
        places = collections.Counter[tuple[bool, str, str, _Line | None]]()
        stacks = {}
        for operation, weight in weights.items():
            place = (bool(operation.stack), operation.scope, operation.direction, _line(operation.stack))
            places[place] += weight
            stacks[place] = operation.stack
        main, *others = sorted(places, key=lambda place: (place[0], places[place]), reverse=True)
        # A module that only converts an input or the result is not worth naming.
        scopes = [main[1], *(place[1] for place in others if places[place] * 3 >= places[main])]
        origin = nvtxbridge.Origin(
            tuple(frame[:3] for frame in stacks[main]),
            tuple(dict.fromkeys(filter(None, scopes))) if main[1] else (),
            main[2] == "backward" if main[2] else None,
            tuple(dict.fromkeys(place[3] for place in others if place[3])),
        )
        return self._origins.setdefault(origin, len(self._origins))

    def _fusion(self, fusion: Instruction, loop: Operation) -> list[object]:
        inside = list(self._inside(fusion))
        origin, opcodes = self._origin(fusion, inside, loop), {instruction.opcode for instruction in inside}
        if opcodes & {"custom-call", "sort"} or _LIBRARY_FUSION.search(fusion.details):
            is_sure = "custom-call" not in opcodes or any(_SURE_TO_LAUNCH.search(each.details) for each in inside)
            return ["library", fusion.name, origin, not is_sure, _prefix(inside)]
        # XLA compiles equal fusions once, and then they all have the symbol of one.
        likeness = tuple(sorted((instruction.opcode, instruction.shape) for instruction in inside))
        moves_data = all(each.opcode in _MAY_BE_A_COPY or _elements(each.shape) == 1 for each in inside)
        is_optional = (moves_data and "slice" in " ".join(opcodes)) or opcodes <= {*_MAY_BE_A_COPY, "broadcast"}
        twins = self._twins.setdefault(likeness, len(self._twins))
        own_work = work.of_fusion(fusion, self._computations[fusion.computations("calls")[0]])
        return ["fusion", fusion.name, origin, is_optional, twins, own_work]

    def _steps(self, computations: list[str], loop: Operation) -> Iterator[object]:
        for instruction in (each for name in computations for each in self._computations[name]):
            opcode, called = instruction.opcode, instruction.computations
            if opcode == "fusion":
                yield self._fusion(instruction, loop)
            elif opcode == "while":
                own = self._current(instruction.operation)
                test = ["either", [list(self._steps(called("condition"), own)), []]]  # left out if the count is known
                yield ["loop", [test, *self._steps(called("body"), own)]]
                yield test
            elif opcode == "conditional":
                branches = called("true_computation", "false_computation", "branch_computations")
                yield ["either", [list(self._steps([branch], loop)) for branch in branches]]
            elif opcode == "call":
                yield from self._steps(called("to_apply"), loop)
            elif opcode.endswith("-start") and called("calls"):
                yield from self._steps(called("calls"), loop)
            elif not _NO_KERNEL.fullmatch(opcode):
                is_sure = opcode in ("fft", "sort") or _SURE_TO_LAUNCH.search(instruction.details)
                yield [
                    "library",
                    _title(instruction),
                    self._origin(instruction, [], loop),
                    not is_sure,
                    _prefix([instruction]),
                    work.of_library_call(instruction, self._instructions),
                ]
