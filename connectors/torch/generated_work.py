"""The work of a Triton kernel that Inductor has generated, from its source and the arguments of a launch.

Inductor's own estimates exist only while it compiles, which a warm cache skips."""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import torch

_BUFFER = re.compile(r"(in|out|in_out)_ptr\d+|arg_\w+")
_PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.int8: "int8"}


def _accesses(source: str, name: str, verbs: str) -> int:
    """Two passes with the same index read the same elements."""
    return len(set(re.findall(rf"tl\.(?:{verbs})\({name} \+ \((.*?)\), ", source)))


class _Kernel:
    def __init__(self, autotuner: Any) -> None:
        source, names = autotuner.fn.src or "", list(autotuner.fn.arg_names)
        self._extents = [place for place, name in enumerate(names) if name.endswith("numel")]
        self._buffers = [
            (place, _accesses(source, name, "load"), _accesses(source, name, r"store|atomic_\w+"))
            for place, name in enumerate(names)
            if _BUFFER.fullmatch(name)
        ]
        self._factors = (names.index("arg_A"), names.index("arg_B")) if {"arg_A", "arg_B"} <= {*names} else None
        self._is_plain = "tl.dot(" not in source and any(loads or stores for _, loads, stores in self._buffers)
        self._has_tf32 = bool(re.search(r"ALLOW_TF32 ?: ?tl.constexpr = True", source))
        self._is_static = not any(re.fullmatch(r"ks\d+", name) for name in names) and all(
            re.search(rf"^ +{names[place]} = \d+$", source, re.MULTILINE) for place in self._extents
        )
        self._bytes: int | None = None

    def _count_bytes(self, arguments: Sequence[Any]) -> int:
        """A kernel may use only a part of a buffer, as of an embedding's table."""
        extent = math.prod(arguments[place] for place in self._extents) if self._extents else math.inf
        size = 0
        for place, loads, stores in self._buffers:
            tensor = arguments[place]
            counts = [count for count in (loads, stores) if count] or [1]
            size += sum(min(tensor.numel(), count * extent) for count in counts) * tensor.element_size()
        return size

    def bytes(self, arguments: Sequence[Any]) -> int | None:
        if (self._bytes is None or not self._is_static) and (self._is_plain or self._factors):
            self._bytes = self._count_bytes(arguments)
        return self._bytes

    def flops(self, arguments: Sequence[Any]) -> int | None:
        return self._factors and 2 * arguments[self._factors[0]].numel() * arguments[self._factors[1]].shape[-1]

    def precision(self, arguments: Sequence[Any]) -> str:
        dtype = arguments[self._factors[0]].dtype if self._factors else None
        if dtype == torch.float32 and self._has_tf32:
            return "tf32"
        return "fp8" if "float8" in str(dtype) else "fp64" if dtype == torch.float64 else _PRECISIONS.get(dtype, "fp32")


_of = functools.lru_cache(maxsize=1 << 12)(_Kernel)


def flops(autotuner: Any, *arguments: Any, **_: Any) -> int | None:
    return _of(autotuner).flops(arguments)


def bytes(autotuner: Any, *arguments: Any, **_: Any) -> int | None:
    return _of(autotuner).bytes(arguments)


def precision(autotuner: Any, *arguments: Any, **_: Any) -> str:
    return _of(autotuner).precision(arguments)
