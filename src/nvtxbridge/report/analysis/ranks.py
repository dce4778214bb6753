"""Why one rank is slower than the others, and where they wait for it."""

import collections
from collections.abc import Iterable, Iterator, Mapping

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import SYMBOL
from nvtxbridge.report.model.report import Balance, Report, Row

_UNEVEN = 0.05


def cause(balance: Balance, counts: Mapping[int, int]) -> str:
    """`more`, if the slowest rank's extra calls explain at least half of its extra time, and else `slower`."""
    mean = sum(counts.values()) / len(counts)
    return "more" if mean and counts[balance.slowest_rank] / mean - 1 >= balance.imbalance / 2 > 0 else "slower"


def kernel_counts(rows: Iterable[Row]) -> dict[int, int]:
    counts: collections.Counter[int] = collections.Counter()
    for row in rows:
        if row.kind in (*KERNEL_KINDS, SYMBOL):
            counts.update(row.rank_counts)
    return counts


def is_uneven(balance: Balance) -> bool:
    return balance.imbalance >= _UNEVEN


def waiting_ranks(balance: Balance) -> list[int]:
    """Those that are done earlier by at least what the mean rank is."""
    mean = balance.mean_ns
    return [rank for rank, ns in balance.by_rank.items() if ns <= mean]


def _places(report: Report) -> Iterator[tuple[str, Mapping[int, int]]]:
    mpi: dict[int, int] = collections.Counter()
    unmarked: dict[int, int] = collections.Counter()
    for source in report.sources:
        if source.rank is not None and source.elapsed:
            mpi[source.rank] += source.mpi_ns or 0
            unmarked[source.rank] += source.elapsed.unmarked_ns or 0
    yield "in MPI calls", mpi
    for row in report.rows:
        if row.kind not in KERNEL_KINDS and row.balance and row.balance.clock == "host":
            yield f"in {row.name}", row.balance.by_rank
    yield "outside any range", unmarked


def waiting_place(report: Report, balance: Balance) -> str | None:
    """Where the waiting ranks spend the time that the slowest one works, if one place has most of it."""
    waiting = waiting_ranks(balance)

    def extra(by_rank: Mapping[int, int]) -> float:
        return sum(by_rank[rank] for rank in waiting) / len(waiting) - by_rank[balance.slowest_rank]

    spare = -extra(balance.by_rank)
    found = [(place, ns) for place, by_rank in _places(report) if (ns := extra(by_rank)) >= spare / 2 > 0]
    most = max((ns for _, ns in found), default=0)
    return next((place for place, ns in found if ns >= 0.9 * most), None)
