"""The FLOP and the bytes of PyTorch's operators. The bytes are the least: each input read, each output written once."""

import itertools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from nvtxbridge._operators import FAMILIES
from nvtxbridge.report.model.workloads import EITHER, Workload

_PRECISIONS = {"f64": "fp64", "f32": EITHER, "f16": "fp16", "bf16": "bf16", "f8": "fp8", "i8": "int8"}
_ALIGNMENT = 16  # in bytes, for the fast kernels of the tensor cores
_CAUSAL_FLAGS = {  # its place among the inputs, in the forward and in the backward pass
    "flash_attention": (4, 11),
    "efficient_attention": (6, 11),
    "cudnn_attention": (6, 14),
    "flash_attention_for_cpu": (4, 7),
}


class _Tensor(NamedTuple):
    type: str
    sizes: tuple[int, ...]
    stored: int
    """Its elements, without those that are only broadcast."""

    @property
    def width(self) -> int:
        return 1 if self.type == "bool" else int(self.type.lstrip("bcfiu")) // 8

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        return self.stored * self.width

    @property
    def dense_bytes(self) -> int:
        return self.elements * self.width


def _input(word: str) -> Any:
    if found := re.fullmatch(r"(\w+)\[(.*)\]", word):
        sizes = found[2].split(",") if found[2] else []
        stored = math.prod(int(size) for size in sizes if size[0] != "~")
        return _Tensor(found[1], tuple(int(size.lstrip("~")) for size in sizes), stored)
    if word.startswith("("):
        return tuple(map(int, word[1:-1].split(",")))
    return None if word == "-" else int(word)


class _Call(NamedTuple):
    name: str
    inputs: list[Any]

    def tensors(self, among_first: int | None = None) -> list[_Tensor]:
        return [each for each in self.inputs[:among_first] if isinstance(each, _Tensor)]

    def read(self, among_first: int | None = None) -> int:
        return sum(tensor.bytes for tensor in self.tensors(among_first))

    def optional(self, place: int) -> Any:
        return self.inputs[place] if place < len(self.inputs) else None


def _moving(size: float) -> Workload:
    return Workload(0, int(size))


def _pointwise(call: _Call, arity: int, result_width: int | None = None) -> Workload:
    """An input past the arity is where the result goes. A number does not widen the result."""
    tensors = call.tensors(arity)
    sizes = itertools.zip_longest(*(tensor.sizes[::-1] for tensor in tensors), fillvalue=1)
    typed = tensors[:1] if call.name.endswith("_") else [each for each in tensors if each.sizes] or tensors
    typed = [each for each in typed if "f" in each.type] or typed
    width = result_width or max(each.width for each in typed)
    return _moving(call.read(arity) + math.prod(min(each) and max(each) for each in sizes) * width)


def _product(call: _Call, first: int) -> Workload:
    """With `first` = 1, the first input is added to the result."""
    left, right = call.inputs[first : first + 2]
    columns = right.sizes[-1] if len(right.sizes) > 1 else 1
    results, depth = math.prod(left.sizes[:-1]) * columns, left.sizes[-1]
    width = {"_int_mm": 4, "_scaled_mm": 2}.get(call.name, left.width)
    odd = max((size for size in (columns, *left.sizes[-2:]) if size * left.width % _ALIGNMENT), default=0)
    flops = results * (2 * depth + first)
    return Workload(flops, call.read(first + 2) + results * width, _PRECISIONS[left.type], odd_size=odd)


def _for_each_axis(values: tuple[int, ...], axes: int) -> tuple[int, ...]:
    return values * axes if len(values) == 1 else values


