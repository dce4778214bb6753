"""Nsight Systems' reports: real exports from a GPU, real nsys without one, and made-up exports for exact times."""

import contextlib
import gc
import io
import pickle
import shutil
import sqlite3
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load, write
from nvtxbridge.report.readers.nsys import export as nsys_export
from support import DATA, as_json, cli, executable, plain_nsys, row, script, tree
from support.exports import PROCESS, Export
from support.gpu_work import CHECKS, assert_agrees_with_sql, assert_whole_graphs_are_noted, gpu_tree, total_ns
from support.native import Host, as_script
from support.nsys_stats import assert_kernel_times_agree

NO_GPU = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite"]
MS = 1_000_000


def figures(report):
    return {entry.name: (entry.count, entry.total_ns, entry.gpu_count, entry.gpu_ns) for entry in report.rows}


@pytest.mark.parametrize("name", CHECKS)
def test_every_piece_of_gpu_work_has_its_name(name):
    export = DATA / f"{name}.sqlite"
    report = load(export)
    assert_agrees_with_sql(export, report)
    CHECKS[name](export, report)


def test_graphs_that_were_traced_as_a_whole():
    assert_whole_graphs_are_noted(DATA / "cupy_graph_whole.sqlite", load(DATA / "cupy_graph_whole.sqlite"))


@pytest.mark.parametrize("name", ["kokkos", "cupy"])
def test_kernel_times_of_the_first_releases_exports_agree_with_nsys(nsys, name):
    export = shutil.copy(DATA / f"{name}.sqlite", ".")
    assert_kernel_times_agree(nsys, export, load(export))


def test_gpu_time_is_rolled_up_and_none_is_lost():
    export = DATA / "kokkos.sqlite"
    report, kernels, copies = (
        load(export),
        total_ns(export, "KERNEL", "GRAPH_TRACE"),
        total_ns(export, "MEMCPY", "MEMSET"),
    )
    tops = [node for depth, node in report.walk() if depth == 0]
    assert sum(node.gpu_ns for node in tops) == sum(entry.gpu_self_ns for entry in report.rows) == kernels
    assert sum(node.gpu_copy_ns for node in tops) == copies
    outside = row(report, "(outside any range)")
    assert report.named_share == pytest.approx(1 - outside.device_ns / (kernels + copies))
    assert not any("Host times only" in note for note in report.notes)


def test_the_upstream_connectors_report_gets_the_name_rules():
    report = load(DATA / "upstream.sqlite")
    found = tree(report)
    assert found["solve > heat::Diffuse"] == 20 and found["heat::total_heat::lambda#1 ~0e9rk8"] == 1
    assert (row(report, "solve").kind, row(report, "heat::Diffuse").kind) == ("region", "kernel")
    assert row(report, "heat::Diffuse").gpu_ns > 0 and "default domain" in report.notes[0]


def test_a_file_without_ranges_names_its_kernel_and_its_copies():
    export = Export()
    (
        export.copy(0, 30 * MS, 1 << 30),
        export.kernel("_Z5saxpyPf", 31 * MS, MS),
        export.copy(33 * MS, 30 * MS, 1 << 30, 2),
    )
    (kernel,) = as_json(export.write())["kernels"]
    expected = {"name": "saxpy", "full_name": "saxpy(float*)", "inside": None, "count": 1, "gpu_ns": MS}
    assert expected.items() <= kernel.items()
    table = cli("report", "made.sqlite").stdout
    assert all(text in table for text in ("saxpy", "copy Host-to-Device", "copy Device-to-Host", "30.0ms"))
    assert "occupancy" not in table


def test_only_overloads_keep_their_parameters():
    export = Export()
    for symbol in ("_Z4stepPf", "_Z4stepPd", "_Z5relaxILi2EEvPf"):
        export.kernel(symbol, 0, 1)
    assert {kernel.name for kernel in export.load().kernels} == {"step(float*)", "step(double*)", "relax<2>"}


