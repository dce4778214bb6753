"""The work that a program states for a range, spelled as docs/recording.md says."""

import functools
import math
from collections.abc import Callable
from typing import Any

PRECISIONS = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")
Figure = float | Callable[..., float | None] | None


@functools.lru_cache(maxsize=1 << 10)
def _spelled(flops: float | None, bytes: float | None, precision: str) -> str:
    figures = {name: value for name, value in (("flops", flops), ("bytes", bytes)) if value is not None}
    for name, value in figures.items():
        if not (math.isfinite(value) and 0 <= value < 1e30):
            raise ValueError(f"{name} must be a number from 0 up, not {value}")
    if precision not in PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}; use one of {', '.join(PRECISIONS)}")
    return " ".join([*(f"{name}={round(value)}" for name, value in figures.items()), f"precision={precision}"])


def spell(flops: Any, bytes: Any, precision: str) -> str | None:
    for figure in (flops, bytes):
        # Turning a tensor into a number would wait for the GPU.
        if figure is not None and type(figure) is not int and not _is_real(figure):
            raise TypeError(f"flops and bytes must be numbers, not {type(figure).__name__}")
    return None if flops is None and bytes is None else _spelled(flops, bytes, precision)


def _is_real(figure: object) -> bool:
    import numbers  # late: few programs come here

    return isinstance(figure, numbers.Real)


def for_each_call(
    flops: Figure, bytes: Figure, precision: str | Callable[..., str]
) -> str | Callable[..., str | None] | None:
    """Each may be a function of the call's arguments. If any is, so is the result."""
    checked = spell(
        0 if callable(flops) else flops, 0 if callable(bytes) else bytes, "fp32" if callable(precision) else precision
    )
    if not any(map(callable, (flops, bytes, precision))):
        return checked

    def of_call(*args: Any, **kwargs: Any) -> str | None:
        count = flops(*args, **kwargs) if callable(flops) else flops
        size = bytes(*args, **kwargs) if callable(bytes) else bytes
        if count is None:
            return spell(None, size, "fp32")
        return spell(count, size, precision(*args, **kwargs) if callable(precision) else precision)

    return of_call
