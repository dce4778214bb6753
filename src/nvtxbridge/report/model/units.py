"""Figures as people read them."""

import functools
from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if abs(value) < 999.5:
            return f"{value:.3g}{unit}" if unit == units[0] else f"{value:#.3g}".rstrip(".") + unit
        value /= 1000
    return (f"{value:#.3g}".rstrip(".") if abs(value) < 999.5 else f"{value:.0f}") + units[-1]


@functools.lru_cache(maxsize=1 << 16)  # a long table has many equal times
def duration(ns: float | None) -> str:
    return "-" if ns is None else _scaled(round(ns), ("ns", "us", "ms", "s")) if ns else "0"


def size(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def flops(count: float) -> str:
    return _scaled(count, [f" {prefix}FLOP" for prefix in ("", "k", "M", "G", "T", "P")])


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}%"