def test_a_range_runs_once_however_many_kernels_it_launches():
    export = Export()
    for start, launches in ((0, 3), (100, 0), (200, 1)):
        export.range("sort", start, start + 50, "kernel")
        for launch in range(launches):
            export.kernel("pass", start + 2 * launch, 10)
    report = export.load()
    assert figures(report) == {"sort": (3, 150, 2, 40)} and not report.kernels


def test_a_compilers_trial_runs_on_its_own_threads_count_as_compilation():
    export = Export()
    export.range("compile f", 0, 100, "compile"), export.range("compile g", 10, 20, "compile")
    export.range("load", 0, 5, "region", thread=3)
    (
        export.kernel("trial", 50, 7, thread=2),
        export.kernel("other", 50, 1, thread=3),
        export.kernel("late", 150, 1, thread=2),
    )
    assert gpu_tree(export.load()) == {
        "compile f": 1,
        "(outside any range) > other": 1,
        "(outside any range) > late": 1,
    }


def updated_graphs(*sizes):
    """Each graph is captured in `old N`, launched, captured again in `new N`, updated and launched."""
    export = Export()
    for age, time in (("old", 0), ("new", 1000)):
        for index, size in enumerate(sizes):
            export.range(f"{age} {index}", start := time + 100 * index, start + 20, "kernel")
            export.capture(graph := time + 10 * index + 1, *range(start + 1, start + 1 + size))
            if age == "old":
                export.instantiate(graph + 1, graph, size, start + 30)
        for index, size in enumerate(sizes):
            if age == "new":
                export.call("cudaGraphExecUpdate_v10020", time + 500 + index)
            export.replay(10 * index + 2, time + 600 + 100 * index, *["same"] * size)
    return export


def test_updates_are_told_apart_by_the_size_of_their_graphs():
    report = updated_graphs(2, 3).load()
    assert {entry.name: entry.gpu_ns for entry in report.rows} == {"old 0": 20, "old 1": 30, "new 0": 20, "new 1": 30}
    assert not report.notes


def test_after_updates_that_cannot_be_told_apart_kernels_go_by_symbol():
    report = updated_graphs(2, 2).load()
    assert gpu_tree(report) == {"old 0": 1, "old 1": 1, "(outside any range) > same": 4}
    assert "were updated" in report.notes[0]


def test_a_node_that_runs_another_kernel_goes_by_symbol():
    export = updated_graphs(2)
    export.replay(2, 3000, "same", "changed")
    assert gpu_tree(export.load()) == {"old 0": 1, "new 0": 2, "(outside any range) > changed": 1}


def test_a_failed_update_changes_nothing():
    export = updated_graphs(2)
    export.rows["CUPTI_ACTIVITY_KIND_RUNTIME"] = [
        (*call[:-1], 910 * (call[0] == 1500)) for call in export.rows["CUPTI_ACTIVITY_KIND_RUNTIME"]
    ]
    assert gpu_tree(export.load()) == {"old 0": 2}


def test_a_replay_is_no_part_of_the_compilation_that_captured_it():
    export = Export()
    (
        export.range("compile f", 0, 50, "compile"),
        export.range("fused", 10, 20, "kernel"),
        export.range("f", 100, 200, "kernel"),
    )
    export.capture(1, 15), export.instantiate(2, 1, 1, 30), export.replay(2, 110, "k")
    assert gpu_tree(export.load()) == {"f > fused": 1}


def test_ranges_that_cross_others_stay_apart_and_own_no_work():
    export = Export()
    export.range("first", 0, 100, "region"), export.range("second", 110, 200, "region")
    export.range("crosses", 50, 150, domain="mine"), export.range("proper", 160, 190, domain="mine")
    export.range("span", 40, 70, "section", span=True), export.range("astride", 90, 120, "section", span=True)
    export.range("moves", 10, 30, "region", span=True, ends_on=2)
    for time in (20, 60, 95, 105, 170):
        export.kernel("k", time, 1)
    report = export.load()
    assert gpu_tree(report) == {
        "first > k": 2,
        "first > span > k": 1,
        "(outside any range) > k": 1,
        "second > proper > k": 1,
    }
    assert [tree(report)[name] for name in ("crosses", "astride", "moves")] == [1, 1, 1]
    assert (row(report, "first").self_ns, row(report, "second").self_ns) == (70, 60)


