"""Durations in buckets, which merge over threads and ranks and give percentiles."""

import functools
from collections.abc import Iterable
from typing import Protocol

from nvtxbridge._constants import BUCKET_BITS as SUB_BITS

__all__ = ["SUB_BITS", "Histogram", "bucket_of", "rounded_tick"]


class Counts(Protocol):
    def items(self) -> Iterable[tuple[int, int]]:
        """Buckets with their counts. A bucket may come more than once."""


def bucket_of(ticks: int) -> int:
    shift = ticks.bit_length() - SUB_BITS - 1
    return (shift << SUB_BITS) + (ticks >> shift) if shift > 0 else ticks


@functools.cache
def middle_of(bucket: int) -> float:
    shift = max((bucket >> SUB_BITS) - 1, 0)
    return ((bucket - (shift << SUB_BITS)) << shift) + ((1 << shift) - 1) / 2


def rounded_tick(ns_per_tick: float) -> float:
    """Each process measures its clock anew, and would otherwise keep buckets of its own."""
    return float(f"{ns_per_tick:.3g}")


class Histogram:
    """Counts by bucket, for each length of tick. They are added up only when needed, since few reports show them."""

    __slots__ = ("_parts",)

    def __init__(self, counts: Counts, ns_per_tick: float = 1.0) -> None:
        self._parts = [(ns_per_tick, counts)]

    @staticmethod
    def merged(parts: Iterable["Histogram"]) -> "Histogram":
        result = Histogram({})
        result._parts = [own for part in parts for own in part._parts]
        return result

    def add_up(self) -> None:
        """That frees the memory of its parts."""
        if len(self._parts) > 1:
            sums: dict[float, dict[int, int]] = {}
            for ns_per_tick, counts in self._parts:
                into = sums.setdefault(rounded_tick(ns_per_tick), {})
                for bucket, count in counts.items():
                    into[bucket] = into.get(bucket, 0) + count
            self._parts = list(sums.items())

    def buckets(self) -> list[tuple[float, int]]:
        """Each one's middle in ns, and its count. The shortest come first."""
        self.add_up()
        buckets = [
            (middle_of(bucket) * ns_per_tick, count)
            for ns_per_tick, counts in self._parts
            for bucket, count in counts.items()
        ]
        buckets.sort()
        return buckets

    def percentile(self, percent: int) -> float | None:
        """The least duration, in ns, that this part of the calls does not exceed."""
        buckets = self.buckets()
        left = percent * sum([count for _, count in buckets])
        for ns, count in buckets:
            left -= 100 * count
            if left <= 0:
                return ns
        return None
