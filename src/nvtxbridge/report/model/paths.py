"""Call paths over all processes. Rows and the tree are both made from these."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.measures import Totals, merged
from nvtxbridge.report.model.process import RankFigures

_rank_figures = operator.attrgetter("count", "host_work_ns", "gpu_ns", "gpu_copy_ns", "work")


class MergedPath:
    """One range under one chain of parents, begun at one site."""

    __slots__ = ("_parts", "_ranks", "by_rank", "is_helper", "key", "parent", "part", "sampled", "site", "synced")

    def __init__(self, parent: int, key: Key, site: Site | None, part: Any, is_helper: bool) -> None:
        self.parent, self.key, self.site, self.part, self.is_helper = parent, key, site, part, is_helper
        self.sampled = self.synced = False
        self._parts: list[Totals] = []
        self._ranks: list[int | None] = []
        self.by_rank: list[RankFigures] = []

    def moved(self, parent: int, key: Key) -> "MergedPath":
        """A path with the same figures, at another place or under another name."""
        path = MergedPath(parent, key, self.site, self.part, self.is_helper)
        path.sampled, path.synced, path._parts, path.by_rank = self.sampled, self.synced, self._parts, self.by_rank
        return path

    def with_totals(self, totals: Totals) -> "MergedPath":
        path = self.moved(self.parent, self.key)
        path._parts = [totals]
        return path

    def add(self, totals: Totals, rank: int | None) -> None:
        self._parts.append(totals)
        self._ranks.append(rank)

    def add_sum(self, totals: Totals, ranks: RankFigures) -> None:
        self._parts.insert(0, totals)
        self.by_rank.append(ranks)

    def settle(self, keep_ranks: bool) -> None:
        """Merges what was added, to free its memory."""
        if keep_ranks and self._ranks:
            fresh = self._parts[-len(self._ranks) :]
            self.by_rank.append(RankFigures(self._ranks, *zip(*map(_rank_figures, fresh), strict=True)))
        self._ranks = []
        if len(self._parts) > 1:
            self._parts = [totals := Totals(**merged(self._parts))]
            for histogram in filter(None, (totals.durations, totals.gpu_durations)):
                histogram.add_up()

    @property
    def totals(self) -> Totals:
        """Only once it has settled."""
        return self._parts[0]


_COLUMNS: dict[str, Callable[[RankFigures], list[Sequence[int | None]]]] = {
    "count": lambda block: [block.calls],
    "host": lambda block: [block.total_ns],
    "gpu": lambda block: [block.gpu_ns, block.gpu_copy_ns],
    "flops": lambda block: [[work and work.flops for work in block.work]],
    "bytes": lambda block: [[work and work.bytes for work in block.work]],
}


def rank_totals(paths: Iterable[MergedPath], ranks: list[int], field: str) -> dict[int, int]:
    """Each rank's `count`, `host` time, `gpu` time, `flops` or `bytes`."""
    sums, columns = dict.fromkeys(ranks, 0), _COLUMNS[field]
    for path in paths:
        for block in path.by_rank:
            for column in columns(block):
                for rank, value in zip(block.rank, column, strict=False):
                    if value and rank is not None:
                        sums[rank] += value
    return sums
