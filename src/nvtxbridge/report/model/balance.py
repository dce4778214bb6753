"""How evenly the ranks share a piece of work."""

from typing import NamedTuple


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
