"""The work of one call, from the text that the bridge stores for it (docs/recording.md)."""

import contextlib
import functools
from typing import NamedTuple

EITHER = "f32"
"""The precision of a product of float32, which may run as fp32 or as tf32."""
_IMPOSSIBLE = 1 << 100


class Workload(NamedTuple):
    flops: int
    bytes: int
    precision: str = ""
    title: str = ""
    """Its shape, as `--by shape` shows it."""
    is_given: bool = False
    """It is that of a whole range, and not of an operator inside one."""
    in_span: bool = False
    odd_size: int = 0
    """For a product: its largest size that leaves rows unaligned."""


UNKNOWN = Workload(0, 0, title="(other shapes)")
"""A recording had no room for it."""


def given(flops: int, size: int, precision: str, in_span: bool = False) -> Workload:
    title = " ".join(f"{name}={value:.4g}" for name, value in (("flops", flops), ("bytes", size)) if value)
    return Workload(max(flops, 0), max(size, 0), precision, title, True, in_span)


def _parsed(text: str) -> Workload | None:
    from nvtxbridge.report.model import operators  # late: most runs have none

    if "=" not in text:
        return operators.workload(text)
    fields = dict(word.split("=") for word in text.split())
    return given(int(fields.get("flops", 0)), int(fields.get("bytes", 0)), fields["precision"], "span" in fields)


@functools.lru_cache(maxsize=1 << 14)
def of(text: str) -> Workload | None:
    """None if there is no model for it, as for an operator of a newer version."""
    if text == UNKNOWN.title:
        return UNKNOWN
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
        if (found := _parsed(text)) and max(found.flops, found.bytes) < _IMPOSSIBLE:
            return found
    return None
