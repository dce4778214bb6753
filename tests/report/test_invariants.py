"""What must hold for any profile, on seeded random runs. The expected figures are worked out in plain Python."""

import collections
import io
import json

import pytest

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report import diff, load, write
from support.simulation import ORIGIN_NS, Process, Range, as_export, as_traces, simulate

pytestmark = pytest.mark.parametrize("seed", range(40))


def written(report, format="json"):
    write(report, out := io.StringIO(), format)
    return json.loads(out.getvalue()) if format == "json" else out.getvalue()


def moments(spans):
    return set().union(*(range(start, end) for start, end in spans))


def time_of(pieces):
    return sum(piece.end - piece.start for piece in pieces)


def test_parts_add_up_to_their_whole(seed):
    processes = simulate(seed)
    report, work = load(as_export(processes)), [piece for process in processes for piece in process.work]
    kernels = [piece for piece in work if piece.name]
    assert sum(row.gpu_self_ns for row in report.rows) == time_of(kernels)
    assert report.device_ns == time_of(work)
    listed = [row.without_inner_kernels() for row in report.all_rows if row.kind in (*KERNEL_KINDS, "gpu", "gpu copy")]
    assert sum(row.device_ns for row in listed) == time_of(work)
    for row in report.rows:
        inside = [piece for piece in work if row.name in (piece.around or [row.name * (row.kind == "none")])]
        assert row.device_ns == time_of(inside), row.name
    for row in report.all_rows:
        assert max(row.gpu_p50_ns or 0, row.gpu_p99_ns or 0, row.gpu_first_ns or 0) <= row.gpu_ns
        assert (row.self_ns or 0) <= (row.total_ns or 0)
    for _, node in report.walk():
        assert sum(child.device_ns for child in node.children.values()) <= node.device_ns
        assert node.total_ns is None or node.self_ns + node.inner_ns == node.total_ns
    for by in ("rank", "thread"):
        parts = collections.Counter()
        for row in load("run.sqlite", by=by).rows:
            parts[row.name] += row.device_ns + (row.total_ns or 0)
        assert parts == {row.name: row.device_ns + (row.total_ns or 0) for row in report.rows}


def test_every_format_can_be_written(seed):
    report = load(as_export(simulate(seed)))
    name = report.all_rows[0].name
    assert [format for format in ("table", "tree", "csv", "html") if name not in written(report, format)] == []


def test_the_wall_time_covers_all_work_and_the_first_line_divides_it(seed):
    processes = simulate(seed, threads=1)
    report = load(as_export(processes), steps="all")
    walls = [end - start for start, end in (process.span for process in processes)]
    assert (report.wall_ns, report.whole_ns) == (max(walls), sum(walls))
    activities, unmarked_ns, between_ns = report.diagnosis.host_time
    assert sum(activities.values()) + unmarked_ns + between_ns == sum(walls)
    assert unmarked_ns == sum(walls) - sum(len(moments(each[2:] for each in process.ranges)) for process in processes)


@pytest.mark.parametrize("marker", ["found", "a range", "a kernel"])
def test_the_parts_of_the_steps_add_up_and_agree_with_the_gpus_busy_time(seed, marker):
    process = simulate(seed)[0]
    names = {"a range": process.ranges[-1].name, "a kernel": next(iter(load(as_export([process])).kernels), None)}
    name = names.get(marker)
    report = load(as_export([process]), marker=getattr(name, "name", name)).shown
    steps, (source,) = report.steps, report.sources
    assert sum(cost.ns for cost in steps.parts.values()) == source.wall_ns <= steps.total_ns <= source.wall_ns + 1
    assert all(0 <= cost.profiler_ns <= cost.ns for cost in steps.parts.values())
    began = source.began_ns - source.origin_ns
    window = set(range(began, began + source.wall_ns))
    for parts, pieces in ((["compute"], [p for p in process.work if p.name]), (["compute", "copy"], process.work)):
        busy = moments((piece.start, piece.end) for piece in pieces) & window
        assert sum(cost.ns for cost in steps.of(*parts).values()) == len(busy)


@pytest.mark.parametrize("late", [False, True])
def test_no_share_of_one_stream_exceeds_the_whole(seed, late):
    processes = simulate(seed, streams=1)
    since = f"{processes[0].ranges[-1].name}:1" if late else None
    for by in ("name", "rank"):
        report = load(as_export(processes), since=since, by=by)
        assert report.all_rows and all(0 <= row.share <= 1 for row in report.all_rows)
        assert report.gpus or late
        assert all(0 <= gpu.share <= 1 for gpu in report.gpus)


@pytest.mark.parametrize("files", ["one", "one per rank"])
def test_a_gpu_is_busy_when_any_process_has_work_on_it(seed, files):
    processes = simulate(seed)
    busy, spans = collections.defaultdict(list), collections.defaultdict(list)
    for process in processes:
        for piece in process.work:
            busy[process.gpus[piece.device]].append((piece.start, piece.end))
            spans[process.gpus[piece.device]] += [each.span for each in (processes if files == "one" else [process])]
    if files == "one":
        report = load(as_export(processes))
    else:  # each with its own time zero
        report = load(*(as_export([p], f"{p.pid}.sqlite", p.pid, ORIGIN_NS - p.pid) for p in processes))
    expected = [(gpu, len(moments(busy[gpu])), len(moments(set(spans[gpu])))) for gpu in sorted(busy)]
    assert [(gpu.number, gpu.busy_ns, gpu.wall_ns) for gpu in report.gpus] == expected


@pytest.mark.parametrize("rank", [0, None], ids=["a rank's worker", "the ranks' parent"])
def test_an_idle_helper_changes_nothing(seed, rank):
    processes = simulate(seed)
    helper = Process(999, rank, [], [Range("load", 1, 10, 12), Range("load", 1, 10**6, 10**6 + 2)])
    alone, helped = load(as_export(processes)), load(as_export([*processes, helper], "helped.sqlite"))
    document = written(helped)
    document["ranges"] = [row for row in document["ranges"] if row["name"] != "load"]
    assert document == written(alone)
    assert written(helped, "table").split("\n\n")[0] == written(alone, "table").split("\n\n")[0]
    assert not any(change.is_regression(0) for change in diff(alone, helped, wall=True))


def test_shifting_all_times_changes_nothing(seed):
    processes = simulate(seed)
    before = load(as_export(processes))
    outputs = [written(before, format) for format in ("json", "table", "tree")]
    after = load(as_export(processes, shift=seed * 10**10 + 12345))
    assert [written(after, format) for format in ("json", "table", "tree")] == outputs


def test_an_export_and_a_kineto_trace_give_the_same_totals(seed):
    def figures(path):
        document = written(load(path, steps="all"))
        for row in document["ranges"]:
            del row["framework"]
        # PyTorch's traces do not say which physical GPU a device is, and what its profiler costs is unknown.
        (document["steps"] or {}).pop("profiler_ns", None)
        return {field: value for field, value in document.items() if field not in ("gpus", "notes", "findings")}

    processes = simulate(seed)
    assert figures(as_traces(processes)) == figures(as_export(processes))
