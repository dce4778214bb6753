"""One case of each kind of fault that the fuzzers have found."""

import json
import os
from pathlib import Path

import pytest
from fuzz import harness, targets

from nvtxbridge import Error
from nvtxbridge.cli import markers
from nvtxbridge.report import load
from support import DATA, assert_one_line, cli, counts, jobs, need_module
from support.exports import Export
from support.native import kernel, region
from support.simulation import event, write_trace

DEEP, LONG = "[" * 5000 + "]" * 5000, "9" * 5000


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("ts", LONG, "thousands of digits"),
        ("name", DEEP, "thousands of open brackets"),
        ("name", '{"a":' * 1500 + "1" + "}" * 1500, "would not write"),
        ("dur", "1e999990", "would not write"),
        ("dur", "9223372036854775", "an event at"),
        ("grid", "[1e999999]", "a count or a size"),
        ("Group size", "1000000000", "a count or a size"),
        ("device", "1000000000000000", "GPU 1000000000000000"),
    ],
    ids=lambda value: value[:12],
)
def test_a_trace_with_an_impossible_value(field, text, cause):
    """In a process of its own, since the first one crashed that."""
    launch = event("kernel", "ncclDevKernel_AllReduce", 0, 5, correlation=1, **{"Collective name": "allreduce"})
    (launch if field in launch else launch["args"])[field] = "here"
    file = write_trace("t.json", [launch])
    file.write_text(file.read_text().replace('"here"', text))
    assert_one_line(cli("report", file, status=2), "t.json", cause)


def _export(*strings):
    export = Export()
    export.range("k", 0, 10, "for"), export.kernel("add_fusion", 2, 5)
    for string in strings:
        export.string(f"nvtxbridge.{string}")
    return export


def test_an_export_with_an_event_at_the_end_of_time():
    export = _export()
    export.range("open", 1, None, "region"), export.kernel("late", 3, 0, start=2**63 - 1)
    with pytest.raises(Error, match="damaged: it has an event at 9,223,"):
        export.load()


def test_an_export_that_begins_at_the_end_of_time():
    export = _export()
    export.rows["TARGET_INFO_SESSION_START_TIME"].append((2**63 - 1,))
    with pytest.raises(Error, match="damaged: it would have begun"):
        export.load()


@pytest.mark.parametrize("topic", ["loss", "memory", "device", "pass", "capture", "schedule"])
def test_a_damaged_fact_is_a_loss(topic):
    report = _export(f"{topic}\x1f7 0 1 {LONG} 1\x1ftext", f"run\x1fsampled\x1f{LONG}").load()
    assert counts(report, "for") == {"k": 1}
    assert report.losses == [f"made.sqlite: some strings nvtxbridge.{topic} are damaged, and are left out."]


@pytest.mark.parametrize("steps", [DEEP, '[["fusion", "f", null, false, 1e999]]', "[3]"], ids=["deep", "vast", "form"])
def test_a_damaged_schedule_is_noted(steps):
    report = _export(f'schedule\x1f7 a 0 1\x1f{{"names": ["k"], "sites": [], "steps": {steps}}}').load()
    assert any("its kernels keep their symbols" in note for note in report.notes)


@pytest.mark.parametrize("field", ["Peer rank", "Message size [bytes]"])
def test_an_impossible_number_of_nccl_is_left_out(field):
    export = _export()
    export.range("ncclSend", 3, 4, domain="NCCL", payload={"NCCL communicator ID": 2**63, field: -(2**70)})
    assert counts(export.load(), "for") == {"k": 1}


def test_a_payload_of_nccl_that_is_nested_without_end():
    export = jobs.training(1, steps=1).exports[0]
    export.rows["NVTX_EVENTS"] = [(*row[:10], DEEP) for row in export.rows["NVTX_EVENTS"]]
    with pytest.raises(Error, match="damaged"):
        export.load()


@pytest.mark.parametrize("suffix", ["nvtxsym", "nvtxrun"])
def test_json_beside_a_run_that_is_nested_without_end(suffix):
    targets.unpack("00bbabc")
    expected = counts(load("ranks"))
    next(Path("ranks").glob(f"*.{suffix}")).write_text(DEEP)
    assert counts(load("ranks")) == expected


@pytest.mark.parametrize(("place", "data"), [(0, b"x"), (40, b"\xff" * 8), (100, None)])
def test_a_damaged_count_of_steps_is_a_loss(place, data):
    targets.unpack("windows")
    assert not load("recording").losses
    (file,) = Path("recording").glob("*.nvtxsteps")
    whole = file.read_bytes()
    file.write_bytes(whole[:place] + (data + whole[place + len(data) :] if data else b""))
    (loss,) = json.loads(harness.read_in_every_way("recording"))["losses"]
    assert loss.startswith(f"{file} is damaged")


@pytest.mark.parametrize(
    "change", [{"before": -1}, {"each": 2**64}, {"each": float("inf")}, {"marker": "a\0b"}, {"marker": "\ud800"}]
)
def test_an_earlier_marker_that_cannot_be_passed_on_is_forgotten(change):
    for fields, expected in (({}, ("step", (2, 3))), (change, None)):
        Path(".app.nvtxloop").write_text(json.dumps({"marker": "step", "before": 2, "each": 3} | fields))
        assert markers.recall([Path()], ["app"]) == expected


def test_a_window_without_its_folder_is_not_taken(plain_host):
    played = plain_host.play(*region("step", kernel("k")) * 4, env={"NVTXBRIDGE_WINDOW": "record 2 3 0 1 ."})
    assert_one_line(played, "NVTXBRIDGE_WINDOW", "all steps")
    assert counts(played.report) == {"step": 4, "k": 4} and not list(Path().glob("*.nvtxsteps"))


def test_a_module_of_another_form_is_named_as_that():
    need_module("jax")
    from nvtxbridge.connectors.jax import hlo, schedule

    module = hlo.parse("HloModule m, is_scheduled=true\nENTRY %main () {\n  %f = f32[] fusion(), calls=%gone\n}")
    with pytest.raises(Error, match=r"XLA's text .* unknown form .*gone"):
        schedule.Schedule(module, lambda operation: operation)
    with harness.limits():
        assert hlo.unescaped(r"\303\251 \\n \) \x41") == os.fsdecode(b"\xc3\xa9 \\n \\) A")


def test_a_number_beyond_a_float_leaves_a_merged_timeline_valid():
    """That is the largest double, as `%.15g` rounds it."""
    Path("inner.json").write_text('[{"ph":"C","name":"queue","ts":1,"args":{"low":0.5,"high":1.79769313486232e+308}}]')
    done = cli("report", DATA / "version1.nvtxrec", "--format=trace", "--merge=inner.json", "--at=step")
    assert json.loads(done.stdout)["traceEvents"][-1]["args"] == {"low": 0.5, "high": None}
