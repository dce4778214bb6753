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
from support import DATA, PROGRAMS, as_json, assert_one_line, cli, need_module, run, script, tree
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


def test_of_two_runs_with_this_pytorch_the_newest_is_read():
    need_module("torch")
    program = """
        import sys, torch
        handler = torch.profiler.tensorboard_trace_handler("out")
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=1, repeat=2)
        with torch.profiler.profile(schedule=schedule, on_trace_ready=handler) as profiler:
            for _ in range(4):
                for _ in range(int(sys.argv[1])):
                    torch.ones(4).sin()
                profiler.step()
    """
    for calls in (5, 3):
        run(sys.executable, script(program), calls, env={"CUDA_VISIBLE_DEVICES": ""})
    report = load("out")
    assert report["aten::sin"].count == 6 and "out holds 2 runs" in report.notes[0]
    assert load(*Path("out").iterdir())["aten::sin"].count == load("out", run="all")["aten::sin"].count == 16


def write_process(pid, start, rank=None, ranks=2):
    facts = {} if rank is None else {"distributedInfo": {"rank": rank, "world_size": ranks}}
    return write_trace(f"{pid}.json", [event("cpu_op", "aten::mm", start, start + 1000, pid=pid)], **facts)


@pytest.mark.parametrize(
    ("processes", "newest"),
    [
        ([(9, 0), (8, 5000)], [8]),
        ([(1, 0), (2, 500)], [1, 2]),
        ([(1, 0, 0), (2, 5000, 1)], [1, 2]),
        ([(1, 0, 0), (2, 10, 1), (3, 5000, 0), (4, 5010, 1)], [3, 4]),
        ([(1, 0, 0), (2, 10, 1), (3, 5000, 0)], [3]),
        ([(1, 0, 3, 4), (2, 5000, 0), (3, 5000, 1)], [2, 3]),
    ],
    ids=["in turn", "side by side", "clocks that differ", "two jobs", "a rank is missing", "another size"],
)
def test_which_traces_are_one_run(processes, newest):
    for process in processes:
        write_process(*process)
    report = load(".")
    assert sorted(source.pid for source in report.sources) == newest
    assert any("holds 2 runs" in note for note in report.notes) == (len(newest) < len(processes))


def test_an_older_run_of_traces_is_read_by_its_id_or_its_files():
    old, _ = write_process(1, 0), write_process(2, 5000)
    assert "(pid2, pid1)" in load(".").notes[0]
    assert [source.pid for source in load(".", run="pid1").sources] == [1]
    assert len(load(old, ".").sources) == 2
    assert_one_line(cli("report", ".", "--run", "pid3", status=2), "holds no run pid3; it has pid2, pid1")
