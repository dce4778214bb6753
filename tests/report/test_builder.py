"""Ranges inside ranges must not count the same time twice."""

from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import CallPath, Process, Source
from support import row


def report_of(*ranks):
    """Each rank is a chain of regions, each inside the one before: (name, totals)."""
    builder = Builder()
    for rank, chain in enumerate(ranks):
        paths = [
            CallPath(depth - 1, Key(name, "region"), Totals(**totals)) for depth, (name, totals) in enumerate(chain)
        ]
        builder.add(Process(Source(file="", format="nsys", rank=rank), paths))
    return builder.finish([])


def test_the_slowest_rank_is_not_the_most_deeply_nested():
    deep = [(name, {"count": 1, "total_ns": 100}) for name in ("step", "solve", "smooth")]
    killed = [("never ended", {"count": 0, "total_ns": 0}), ("step", {"count": 1, "total_ns": 200})]
    assert report_of(deep, killed).kernel_balance == ("host", {0: 100, 1: 200})


def test_a_range_inside_itself_has_its_time_once():
    outer = {"count": 1, "total_ns": 100, "self_ns": 40, "gpu_ns": 30, "gpu_self_ns": 10}
    inner = {"count": 1, "total_ns": 60, "self_ns": 60, "gpu_ns": 20, "gpu_self_ns": 20}
    report = report_of([("cycle", outer), ("cycle", inner)])
    cycle = row(report, "cycle")
    assert (cycle.count, cycle.total_ns, cycle.self_ns, cycle.gpu_ns, cycle.gpu_self_ns) == (2, 100, 100, 30, 30)
    assert cycle.mean_ns == 80 and not any("inside itself" in note for note in report.notes)


def test_and_from_ncu_its_kernels_once():
    cycle = row(report_of([("cycle", {"count": 3, "gpu_ns": 30}), ("cycle", {"count": 2, "gpu_ns": 20})]), "cycle")
    assert (cycle.count, cycle.gpu_ns) == (3, 30)
