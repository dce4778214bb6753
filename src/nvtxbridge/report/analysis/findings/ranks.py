"""The findings about a job's ranks: uneven work, and what their communication costs."""

from collections.abc import Iterator, Mapping

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.analysis.findings import program
from nvtxbridge.report.analysis.findings.evidence import Evidence, Run
from nvtxbridge.report.model.keys import SYMBOL
from nvtxbridge.report.model.paths import rank_totals
from nvtxbridge.report.model.report import Row
from nvtxbridge.report.model.summary import regrouped
from nvtxbridge.report.model.units import duration, size

_LEAST_SHARE = 0.1


def compared_kernels(run: Run) -> list[Row]:
    return [row for row in regrouped(run.report, "name") if row.balance and row.kind in (*KERNEL_KINDS, SYMBOL)]


def median_of_others(figures: Mapping[int, int], rank: int) -> float:
    import statistics  # late: it is slow to import

    return statistics.median(figure for other, figure in figures.items() if other != rank)


def costliest_difference(rows: list[Row], rank: int) -> Row:
    """A kernel range around another one differs as much as that does, but is not the cause."""

    def own_excess(row: Row) -> float:
        own_part = row.without_inner_kernels().cost_ns / max(row.cost_ns, 1)
        return (
            (row.balance.by_rank[rank] - median_of_others(row.balance.by_rank, rank)) * own_part if row.balance else 0
        )

    return max(rows, key=own_excess)


def straggler(run: Run) -> Iterator[Evidence]:
    if run.report.rank_steps:
        from nvtxbridge.report.analysis.findings import straggler  # late: most runs have no waits

        yield from straggler.find(run)


def exposed_communication(run: Run) -> Iterator[Evidence]:
    collectives = run.report.collectives
    ns = min(sum(each.exposed_transfer_ns for each in collectives), run.total_of("communication"))
    if not collectives or run.has_tool_waits or not run.matters(run.each(ns), _LEAST_SHARE):
        return
    worst = max(collectives, key=lambda each: each.exposed_transfer_ns)
    if not run.recurs(times := run.each(worst.count)):
        return
    text = f"Transfers take {run.time(run.each(ns))} while nothing computes. This one runs {run.times(times)}"
    remedy = "Let it overlap the computation, send less, or give each rank more work for each transfer."
    if worst.bytes is not None:
        text += f", with {size(worst.bytes / worst.count)} each"
        if worst.bytes < worst.count << 16 and worst.count >= 10 * run.steps.counted:
            remedy = "Combine these small transfers."
    if worst.bus_bandwidth:
        text += f" at a bus bandwidth of {size(worst.bus_bandwidth)}/s"
    yield Evidence(worst.name, f"{text}. {remedy}", run.each(ns), worst.frame.site if worst.frame else None)


def imbalance(run: Run) -> Iterator[Evidence]:
    report, balance = run.report, run.report.kernel_balance
    if not balance or report.missing_ranks:
        return
    if balance.clock == "host" and report.launches:
        return
    inner = [
        path
        for path in program.compilations(report)
        if any(step.key.kind in KERNEL_KINDS for step in report.chain(path))
    ]
    compiling = rank_totals(inner, report.ranks, balance.clock)
    # A rank with no kernel has another job, such as handing out work.
    work = {rank: time - compiling[rank] for rank, time in balance.by_rank.items() if time}
    if len(work) < 2:
        return
    slowest, mean, repeats = max(work, key=work.__getitem__), sum(work.values()) / len(work), len(report.repeats) or 1
    if slowest != report.slowest_rank and report.rank_steps:  # it waits for another one even so
        return
    cost = (work[slowest] - mean) / repeats
    if work[slowest] < 1.2 * mean or cost < 20e6 or not run.matters(cost) or not (kernels := compared_kernels(run)):
        return
    row = costliest_difference(kernels, slowest)
    # One slow call among many is a disturbance, such as another process on the same core.
    is_outlier = balance.clock == "host" and row.rank_counts[slowest] >= 10 and (row.max_ns or 0) >= cost * repeats
    if not is_outlier:
        how = (row.balance or balance).cause(row.rank_counts)
        text = (
            f"Rank {slowest} spent {duration(work[slowest] / repeats)} in kernels and the mean rank "
            f"{duration(mean / repeats)}. The largest part of the difference is {how} launches of this one. "
            "Divide the work more evenly."
        )
        yield Evidence(row.name, text, cost, row.site, slowest, round(min(cost / (report.wall_ns or cost), 1), 4))
