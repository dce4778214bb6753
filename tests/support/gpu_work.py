"""What the reports of the programs in tests/programs must say. It holds for stored exports and for fresh runs alike."""

import collections
import contextlib
import json
import sqlite3
from pathlib import Path

import pytest

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report import load
from support import row

# Each kernel with the range that names it, found without any of the product's code: the innermost of the bridge's
# kernel ranges around its launch or, for a graph's node, around the making of the node's first original.
_OWNERS = """
WITH RECURSIVE
    line(node, ancestor) AS (
        SELECT DISTINCT graphNodeId, graphNodeId FROM CUPTI_ACTIVITY_KIND_KERNEL
        UNION SELECT node, originalGraphNodeId FROM line JOIN nodes ON graphNodeId = ancestor
              WHERE originalGraphNodeId),
    made AS (SELECT node, min(start) AS start, globalTid FROM line JOIN nodes ON graphNodeId = ancestor GROUP BY node),
    named AS (SELECT n.rowid AS id, start, "end", globalTid, value AS name
              FROM NVTX_EVENTS n JOIN StringIds s ON s.id = textId
              WHERE eventType = 59 AND (category >= 0x4E42000) AND (category & 15) < 4),
    launches AS (SELECT k.*, coalesce(made.start, call.start) AS moment,
                        coalesce(made.globalTid, call.globalTid) AS thread
                 FROM CUPTI_ACTIVITY_KIND_KERNEL k JOIN CUPTI_ACTIVITY_KIND_RUNTIME call USING (correlationId)
                      LEFT JOIN made ON node = k.graphNodeId)
SELECT k."end" - k.start, k.mangledName, iif(k.graphNodeId, k.correlationId, 0), named.id, named.name
FROM launches k LEFT JOIN named ON named.id =
    (SELECT id FROM named WHERE globalTid = thread AND moment BETWEEN start AND "end" ORDER BY start DESC LIMIT 1)
"""
_STAND_INS = {
    "CUDA_GRAPH_NODE_EVENTS": "start, globalTid, graphNodeId, originalGraphNodeId",
    "NVTX_EVENTS": "start, end, globalTid, textId, eventType, category",
    "CUPTI_ACTIVITY_KIND_MEMCPY": "start, end",
    "CUPTI_ACTIVITY_KIND_MEMSET": "start, end",
}


def query(export, text):
    with contextlib.closing(sqlite3.connect(f"file:{export}?immutable=1", uri=True)) as database:
        present = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        for table in _STAND_INS.keys() - present:
            database.execute(f"CREATE TEMP TABLE {table} ({_STAND_INS[table]})")
        database.execute("CREATE TEMP VIEW nodes AS SELECT * FROM CUDA_GRAPH_NODE_EVENTS")
        return database.execute(text).fetchall()


def total_ns(export, *tables):
    parts = (query(export, f'SELECT total("end" - start) FROM CUPTI_ACTIVITY_KIND_{table}') for table in tables)
    return sum(int(part[0][0]) for part in parts)


def assert_agrees_with_sql(export, report):
    """Every kernel's time and count, with nothing counted twice and nothing left without a name."""
    times, runs, symbols = collections.Counter(), collections.defaultdict(set), collections.defaultdict(list)
    for ns, symbol, replay, range_id, name in query(export, _OWNERS):
        if name is None:
            symbols[symbol].append(ns)
        else:
            times[name] += ns
            runs[name].add((range_id, replay))
    named = {entry.name: entry for entry in report.rows if entry.kind in KERNEL_KINDS and entry.gpu_self_ns}
    assert {name: entry.gpu_self_ns for name, entry in named.items()} == times
    leaves = [name for name, entry in named.items() if entry.gpu_ns == entry.gpu_self_ns and not entry.gpu_copy_ns]
    assert {name: named[name].gpu_count for name in leaves} == {name: len(runs[name]) for name in leaves}

    counts, sums = collections.Counter(), collections.Counter()
    for kernel in report.kernels:
        counts[kernel.full_name] += kernel.count
        sums[kernel.full_name] += kernel.gpu_ns
    assert sorted((counts[name], sums[name]) for name in counts) == sorted(
        (len(ns), sum(ns)) for ns in symbols.values()
    )

    kernels, copies = total_ns(export, "KERNEL"), total_ns(export, "MEMCPY", "MEMSET")
    assert kernels == times.total() + sums.total() > 0
    tops = [node for depth, node in report.walk() if depth == 0]
    assert (sum(node.gpu_ns for node in tops), sum(node.gpu_copy_ns for node in tops)) == (kernels, copies)
    assert all(entry.gpu_ns <= kernels and entry.gpu_copy_ns <= copies for entry in report.rows)
    for _, node in report.walk():
        if node.key.kind in ("region", "section", "fence", "none"):
            assert node.device_ns == sum(child.device_ns for child in node.children.values()), node.key


