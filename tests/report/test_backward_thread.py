"""On a GPU, PyTorch runs the backward pass on a thread of its own."""

import json

import pytest

from nvtxbridge.report import load
from support import DATA, cli, tree
from support.exports import Export
from support.gpu_work import assert_agrees_with_sql

EXPORT = DATA / "rms_norm.sqlite"
MAIN, BACKWARD, OTHER = 1, 2, 3


def test_a_training_steps_region_holds_its_backward_pass():
    report = load(EXPORT, since="step:2")
    assert tree(report)["step > Sequential > Sequential.3 > NormalizeBackward > norm_backward"] == 20
    assert report["step"].count == report["step"].gpu_count == 20
    assert report["step"].gpu_ns == pytest.approx(sum(row.gpu_self_ns for row in report.rows), rel=0.001)
    assert sum(row.self_ns for row in report.rows) == report.wall_ns - report.unmarked_ns
    assert_agrees_with_sql(EXPORT, load(EXPORT))


def test_the_trace_keeps_the_two_threads():
    events = json.loads(cli("report", EXPORT, "--format", "trace").stdout)["traceEvents"]
    on_host = {event["name"]: event["tid"] for event in events if event.get("cat") == "region"}
    assert on_host["Normalize"] == on_host["step"] != on_host["NormalizeBackward"]


def operator(export, name, start, end, thread):
    export.range(name, start, end, "kernel", thread=thread)
    export.kernel("k", start + 1, 10, thread=thread)


def step():
    export = Export()
    export.range("step", 0, 1000, "region")
    operator(export, "aten::sin", 100, 200, MAIN)
    operator(export, "SinBackward0", 400, 500, BACKWARD)
    return export


def test_a_thread_that_launches_no_kernel_changes_nothing():
    export = step()
    export.range("aten::pin_memory", 350, 450, "kernel", thread=OTHER)
    export.range("gloo:all_reduce", 450, 1500, "section", thread=BACKWARD, span=True, ends_on=OTHER)
    report = export.load()
    assert report["step"].gpu_ns == 20 and not report.notes


@pytest.mark.parametrize(
    "meanwhile",
    [
        ("aten::cos", 420, 440, MAIN),
        ("aten::cos", 300, 600, MAIN),
        ("aten::cos", 2000, 2100, OTHER),
        ("CosBackward0", 450, 550, OTHER),
    ],
    ids=["the caller works", "the caller is in an operator", "either thread may have called", "two devices"],
)
def test_where_it_is_not_clear_who_waits_a_note_says_what_is_missing(meanwhile):
    export = step()
    operator(export, *meanwhile)
    report = export.load()
    assert tree(report)["SinBackward0"] == 1 and "around backward()" in " ".join(report.notes)