def test_a_file_with_ranges_only_in_a_named_domain():
    export = Export()
    export.range("forward", 0, 100, domain="model"), export.kernel("gemm", 10, 5)
    report = export.load()
    assert gpu_tree(report) == {"forward > gemm": 1} and row(report, "forward").kind == "region"
    assert "the domain model" in report.notes[0]


@pytest.mark.parametrize("is_around_the_bridges", [False, True])
def test_a_librarys_thousands_of_ranges_are_left_out_but_a_programs_numbered_ones_are_not(is_around_the_bridges):
    export = Export()
    export.range("main", 0, 10**6, "region"), export.kernel("k", 101, 5)
    export.range("work", *((104, 106) if is_around_the_bridges else (10, 20)), "kernel")
    for index in range(1, 2000):
        export.range(f"item {index}", 100 * index, 100 * index + 50, domain="other")
    report = export.load()
    if is_around_the_bridges:
        assert tree(report)["main > item 1 > work"] == 1 and not report.notes
    else:
        assert set(figures(report)) == {"main", "work"} and gpu_tree(report) == {"main > k": 1}
        assert "the domain other are left out" in report.notes[0] and not report.losses


def test_a_failed_import_is_a_loss():
    """JAX with XLA's own domain traced, cut down to the last kernels."""
    report = load(DATA / "failed_import.sqlite")
    assert len(report.losses) == 1 and "--nvtx-domain-exclude=TSL" in report.losses[0]
    assert any("the domain TSL are left out" in note for note in report.notes)
    assert cli("diff", *[DATA / "failed_import.sqlite"] * 2, "--fail-over", "10", status=2).stderr


def test_reading_in_parts_changes_nothing(monkeypatch):
    export = shutil.copy(DATA / "peclet.sqlite", ".")
    with contextlib.closing(sqlite3.connect(export)) as database, database:
        database.execute("DELETE FROM NVTX_EVENTS WHERE rowid BETWEEN 150 AND 420 AND eventType = 59")
    whole = figures(load(export))
    monkeypatch.setattr(nsys_export, "ROWS_AT_ONCE", 100)
    assert figures(load(export)) == whole


def test_an_export_of_an_older_nsys_lacks_some_columns():
    export = shutil.copy(DATA / "cuda_libraries.sqlite", ".")
    with contextlib.closing(sqlite3.connect(export)) as database, database:
        database.execute("ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN mangledName")
        database.execute("ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP COLUMN graphNodeId")
    old, new = (
        sorted((k.count, k.gpu_ns) for k in load(file).kernels) for file in (export, DATA / "cuda_libraries.sqlite")
    )
    assert old == new and len(new) > 10


PROGRAM = """
    import contextlib, os, subprocess, sys, time
    import nvtx, nvtxbridge

    @contextlib.contextmanager
    def phase(name):
        with nvtxbridge.region(name):
            yield

    nvtxbridge.install()
    if sys.argv[1:]:
        with nvtxbridge.region(sys.argv[1]):
            pass
        if sys.argv[1] == "abrupt":
            time.sleep(1)  # nsys keeps no trace at all of a process that leaves before its first flush
            os._exit(0)
    else:
        with nvtx.annotate("epoch", category=0xFFFFFFF0), phase("train"), nvtx.annotate("batch", domain="data"):
            with nvtxbridge.region("inner"):
                time.sleep(0.01)
        for name in ("child", "abrupt"):
            subprocess.run([sys.executable, __file__, name], check=True)
        nvtx.start_range("open span")
        nvtx.push_range("left open")
"""


