"""What nsys says of its collection, and the exports of its older versions."""

import contextlib
import json
import shutil
import sqlite3
import sys

import pytest

from nvtxbridge.report import load
from support import DATA, as_json, cli, need_path, script
from support.exports import Export
from support.gpu_work import CHECKS

ABRUPT = """
    import os, subprocess, sys, time, nvtxbridge

    for _ in range(3):
        with nvtxbridge.region("child" if sys.argv[1:] else "step"):
            time.sleep(0.01)
    if sys.argv[1:]:
        time.sleep(1)  # nsys keeps no trace at all of a process that leaves before its first flush
        os._exit(0)
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


@pytest.fixture(params=["2023", "2024", "newest"])
def generation(request, nsys, monkeypatch, tmp_path):
    if request.param != "newest":
        monkeypatch.setenv("NVTXBRIDGE_NSYS", str(need_path(f"NVTXBRIDGE_TEST_NSYS_{request.param}")))
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # an nsys that ends removes the files of other versions' sessions
    return request.param


def test_each_generation_of_nsys_with_the_launchers_defaults(generation):
    done = cli("nsys", "-o", "out", sys.executable, script(ABRUPT))
    report = load("out.nsys-rep")
    assert "A step takes" in done.stderr and report["step"].count == 3 and report["step"].site.line == 5
    assert ["left by _exit" in loss for loss in report.losses] == ([] if generation == "2023" else [True])
    parts = json.loads(cli("doctor", "--json", status=None).stdout)["parts"]
    assert [part["status"] for part in parts if part["name"] == "a range through nsys"] == ["ok"]


@pytest.mark.parametrize("window", [[], ["--region", "step"]], ids=["whole", "late"])
def test_cpu_sampling_is_no_late_start(nsys, window):
    found = []
    for options in ([], ["-s", "none", "--cpuctxsw=none"]):
        cli("nsys", *options, *window, "-f", "-o", "out", sys.executable, script(ABRUPT))
        report = load("out.nsys-rep")
        found.append((["left by _exit" in loss for loss in report.losses], {t.began_late for t in report.traces}))
    assert found == [([] if window else [True], {bool(window)})] * 2


@pytest.mark.parametrize("name", ["cupy_graph", "two_loops"])
def test_cpu_sampling_changes_no_note(name):
    export = shutil.copy(DATA / f"{name}.sqlite", ".")
    without = as_json(export)
    with contextlib.closing(sqlite3.connect(export)) as database, database:
        columns = "timestamp, timestampType, source, severity, text, globalPid"
        database.execute(f"INSERT INTO DIAGNOSTIC_EVENT ({columns}) VALUES (-8487171, 1, 2, 1, 'Dwarf', 1 << 48)")
    assert as_json(export) == without


def test_the_doctor_reads_its_report_as_any_other(nsys, monkeypatch, capsys):
    from nvtxbridge.cli import main
    from nvtxbridge.report.readers.nsys import export

    monkeypatch.setattr(export, "NEWEST_SCHEMA", 2)
    assert main(["doctor", "--json"]) == 1
    (part,) = (part for part in json.loads(capsys.readouterr().out)["parts"] if part["name"] == "a range through nsys")
    assert part["status"] == "fault" and "has export schema 3" in part["remedy"]


def test_the_graph_nodes_of_nsys_2023():
    CHECKS["cupy_graph"](DATA / "cupy_graph_2023.sqlite", load(DATA / "cupy_graph_2023.sqlite"))


@pytest.mark.parametrize("column", ["content", "contentId"])
@pytest.mark.parametrize(("stored", "losses"), [("", 0), (None, 1)])
def test_lost_session_files_in_either_schema(column, stored, losses):
    export = shutil.copy(DATA / "heat.sqlite", ".")
    with contextlib.closing(sqlite3.connect(export)) as database, database:
        database.execute(f"CREATE TABLE ANALYSIS_FILE (filename, {column})")
        database.execute("INSERT INTO ANALYSIS_FILE VALUES ('pid_1_stdout.log', ?)", [stored])
    assert len(load(export).losses) == losses


def one_kernel():
    export = Export()
    export.range("k", 0, 100, "kernel"), export.kernel("k", 10, 50)
    return export


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("CUPTI dropped 1200 records. Some CUPTI events might be missing.", "dropped 1,200 records"),
        ("Number of incomplete CUPTI events dropped: 3. Incomplete events appear when", "dropped 3 incomplete"),
        ("Number of incomplete CUPTI events dropped: 0.", None),
        ("Number of CUPTI events produced: \t22496, CUPTI buffers: 50.", None),
    ],
)
def test_dropped_records_are_a_loss(text, loss):
    (export := one_kernel()).say(text, severity=1)
    assert [loss in found for found in export.load().losses] == ([True] if loss else [])
    cli("diff", "made.sqlite", "made.sqlite", "--fail-over", 10, status=2 if loss else 0)


NO_EVENTS = "No CUDA events collected. Does the process use CUDA?"
OLD_DRIVER = "Installed CUDA driver version (13.1) is not supported by this build of Nsight Systems."


@pytest.mark.parametrize("reasons", [[NO_EVENTS], [OLD_DRIVER, NO_EVENTS]])
def test_an_empty_file_gives_nsyss_reason(reasons):
    export = Export()
    export.string("unused")
    for text in ("No NVTX events collected. Does the process use NVTX?", *reasons):
        export.say(text)
    for text in (cli("report", export.write()).stdout, cli("diff", "made.sqlite", "made.sqlite", status=2).stderr):
        assert text.count(" ".join(reasons)) == 1 and "use NVTX" not in text


@pytest.mark.parametrize(("reason", "is_told"), [(NO_EVENTS, False), (OLD_DRIVER, True)])
def test_ranges_without_gpu_work_get_the_reason_only_if_something_failed(reason, is_told):
    export = Export()
    export.range("k", 0, 100, "region"), export.say(reason)
    assert [reason in loss for loss in export.load().losses] == [True] * is_told
    (with_work := one_kernel()).say(reason)
    assert not with_work.load().notes


def test_a_fallback_to_older_libraries_is_told_and_is_no_loss():
    export = Export()
    export.range("k", 0, 100, "region"), export.say(f"{OLD_DRIVER} CUDA trace will be collected using older libraries")
    report = export.load()
    assert [OLD_DRIVER in note for note in report.notes] == [True] and not report.losses


def test_a_real_program_without_cuda_or_ranges(nsys):
    cli("nsys", "-o", "out", "true")
    assert NO_EVENTS in cli("report", "out.nsys-rep").stdout


def test_graphics_work_is_stated():
    export = one_kernel()
    export.rows["VULKAN_WORKLOAD"].append((0, 50)), export.rows["OPENGL_WORKLOAD"].append((0, 50))
    assert ["OpenGL and Vulkan" in note for note in export.load().notes] == [True]


def test_a_graph_that_was_not_traced_has_a_row():
    export = Export()
    launch = export.call("cudaGraphLaunch_v10000", 5)
    export.rows["CUPTI_ACTIVITY_KIND_GRAPH_TRACE"].append((10, 90, export.process, launch, 0, 1))
    assert [(row["name"], row["gpu_ns"]) for row in as_json(export.write())["kernels"]] == [("CUDA graph", 80)]


def test_copies_have_their_direction_without_the_table_that_names_it():
    export = shutil.copy(DATA / "torch_plain.sqlite", ".")
    expected = {row.name for row in load(export).transfers}
    with contextlib.closing(sqlite3.connect(export)) as database, database:
        database.execute("DROP TABLE IF EXISTS ENUM_CUDA_MEMCPY_OPER")
    assert {row.name for row in load(export).transfers} == expected and any("-to-" in name for name in expected)
