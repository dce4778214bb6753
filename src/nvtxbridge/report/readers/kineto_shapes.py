"""The `Input Dims` of PyTorch's profiler, spelled as the bridge spells an operator's inputs."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nvtxbridge._operators import COPIES_ITSELF, IS_COPY, MODELS, NEEDS_NUMBERS

_TYPES = {
    "double": "f64",
    "float": "f32",
    "c10::Half": "f16",
    "c10::BFloat16": "bf16",
    "c10::Float8_e4m3fn": "f8",
    "c10::Float8_e5m2": "f8",
    "long int": "i64",
    "long": "i64",
    "long unsigned int": "u64",
    "int": "i32",
    "short int": "i16",
    "signed char": "i8",
    "unsigned char": "u8",
    "bool": "bool",
}
_NO_TENSORS = ("", "Scalar", "ScalarList", "GenericList")


class Operation(NamedTuple):
    thread: int
    start: int
    end: int
    name: str
    text: str


def _numbers(value: str) -> str:
    text = value.replace("True", "1").replace("False", "0").replace(" ", "").replace("[", "(").replace("]", ")")
    return text if re.fullmatch(r"-?\d+|\((-?\d+,?)+\)", text) else "-"


def spell(name: str, details: dict[str, Any]) -> str | None:
    """None for an operator without a model. A list of tensors has no type here, and so has none."""
    model = MODELS.get(name.removeprefix("aten::")) if name.startswith("aten::") else None
    if not model or not (types := details.get("Input type")) or not (dimensions := details.get("Input Dims")):
        return None
    strides = details.get("Input Strides") or [[]] * len(types)
    values = details.get("Concrete Inputs") or [""] * len(types)
    if model & NEEDS_NUMBERS and not any(values):  # an old trace has none
        return None
    words = [name.removeprefix("aten::")]
    for type, sizes, steps, value in zip(types, dimensions, strides, values, strict=False):
        if type in _NO_TENSORS:
            words.append(_numbers(value) if model & NEEDS_NUMBERS else "-")
        elif type in _TYPES:
            axes = zip(sizes, steps or [1] * len(sizes), strict=False)
            spelled = (f"~{size}" if step == 0 and size > 1 else f"{size}" for size, step in axes)
            words.append(f"{_TYPES[type]}[{','.join(spelled)}]")
        else:
            return None
    return " ".join(words)


def counted(operations: list[Operation]) -> Iterator[Operation]:
    """Those that the connector would note; see nb_start_operation in c/hosts/torch/shapes.c."""
    outer: Operation | None = None
    for own in sorted(operations, key=lambda each: (each.thread, each.start, -each.end)):
        if not outer or outer.thread != own.thread or outer.end <= own.start:
            yield from filter(None, [outer])
            outer = own
        elif own.name == outer.name:
            outer = own
        elif MODELS[own.name] & IS_COPY and not MODELS[outer.name] & COPIES_ITSELF:
            yield own
    yield from filter(None, [outer])
