"""The traces of PyTorch's own profiler: real ones from a GPU and from the CPU, and made-up ones."""

import gzip
import json
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import nvtxbridge
from nvtxbridge.report import load
from nvtxbridge.report.writers import FORMATS
from support import DATA, PROGRAMS, as_json, assert_one_line, cli, need_module, run, tree
from support.gpu_work import assert_kineto_traces_are_read
from support.simulation import event, write_trace

ONE, TWO = DATA / "kineto/one-rank", DATA / "kineto/two-ranks"
TRACE = ONE / "rank0.pt.trace.json.gz"


@pytest.mark.parametrize("folder", [ONE, TWO], ids=lambda folder: folder.name)
def test_traces_from_a_gpu_agree_with_pytorchs_own_totals(folder):
    assert_kineto_traces_are_read(folder)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(format):
    assert "aten::addmm" in cli("report", TWO, "--format", format).stdout


def test_from_and_the_gate():
    assert load(ONE, since="forward:2")["backward"].count == 2
    assert "0 of" in cli("diff", TWO, TWO, "--fail-over", 0).stdout


def test_ranks_on_the_cpu_with_this_pytorch():
    need_module("torch")
    Path("out").mkdir()
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    run(*torchrun, PROGRAMS / "torch_profiled.py", "out", env={"CUDA_VISIBLE_DEVICES": ""})
    report = load("out")
    assert report.ranks == [0, 1] and not report.has_gpu_times
    # On a busy machine, ranks leave such short exchanges too far apart for a match.
    assert [note for note in report.notes if "could not be matched" not in note] == []
    assert report["gloo:all_reduce"].count == report["backward"].count == 6
    assert any(path.endswith("Linear_0 > aten::linear > aten::addmm") for path in tree(report))
    theirs = [json.loads(Path(f"out/rank{rank}.times.json").read_text()) for rank in (0, 1)]
    assert report["aten::mm"].count == sum(times["aten::mm"][0] for times in theirs)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).replace("\n", "\r\n").encode(),
        lambda text: json.dumps(dict(reversed(json.loads(text).items()))).encode(),
    ],
    ids=["plain", "with a byte order mark", "formatted", "keys in another order"],
)
def test_as_other_tools_save_it(saved):
    Path("copy").write_bytes(saved(gzip.decompress(TRACE.read_bytes()).decode()))
    assert as_json("copy") == as_json(TRACE)


def test_a_label_that_is_no_utf8_and_times_since_1970():
    Path("t.json").write_bytes(
        b'{"schemaVersion": 1, "traceEvents": [{"ph": "X", "cat": "cpu_op", "name": "caf\xe9", "pid": 1, "tid": 1,'
        b' "ts": 1682725898240982.001, "dur": 0.003}]}'
    )
    assert [(row.name, row.first) for row in load("t.json")] == [("caf\ufffd", (1682725898240982001, 3))]


def test_the_categories_of_2021():
    events = [
        event("Operator", "aten::mm", 0, 100, thread="17"),
        event("Runtime", "cudaLaunchKernel", 10, 20, thread="17", correlation=5),
        event("Kernel", "sgemm", 50, 450, thread="stream 7", correlation=5),
    ]
    assert load(write_trace("t.json", events))["aten::mm"].gpu_ns == 400


def test_the_cycles_of_a_schedule_are_one_process():
    for cycle in range(3):
        start = cycle * 10**6
        events = [
            event("user_annotation", f"ProfilerStep#{cycle}", start, start + 1000),
            event("cuda_runtime", "cudaLaunchKernel", start + 10, start + 20, correlation=5),
            event("kernel", "sgemm", start + 50, start + 450, pid=0, correlation=5),
        ]
        write_trace(f"{cycle}.pt.trace.json", events)
    report = load(".")
    assert (len(report.sources), report.wall_ns, report.notes) == (1, 3000, [])
    assert [(gpu.busy_ns, gpu.wall_ns) for gpu in report.gpus] == [(1200, 3000)]
    assert load("0.pt.trace.json", since="ProfilerStep#:1").wall_ns == 1000


def test_lost_events_are_a_loss():
    warning = "Exceeded max GPU buffer count (33 > 33) - terminating tracing"
    (loss,) = load(write_trace("t.json", [event("cpu_op", "aten::mm", 0, 1)], WARNING=[warning])).losses
    assert warning in loss


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_a_trace_that_is_cut_off(name):
    whole = TRACE.read_bytes() if name.endswith(".gz") else gzip.decompress(TRACE.read_bytes())
    Path(name).write_bytes(whole[: len(whole) // 2])
    assert_one_line(cli("report", name, status=2), f"{name} is cut off")


def test_other_json_in_a_folder_is_no_trace():
    shutil.copytree(ONE, "out")
    for format in ("json", "trace"):
        cli("report", TRACE, "--format", format, "-o", f"out/{format}.json")
    Path("out/config.json").write_text('{"schemaVersion": 2, "layers": 12}')
    assert as_json("out") == as_json(TRACE)
    assert_one_line(cli("report", "out/config.json", status=2), "neither")


def test_a_trace_beside_a_profile_of_the_same_run_is_not_added_to_it():
    shutil.copytree(ONE, "out"), shutil.copy(DATA / "torch_plain.sqlite", "out")
    Path("out/unfinished.pt.trace.json").touch()
    report = load("out")
    assert report["forward"].count == 4 and not report.losses and "Name them to read them" in report.notes[0]


VALUES = some.sampled_from([None, -1, 2**70, 1e308, "x", [], {"a": 1}, True, 0.5])
FIELDS = some.sampled_from(["ts", "dur", "tid", "pid", "name", "cat", "ph", "args", "correlation", "bytes", "device"])


@settings(max_examples=300, deadline=None)
@given(some.lists(some.tuples(some.integers(0, 2), FIELDS, VALUES), max_size=3), VALUES, VALUES)
def test_a_strange_event_gives_a_report_or_an_error_that_names_the_file(changes, rank, base):
    events = [
        event("cpu_op", "aten::mm", 0, 100),
        event("cuda_runtime", "cudaLaunchKernel", 10, 20, correlation=5),
        event("kernel", "sgemm", 50, 450, correlation=5),
    ]
    for index, field, value in changes:
        is_detail = field not in events[index] and isinstance(events[index]["args"], dict)
        (events[index]["args"] if is_detail else events[index])[field] = value
    facts = {"distributedInfo": {"rank": rank}, "baseTimeNanoseconds": base} if len(changes) < 2 else {}
    try:
        outcome = str(load(write_trace("strange.json", events, **facts)))
    except nvtxbridge.Error as error:
        outcome = str(error)
        assert "strange.json" in outcome
    assert outcome