@pytest.fixture(scope="module")
def real_run(nsys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nsys")
    plain_nsys(nsys, "profile", *NO_GPU, "-o", folder / "out", sys.executable, script(PROGRAM, folder / "app.py"))
    return folder


def test_a_programs_own_ranges_are_parents_of_the_bridges(real_run):
    report = load(real_run / "out.sqlite")
    assert tree(report)["epoch > train > batch > inner"] == 1
    assert (
        sum(row(report, name).self_ns for name in ("epoch", "train", "batch", "inner")) == row(report, "epoch").total_ns
    )


def test_ranges_left_open_end_with_the_last_event(real_run):
    report = load(real_run / "out.sqlite")
    with contextlib.closing(sqlite3.connect(real_run / "out.sqlite")) as database:
        ((length,),) = database.execute("SELECT duration FROM ANALYSIS_DETAILS")
    assert all(0 < row(report, name).total_ns < 10 * MS for name in ("open span", "left open"))
    assert max(source.elapsed.wall_ns for source in report.sources if source.elapsed) < length
    assert any("were open when the capture ended" in note for note in report.notes)


def test_a_process_that_left_abruptly_is_a_loss(real_run):
    (loss,) = load(real_run / "out.sqlite").losses
    assert "left by _exit" in loss


def test_a_report_is_exported_once_for_all_processes_and_formats(nsys, real_run, monkeypatch):
    monkeypatch.setenv(
        "NVTXBRIDGE_NSYS", str(executable("bin/nsys", f'echo "$1" >> {Path.cwd()}/calls; exec {nsys} "$@"'))
    )
    monkeypatch.setattr("tempfile.tempdir", str(Path("bin").absolute()))
    report, out = load(real_run / "out.nsys-rep"), io.StringIO()
    write(report, out, "trace"), write(report, io.StringIO(), "html")
    assert Path("calls").read_text().split().count("export") == 1
    assert len(report.sources) > 1 and all(name in out.getvalue() for name in ('"epoch"', '"child"'))
    assert list(pickle.loads(pickle.dumps(report)).traces) and list(Path("bin").glob("nvtxbridge-*"))
    del report
    gc.collect()
    assert not list(Path("bin").glob("nvtxbridge-*"))


def test_the_librarys_settings_and_losses_arrive(nsys):
    steps = [("init",), *[("push", "piles up"), ("repeat", "solve", 3)] * 300]
    env = {"NVTXBRIDGE_EVERY": 3, "NVTXBRIDGE_SYNC": 1}
    plain_nsys(nsys, "profile", *NO_GPU, "-o", "out", *Host().command(), input=as_script(steps), env=env)
    report = load("out.sqlite")
    assert [(source.every, source.synced) for source in report.sources] == [(3, True)]
    assert any("piles up" in loss for loss in report.losses)


def test_the_first_release_said_only_that_it_sampled():
    export = Export()
    export.range("k", 0, 5, "for"), export.string("nvtxbridge.run\x1fsampled\x1fyes")
    assert [(source.sampled, source.every) for source in export.load().sources] == [(True, None)]


def test_the_nodes_of_a_larger_child_graph_go_by_symbol():
    export = Export()
    (
        export.range("first", 0, 9, "kernel"),
        export.range("second", 10, 19, "kernel"),
        export.range("step", 90, 200, "region"),
    )
    export.capture(1, 5, 15)
    export.capture(2, 25)
    export.instantiate(3, 2, 1, 30)
    export.rows["CUDA_GRAPH_NODE_EVENTS"] += [(30, PROCESS + 1, 4 << 32 | place, 1 << 32 | place) for place in (0, 1)]
    export.replay(3, 100, "own", "a", "b")
    assert {(kernel.name, kernel.inside) for kernel in export.load().kernels} == {
        (name, "step") for name in ("own", "a", "b")
    }