def _convolution(call: _Call) -> Workload:
    source, weight, _, *steps, is_transposed, extra, groups = call.inputs[:9]
    options = (_for_each_axis(values, len(source.sizes) - 2) for values in (*steps, extra))
    points = source.sizes[0]
    for size, window, stride, padding, dilation, more in zip(source.sizes[2:], weight.sizes[2:], *options, strict=True):
        reach = dilation * (window - 1) + 1 - 2 * padding
        points *= (size - 1) * stride + reach + more if is_transposed else (size - reach) // stride + 1
    channels = weight.sizes[1] * groups if is_transposed else weight.sizes[0]
    flops = 2 * weight.elements * (source.elements // source.sizes[1] if is_transposed else points)
    return Workload(flops, call.read(3) + points * channels * source.width, _PRECISIONS[source.type])


def _convolution_backward(call: _Call) -> Workload:
    gradient, source, weight = call.inputs[:3]
    of_source, of_weight, _ = call.inputs[10]
    dense = source if call.inputs[7] else gradient
    flops = 2 * weight.elements * dense.elements // dense.sizes[1] * (of_source + of_weight)
    size = gradient.bytes + (source.dense_bytes + weight.dense_bytes) * (of_source + of_weight)
    return Workload(flops, size, _PRECISIONS[source.type])


def _attention(call: _Call, is_backward: bool) -> Workload:
    """A causal mask spares the kernel a triangle. The backward pass computes the scores once more."""
    query, key, value = call.inputs[is_backward : is_backward + 3]
    queries, keys, depth, value_depth = query.sizes[-2], key.sizes[-2], query.sizes[-1], value.sizes[-1]
    sort = call.name.removeprefix("_scaled_dot_product_").removesuffix("_backward")
    twice_the_pairs = 2 * queries * keys
    if call.optional(_CAUSAL_FLAGS[sort][is_backward]):
        twice_the_pairs = min(queries, keys) ** 2 + 2 * max(queries - keys, 0) * keys
    depths = 3 * depth + 2 * value_depth if is_backward else depth + value_depth
    size = query.bytes + key.bytes + value.bytes + query.dense_bytes // depth * value_depth
    flops = math.prod(query.sizes[:-2]) * twice_the_pairs * depths
    return Workload(flops, size * (1 + is_backward), _PRECISIONS[query.type])


def _reduction(call: _Call, place: int) -> Workload:
    source, axes = call.inputs[0], call.optional(place)
    kept = 1
    if axes is not None and not isinstance(axes, _Tensor) and source.sizes:
        gone = {axis % len(source.sizes) for axis in (axes if isinstance(axes, tuple) else (axes,))}
        kept = math.prod(size for axis, size in enumerate(source.sizes) if axis not in gone)
    return _moving(source.bytes + kept * source.width)


def _pooling(call: _Call) -> Workload:
    source, strides = call.inputs[0], call.optional(2) or call.inputs[1]
    return _moving(source.bytes + source.elements / math.prod(_for_each_axis(strides, 2)) * (source.width + 8))


def _selection(call: _Call) -> Workload:
    source, axis, index = call.inputs[:3]
    each = 1 if call.name == "gather" else source.elements // source.sizes[axis]
    chosen = index.elements * each * source.width
    return _moving(index.bytes + min(chosen, source.bytes) + chosen)


_FORMULAS: dict[str, Callable[[_Call], Workload]] = {
    "unary": lambda call: _pointwise(call, 1),
    "binary": lambda call: _pointwise(call, 2),
    "ternary": lambda call: _pointwise(call, 3),
    "comparison": lambda call: _pointwise(call, 2, result_width=1),
    "product": lambda call: _product(call, 0),
    "product with sum": lambda call: _product(call, 1),
    "convolution": _convolution,
    "convolution backward": _convolution_backward,
    "attention": lambda call: _attention(call, False),
    "attention backward": lambda call: _attention(call, True),
    "fill": lambda call: _moving(call.read(1)),
    "copy": lambda call: _moving(call.read(2)),
    "concatenation": lambda call: _moving(2 * call.inputs[0].bytes),
    "reduction": lambda call: _reduction(call, 1),
    "norm": lambda call: _reduction(call, 2),
    "like the first": lambda call: _moving(call.read() + call.inputs[0].dense_bytes),
    "softmax": lambda call: _moving(call.read(1) + call.inputs[0].dense_bytes * (2 if call.optional(2) else 1)),
    "dropout": lambda call: _moving(call.read(1) + call.inputs[0].dense_bytes + call.inputs[0].elements),
    "pooling": _pooling,
    "pooling backward": lambda call: _moving(call.read()),
    "selection": _selection,
    "adam": lambda call: _moving(2 * call.read(5) - call.inputs[1].bytes),
    "lists": lambda call: _moving(call.read() + call.inputs[0].bytes),
}


def workload(text: str) -> Workload:
    """Takes, for example, `mm bf16[8,512] bf16[512,64]`. Raises one of the usual errors for a text without a model."""
    name, *words = text.split()
    found = _FORMULAS[FAMILIES[name]](_Call(name, list(map(_input, words))))
    if min(found.flops, found.bytes) < 0:
        raise ValueError(text)
    return found._replace(title=" ".join([name, *(word for word in words if "[" in word)]))
