"""A job's collectives and its ranks, as tables and as data."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.units import duration, percent, size
from nvtxbridge.report.writers import summary
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.fitting import print_table
from nvtxbridge.report.writers.text import Screen

if TYPE_CHECKING:
    from nvtxbridge.report.model.communication import Collective, RankSteps

_MOST_RANKS, _MOST_OUTLIERS = 4, 3
_STANDS_OUT, _LEAST_LOST = 0.05, 0.02  # of a step
FIGURES: dict[str, Callable[["RankSteps"], float]] = {
    "work": lambda each: each.work_ns,
    "communication": lambda each: each.communication_ns,
    "waiting": lambda each: each.wait_ns,
}


def loses_much(row: Row) -> bool:
    return bool(row.balance and row.balance.lost_ns * len(row.balance.by_rank) >= _LEAST_LOST * row.whole_ns)


def on_slowest(report: Report, kernels: list[Row]) -> Iterator[str]:
    """For a loop. Where it is known how long the ranks wait, only a finding blames one."""
    if not report.rank_steps and (not kernels or any(map(loses_much, kernels))):
        yield from summary.on_ranks(report)


def _waits_most(collective: "Collective") -> str:
    if not collective.wait_ns:
        return ""
    worst = max(collective.shares, key=lambda share: share.ns - (share.transfer_ns or 0))
    return f"{worst.title}, {percent(1 - (worst.transfer_ns or 0) / worst.ns)} of its time"


def collective_columns(report: Report, chosen: list["Collective"]) -> list[Column]:
    """The figures are those of a mean rank, in one step if the report has steps."""

    def of_one(each: "Collective", figure: float | None) -> float | None:
        steps = report.loop.counted / report.loop.processes if report.loop else 1
        return None if figure is None else figure / steps / len({share.title for share in each.shares})

    def times(heading: str, field: str) -> Column:
        return Column(heading, [duration(of_one(each, getattr(each, field))) for each in chosen])

    counts = [of_one(each, each.count) or 0 for each in chosen]
    others = [
        Column("calls", [f"{count:,.0f}" if count >= 9.95 else f"{count:.2g}" for count in counts]),
        Column("size", [size(each.bytes / each.count) if each.bytes else "-" for each in chosen]),
        times("per step" if report.loop else "total", "total_ns"),
        times("transfer", "transfer_ns"),
        times("waiting", "wait_ns"),
        Column("bus", [f"{size(each.bus_bandwidth)}/s" if each.bus_bandwidth else "-" for each in chosen]),
    ]
    return [column for column in others if set(column.cells) != {"-"}]


def write_collectives(screen: Screen, report: Report, most: int | None) -> None:
    if chosen := report.collectives[:most]:
        names, waits = [each.name for each in chosen], Column("waits most", list(map(_waits_most, chosen)))
        screen.blank_line()
        print_table(screen, "collective", names, collective_columns(report, chosen), waits, (), False)


def outliers(ranks: list["RankSteps"]) -> list["RankSteps"]:
    middle = sorted(ranks, key=lambda each: each.work_ns)[len(ranks) // 2]
    least_ns = _STANDS_OUT * middle.steps.mean_ns
    found = [each for each in ranks if abs(each.work_ns - middle.work_ns) >= least_ns]
    return sorted(found, key=lambda each: -abs(each.work_ns - middle.work_ns))


def write_ranks(screen: Screen, report: Report) -> None:
    """Many ranks are shown as a distribution, with those that stand out."""
    if not (ranks := report.rank_steps):
        return
    listed = ranks if len(ranks) <= _MOST_RANKS else outliers(ranks)
    more = len(listed) - _MOST_OUTLIERS if listed is not ranks else 0
    lines = [
        (each.title, [f(each) for f in FIGURES.values()], each.host) for each in listed[: len(listed) - max(more, 0)]
    ]
    if listed is not ranks:
        columns = [sorted(map(figure, ranks)) for figure in FIGURES.values()]
        places = {"least": 0, f"median of {len(ranks):,}": len(ranks) // 2, "most": -1}
        lines[:0] = [(title, [column[place] for column in columns], "") for title, place in places.items()]
    titles, figures, hosts = zip(*lines, strict=True)
    others = [Column(heading, list(map(duration, values))) for heading, *values in zip(FIGURES, *figures, strict=True)]
    where = Column("host", list(hosts) if len({each.host for each in ranks}) > 1 else [""] * len(hosts))
    screen.blank_line()
    print_table(screen, "a rank's step" if report.loop else "a rank's run", list(titles), others, where, (), False)
    if more > 0:
        screen.sentences([f"{more:,} more ranks stand out; the JSON has all."], "dim")


def as_data(report: Report) -> dict[str, Any]:
    collectives = [
        {name: getattr(each, name) for name in ("name", "count", "bytes", "transfer_ns", "wait_ns", "total_ns")}
        | {"bus_bandwidth": each.bus_bandwidth and round(each.bus_bandwidth)}
        | {
            "ranks": [
                {"name": title, "rank": rank, "total_ns": ns, "wait_ns": None if transfer is None else ns - transfer}
                for title, rank, ns, transfer in each.shares
            ]
        }
        for each in report.collectives
    ]
    ranks = [
        {"name": each.title, "rank": each.rank, "host": each.host}
        | {name: round(getattr(each, name)) for name in ("work_ns", "communication_ns", "wait_ns")}
        for each in (report.steady or report).rank_steps
    ]
    return {"collectives": collectives} | ({"rank_steps": ranks} if ranks else {})
