"""The FLOP and the bytes of one of XLA's instructions. XLA's own analysis has them only for a whole module."""

import collections
import functools
import math
import re
from collections.abc import Mapping, Sequence

from nvtxbridge.connectors.jax.hlo import Instruction

Work = tuple[int, int, str]
"""FLOP, bytes and precision."""

_ARRAY = re.compile(r"(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_READS_A_PART = ("slice", "dynamic-slice", "gather")
_NO_MODEL = ("scatter", "dynamic-update-slice", "sort", "custom-call", "convolution", "fusion", "ragged-dot")
_PRECISIONS = {"f64": "fp64", "f32": "f32", "f16": "fp16", "bf16": "bf16", "f8e": "fp8", "s8": "int8"}


@functools.lru_cache(maxsize=1 << 12)
def _arrays(shape: str) -> list[tuple[str, list[int], int]]:
    """Each with its type, its sizes and its bytes."""
    found = [
        (type, [int(n) for n in sizes.split(",") if n], int(bits or 8)) for type, bits, sizes in _ARRAY.findall(shape)
    ]
    return [(type, sizes, math.prod(sizes) * bits // 8) for type, sizes, bits in found]


def _bytes(instruction: Instruction) -> int:
    return sum(size for *_, size in _arrays(instruction.shape))


def _operands(instruction: Instruction) -> list[str]:
    return re.findall(r"%([^ ,)]+)", instruction.details.partition(")")[0])


def _precision(type: str) -> str:
    return _PRECISIONS.get(type[:3] if type.startswith("f8") else type, "")


def _product(result: str, left: Instruction, details: str) -> tuple[int, str]:
    axes = re.search(r'lhs_contracting_dim\w+"?[=:][\[{]([^\]}]*)', details)
    type, sizes, _ = _arrays(left.shape)[0]
    depth = math.prod(sizes[int(axis)] for axis in re.findall(r"\d+", axes[1] if axes else ""))
    return 2 * math.prod(_arrays(result)[0][1]) * depth, _precision(type)


def of_fusion(fusion: Instruction, inside: Sequence[Instruction]) -> Work | None:
    """None for one that updates a buffer in place, or whose arithmetic is a library's."""
    if any(each.opcode in _NO_MODEL for each in inside):
        return None
    by_name, users = {each.name: each for each in inside}, collections.defaultdict[str, list[Instruction]](list)
    for each in inside:
        for name in _operands(each):
            users[name].append(each)

    def read(value: Instruction) -> int:
        def by(user: Instruction) -> int:
            if user.opcode == "bitcast":
                return read(user)
            return _bytes(user if user.opcode in _READS_A_PART and _operands(user)[0] == value.name else value)

        return min(sum(map(by, users[value.name])), _bytes(value))

    reads: dict[str, int] = collections.Counter()  # one buffer may be passed twice
    for parameter in (each for each in inside if each.opcode == "parameter"):
        name = _operands(fusion)[int(parameter.details.partition(")")[0])]
        reads[name] = min(reads[name] + read(parameter), _bytes(parameter))
    flops, precision = 0, ""
    for dot in (each for each in inside if each.opcode == "dot"):
        own, precision = _product(dot.shape, by_name[_operands(dot)[0]], dot.details)
        if precision == "f32":  # XLA's own kernels have no telling symbol
            precision = (
                "fp32" if re.search("highest|algorithm=", dot.details) or "kCustom" not in fusion.details else "tf32"
            )
        flops += own
    return flops, sum(reads.values()) + _bytes(fusion), precision


def _convolution(call: Instruction, first: Instruction, second: Instruction) -> int:
    """Whichever it computes, it multiplies each point of the forward result with the whole filter."""
    labels = re.search(r"dim_labels=\w+_(\w+)->", call.details)
    if not labels or "lhs_dilate" in call.details:
        return 0
    result, filter = (first, second) if "BackwardInput" in call.details else (call, second)
    if "BackwardFilter" in call.details:
        result, filter = second, call
    weights = _arrays(filter.shape)[0][1]
    return 2 * math.prod(_arrays(result.shape)[0][1]) * math.prod(weights) // weights[labels[1].index("o")]


def of_library_call(call: Instruction, known: Mapping[str, Instruction]) -> Work | None:
    """`known` has the instructions around it. The second result is only a workspace."""
    target = re.search(r'custom_call_target="__(cublas|cudnn\$conv)', call.details)
    if not target:
        return None
    operands = [known[name] for name in _operands(call)]
    flops, precision = _product(call.shape, operands[0], call.details)
    if target[1] != "cublas":
        flops = _convolution(call, *operands[:2])
    size = sum(map(_bytes, {each.name: each for each in operands}.values())) + _arrays(call.shape)[0][2]
    return (flops, size, precision) if flops else None
