"""Reports of windows from a GPU. The programs are long_job.py, peclet_app.py and jax_device_put.py."""

import json
import sqlite3
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvtxbridge.report import load
from nvtxbridge.report.analysis import outside_steps
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.steps import Cost, Place, Steps
from nvtxbridge.report.model.windows import Stretch, Window
from nvtxbridge.report.readers.bridge import step_counts
from nvtxbridge.report.writers import steps as in_words
from support import DATA, as_json, cli, row, tree

MS = 1_000_000


@pytest.fixture(autouse=True)
def _profiles():
    with tarfile.open(DATA / "stored/windows.tar.xz") as stored:
        stored.extractall(filter="data")


def figures(report):
    return {(each.name, each.part["line"]): (each.gpu_count, each.flops) for each in report.all_rows if each.gpu_count}


@pytest.mark.parametrize("run", ["recording", "graph-window.sqlite"])
def test_a_stored_window_opens_whole(run):
    then, now = json.loads(Path(run).with_suffix(".json").read_text()), as_json(run, "--by", "line")
    for field in ("marker", "last", "mean_ns", "window"):
        assert now["steps"][field] == then["steps"][field]
    assert [(each["name"], each["count"]) for each in now["ranges"]] == [
        (each["name"], each["count"]) for each in then["ranges"]
    ]


def test_a_graph_from_before_the_window_has_all_that_a_whole_profile_has():
    whole, window = (load(f"graph-{name}.sqlite", steps="20:24", by="line") for name in ("whole", "window"))
    assert figures(window) == figures(whole) and not window.notes
    assert figures(window)["aten::linear", 29][1] > 0
    assert any(path.endswith("Net.blocks.3.attention.qkv > aten::linear") for path in tree(window))


def test_the_ranges_of_that_capture_count_for_nothing_on_the_host():
    report = load("graph-window.sqlite")
    assert (row(report, "aten::linear").count, row(report, "aten::linear").gpu_count) == (0, 85)
    assert report.wall_ns < 2 * report.steady.steps.total_ns
    events = json.loads(cli("report", "graph-window.sqlite", "--format", "trace").stdout)["traceEvents"]
    times = [event["ts"] for event in events if event["ph"] == "X"]
    assert 1000 * (max(times) - min(times)) <= report.wall_ns


def test_kokkos_graphs_that_are_updated_in_each_step_keep_their_labels():
    whole, window = (load(f"peclet-{name}.sqlite", steps="6:9") for name in ("whole", "window"))
    assert not any("captured before" in note for note in window.notes)
    assert {each.name for each in window.all_rows if each.gpu_count} == {
        each.name for each in whole.all_rows if each.gpu_count
    }


def test_the_step_before_the_window_is_no_cause_for_a_note():
    assert not load("jax.sqlite").notes


def test_a_window_of_seconds_counts_only_steps_whose_work_is_all_there():
    unfinished = """SELECT count(*) FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId
                    WHERE value LIKE '%LaunchKernel%'
                    AND correlationId NOT IN (SELECT correlationId FROM CUPTI_ACTIVITY_KIND_KERNEL)"""
    assert sqlite3.connect("seconds.sqlite").execute(unfinished).fetchone()[0] > 100
    report = load("seconds.sqlite")
    linear = row(report.steady, "aten::linear")
    assert linear.count == linear.gpu_count == 17 * report.steady.steps.counted and not report.losses


def test_steps_in_which_the_host_ran_ahead_are_not_given_as_quick_ones():
    steps = load("ahead.sqlite").steady.steps
    means = [steps.outside.mean_ns, *(stretch.mean_ns for stretch in steps.outside.history)]
    assert len(means) > 4 and means == pytest.approx([steps.mean_ns] * len(means), rel=0.01)


def test_windows_have_a_page_and_can_be_compared():
    assert "Outside the window" in cli("report", "graph-window.sqlite", "--format", "html").stdout
    assert load("graph-window.sqlite").steady.steps.count == 5
    assert "only some steps" not in cli("diff", "graph-whole.sqlite", "graph-window.sqlite").stdout


@pytest.mark.parametrize(
    ("outside_ms", "profiler_ms", "is_typical"),
    [(6, 4, True), (9, 1, True), (10, 0, True), (2.5, 2, False), (13, 2, False)],
)
def test_the_steps_outside_replace_the_estimate_if_the_profiler_can_explain_them(outside_ms, profiler_ms, is_typical):
    """A step of 10 ms has 2 ms of kernels, and an estimate of 2 ms for the profiler."""
    parts = {Place("compute"): Cost(20 * MS), Place("launch"): Cost(80 * MS, profiler_ns=20 * MS)}
    steps = Steps(marker="step", total_ns=100 * MS, counted=10, on_gpu=True, parts=parts)
    window = Window(50, "step", 1, 0, job_steps=99, near=(Stretch(30, 49, 20, int(20 * outside_ms * MS)),))
    outside_steps.attach_to(steps, [Source(file="", format="nsys", window=window)])
    assert steps.profiler_ns == 10 * profiler_ms * MS
    assert ("not typical" not in " ".join(in_words.on_profiler(steps))) == is_typical


@given(changes=st.dictionaries(st.integers(16, 1400), st.integers(0, 255), max_size=6))
def test_a_damaged_count_of_steps_gives_no_fault(changes):
    with tarfile.open(DATA / "stored/windows.tar.xz") as stored:
        data = bytearray(stored.extractfile("graph-window.nvtxsteps").read())
    for place, value in changes.items():
        data[place] = value
    Path("graph-window").with_suffix(step_counts.SUFFIX).write_bytes(data)
    assert "aten::linear" in str(load("graph-window.sqlite"))