def gpu_tree(report):
    """{"outer > inner": runs on the GPU}, for the leaves of the GPU's work. Names lose their hashes."""
    found, stack = {}, []
    for depth, node in report.walk():
        stack[depth:] = [node.key.name.partition(" ~")[0]]
        if node.device_ns and not any(child.device_ns for child in node.children.values()):
            found[" > ".join(stack)] = node.gpu_count
    return found


def _below(prefix, report):
    return {path.removeprefix(prefix): runs for path, runs in gpu_tree(report).items() if path.startswith(prefix)}


def cupy_graph(export, report):
    query_heavy = """SELECT count(*), sum("end" - start) FROM CUPTI_ACTIVITY_KIND_KERNEL
                     JOIN StringIds ON id = shortName WHERE value = 'heavy'"""
    heavy = row(report, "heavy")
    assert [(heavy.gpu_count, heavy.gpu_ns)] == query(export, query_heavy) and (heavy.count, heavy.gpu_count) == (2, 21)
    assert heavy.gpu_mean_ns == heavy.gpu_ns / 21
    assert _below("replay > step > build > ", report) == {
        "physics > heavy": 20,
        "physics > copy Device-to-Device": 20,
        "light": 20,
        "fill": 20,
    }
    assert [row(report, name).gpu_count for name in ("replay", "step", "build", "physics")] == [1, 20, 20, 20]
    assert not report.kernels and not report.losses


def cupy_graph_late(export, report):
    expected = {"heavy": 20, "light": 20, "copy Device-to-Device": 20, "fill": 20}
    assert _below("replay > step > ", report) == expected and {kernel.inside for kernel in report.kernels} == {"step"}
    assert any("captured before the collection began" in note for note in report.notes) and not report.losses


def peclet(export, report):
    ((replayed,),) = query(export, 'SELECT sum("end" - start) FROM CUPTI_ACTIVITY_KIND_KERNEL WHERE graphNodeId')
    solvers = [entry for entry in report.rows if entry.kind in KERNEL_KINDS and entry.gpu_count > entry.count]
    assert len(solvers) >= 3 and sum(entry.gpu_ns for entry in solvers) >= replayed > 0


def cuda_libraries(export, report):
    counts = {kernel.name.partition(" ~")[0]: kernel.count for kernel in report.kernels}
    assert (counts["solver::relax<2000>"], counts["solver::relax<4000>"]) == (4, 4)
    assert all(any(word in name for name in counts) for word in ("gemm", "gemv", "RadixSort", "Negate"))
    assert all(kernel.inside is None and not kernel.name.startswith("void") for kernel in report.kernels)
    assert "(outside any range) > copy Device-to-Host" in gpu_tree(report) and "solver::relax<2000>" in str(report)


def cuda_graphs(export, report):
    def with_copies(path, kernel, runs):
        return {f"{path} > {leaf}": runs for leaf in (kernel, "tidy > copy Device-to-Device", "tidy > fill")}

    assert gpu_tree(report) == {
        **with_copies("run capture > make capture", "captured", 3),
        "run node > make node > added": 2,
        "run clone > make original > cloned": 4,
        "run old > make old > before_update": 2,
        "run new > make new > after_update": 5,
        "run tunable > make tunable > retuned": 3,
        "run parent > make parent > in_parent": 3,
        "run parent > make child > in_child": 6,
        "run on main > make on worker > handed_over": 6,
        "run unmarked > unmarked": 2,
        "step > run in place > make in place > in_place": 4,
    }
    assert {entry.kind for entry in report.rows} == {"region"}


