"""On a GPU, PyTorch runs the backward pass on a thread of its own."""

import json

import pytest

from nvtxbridge.report import load
from support import DATA, cli, tree
from support.exports import Export
from support.gpu_work import assert_agrees_with_sql, assert_backward_is_joined_without_the_bridge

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


@pytest.mark.parametrize("start", [420, 2000], ids=["during the backward pass", "seldom"])
def test_a_thread_that_prefetches_is_not_the_caller(start):
    export = step()
    for early in range(10, 100, 9):
        operator(export, "aten::mul", early, early + 5, MAIN)
    operator(export, "aten::div", start, start + 20, OTHER)
    report = export.load()
    assert report["step"].gpu_ns == 120 and not report.notes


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


def test_a_real_run_without_the_bridge():
    assert_backward_is_joined_without_the_bridge(DATA / "torch_plain.sqlite")


@pytest.mark.parametrize(
    ("evidence", "gpu_ns"), [("name", 20), ("emit_nvtx", 20), ("symbol", 20), ("none", 10), ("caller launches", 20)]
)
def test_without_the_bridge_it_takes_evidence_to_join_a_thread(evidence, gpu_ns):
    export = Export()
    export.range("Backward", 0, 1000), export.kernel("fill", 10, 10)
    export.kernel("at::native::gelu_backward()" if evidence == "symbol" else "gemm", 400, 10, thread=BACKWARD)
    if evidence in ("name", "caller launches"):
        export.rows["ThreadNames"].append((export.string("pt_autograd_0"), export.process + BACKWARD))
    if evidence == "emit_nvtx":
        export.range("MmBackward0, seq = 3, op_id = 9", 390, 420, thread=BACKWARD)
    if evidence == "caller launches":
        export.kernel("gemm", 400, 10)
    report = export.load()
    assert report["Backward"].gpu_ns == gpu_ns
    assert ("(outside any range)" in report) == (evidence in ("none", "caller launches"))
