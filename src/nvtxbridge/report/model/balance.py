"""How evenly the ranks share a piece of work."""

from collections.abc import Mapping
from typing import NamedTuple

_UNEVEN = 0.05


class Balance(NamedTuple):
    """One name's time on each rank. A rank without the name counts as 0."""

    clock: str  # "gpu" or "host"
    by_rank: dict[int, int]

    @property
    def min_ns(self) -> int:
        return min(self.by_rank.values())

    @property
    def max_ns(self) -> int:
        return max(self.by_rank.values())

    @property
    def mean_ns(self) -> float:
        return sum(self.by_rank.values()) / len(self.by_rank)

    @property
    def imbalance(self) -> float:
        """max / mean - 1: what the slowest rank adds to an even split."""
        return self.max_ns / self.mean_ns - 1 if self.max_ns else 0.0

    @property
    def slowest_rank(self) -> int:
        return max(self.by_rank, key=self.by_rank.__getitem__)

    @property
    def lost_ns(self) -> float:
        """max - mean: what an even split would save."""
        return self.max_ns - self.mean_ns

    @property
    def is_uneven(self) -> bool:
        return self.imbalance >= _UNEVEN

    def cause(self, counts: Mapping[int, int]) -> str:
        """`more`, if the slowest rank's extra calls explain at least half of its extra time, and else `slower`."""
        mean = sum(counts.values()) / len(counts)
        return "more" if mean and counts[self.slowest_rank] / mean - 1 >= self.imbalance / 2 > 0 else "slower"