def kokkos_graphs(export, report):
    found = gpu_tree(report)
    assert found["solve > cycle > sweep > smooth"] == 6 and found["output > total"] == 1
    assert _below("submit > assemble > ", report) == {"flow::Advect": 4, "flow::Project": 4}
    assert row(report, "solve").gpu_ns == row(report, "smooth").gpu_ns and row(report, "solve").gpu_count == 1


def own_ranges(export, report):
    assert _below("all > ", report) == {
        "epoch > load > shift": 3,
        "epoch > train > forward > scale": 3,
        "epoch > train > forward > cupy.sort": 3,
        "check > shift": 1,
    }
    described = {entry.name: (entry.kind, entry.framework) for entry in report.rows}
    assert [described[name] for name in ("epoch", "load", "saved")] == [
        ("region", ""),
        ("region", "io"),
        ("mark", "io"),
    ]
    assert not any("thrust" in name for name in described)
    assert row(report, "all").total_ns == sum(entry.self_ns for entry in report.rows if entry.self_ns) - sum(
        node.total_ns or 0 for depth, node in report.walk() if depth == 0 and node.key.name != "all"
    )


def assert_whole_graphs_are_noted(export, report):
    graphs = total_ns(export, "GRAPH_TRACE")
    assert row(report, "step").gpu_ns == graphs == sum(source.untraced_graph_ns for source in report.sources)
    (note,) = (note for note in report.notes if "--cuda-graph-trace=node" in note)
    assert f"{graphs / 1e6:.3g}" in note or f"{graphs / 1e3:.3g}" in note


def assert_kineto_traces_are_read(folder):
    """Of torch_profiled.py."""
    report, theirs = load(folder), collections.defaultdict(lambda: [0, 0])
    for file in Path(folder).glob("*.times.json"):
        for name, figures in json.loads(file.read_text()).items():
            theirs[name] = [total + figure for total, figure in zip(theirs[name], figures, strict=True)]
    for name in ("aten::addmm", "aten::mm", "aten::gelu", "aten::copy_"):
        assert [report[name].count, report[name].device_ns / 1000] == pytest.approx(theirs[name]), name
    found, steps = gpu_tree(report), 3 * len(report.sources)
    assert any(
        path.startswith("forward > ") and path.endswith("Linear_0 > aten::linear > aten::addmm") for path in found
    )
    assert (
        found["backward > autograd::engine::evaluate_function: GeluBackward0 > GeluBackward0 > aten::gelu_backward"]
        == steps
    )
    assert [kernel.count for kernel in report.kernels if kernel.inside == "replay"] == [steps, steps]
    assert report.named_share == 1 and not report.notes
    if len(report.sources) > 1:
        assert report.ranks == [0, 1] and report["nccl:all_reduce"].gpu_count == steps


def assert_backward_is_joined_without_the_bridge(export):
    """Of torch_profiled.py under plain nsys."""
    report = load(export)
    on_other_thread = """SELECT sum(k."end" - k.start) FROM CUPTI_ACTIVITY_KIND_KERNEL k
                         JOIN CUPTI_ACTIVITY_KIND_RUNTIME call USING (correlationId)
                         WHERE call.globalTid NOT IN (SELECT globalTid FROM NVTX_EVENTS WHERE text = 'backward')"""
    ((backward_ns,),) = query(export, on_other_thread)
    assert 0 < backward_ns < report["backward"].gpu_ns < 1.2 * backward_ns and report["backward"].gpu_count == 4


CHECKS = {
    check.__name__: check
    for check in (cupy_graph, cupy_graph_late, peclet, cuda_libraries, cuda_graphs, kokkos_graphs, own_ranges)
}
