"""Why one rank is slower than the others, and where they wait for it."""

import collections
from collections.abc import Iterator, Mapping

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.diagnosis import Unevenness
from nvtxbridge.report.model.report import Balance, Report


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


def _waiting_place(report: Report, balance: Balance, waiting: list[int]) -> str | None:
    """Where the waiting ranks spend the time that the slowest one works, if one place has most of it."""

    def extra(by_rank: Mapping[int, int]) -> float:
        return sum(by_rank[rank] for rank in waiting) / len(waiting) - by_rank[balance.slowest_rank]

    spare = -extra(balance.by_rank)
    found = [(place, ns) for place, by_rank in _places(report) if (ns := extra(by_rank)) >= spare / 2 > 0]
    most = max((ns for _, ns in found), default=0)
    return next((place for place, ns in found if ns >= 0.9 * most), None)


def unevenness(report: Report) -> Unevenness | None:
    balance = report.kernel_balance
    if not (balance and balance.is_uneven) or report.rank_steps:
        return None
    mean = balance.mean_ns
    waiting = [rank for rank, ns in balance.by_rank.items() if ns <= mean]
    return Unevenness(report.kernel_launches, waiting, _waiting_place(report, balance, waiting))
