"""Whole commands, from start to exit."""

import gzip
import json
import shutil
import statistics
import struct
import sys
from pathlib import Path

import pytest

from support import CLI, DATA, ROOT, jobs, run
from support.exports import Export, repeated
from support.native import Host, as_script, unfolding_label

STOPWATCH = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
"""


def cost(*command):
    """Seconds, and the peak resident memory in MB."""
    # From a small process, since a child's peak starts at its parent's; and with bytecode cached, as installed.
    done = run(sys.executable, "-S", "-c", STOPWATCH, *command, env={"PYTHONDONTWRITEBYTECODE": ""})
    return tuple(map(float, done.stdout.split()))


def compare(measure, *commands, rounds=5):
    results = measure(lambda: [[cost(*command) for command in commands] for _ in range(rounds)])
    return [tuple(map(statistics.median, zip(*costs, strict=True))) for costs in zip(*results, strict=True)]


def emit(ranges, *profiler, env=None):
    """Regions of 20 names, each around a thousand kernels of 50 names."""
    step = [("repeat", f"kernel {index}", 20) for index in range(50)]
    steps = [
        command
        for index in range(ranges // 1001 + 1)
        for command in (("push", f"region {index % 20}"), *step, ("pop",))
    ]
    run(*profiler, *Host().command(), input=as_script([("init",), *steps]), env=env)


@pytest.fixture(scope="module")
def profiles(nsys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    for name, ranges in (("1m", 10**6), ("10m", 10**7)):
        options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", folder / name]
        emit(ranges, nsys, "profile", *options, env={"NVTXBRIDGE_OUTPUT": folder / name})
    yield folder
    shutil.rmtree(folder)


def test_a_million_ranges(nsys, profiles, measure, record_ratio):
    theirs = [nsys, "stats", "-r", "nvtx_sum", profiles / "1m.sqlite"]
    ours = ([*CLI, "report", profiles / name] for name in ("1m.sqlite", "1m"))
    # With five rounds, the first ratio varied by a quarter between runs.
    stats, export, recording = compare(measure, theirs, *ours, rounds=21)
    record_ratio("Table from an nsys export of 1M ranges: against nsys stats", export[0], stats[0], "s", 0.4)
    record_ratio("Table from a recording of 1M ranges: against nsys stats", recording[0], stats[0], "s", 0.2)


@pytest.mark.parametrize(("sort", "suffix"), [("nsys export", ".sqlite"), ("recording", "")])
def test_ten_million_ranges(profiles, measure, record_ratio, sort, suffix):
    small, large = compare(measure, *([*CLI, "report", profiles / f"{name}{suffix}"] for name in ("1m", "10m")))
    record_ratio(f"10M ranges against 1M, {sort}", large[0], small[0], "s", 11)
    record_ratio(f"10M ranges, {sort}: memory against 1 GB", large[1], 1000, "MB", 1)


def test_many_kernels(nsys, measure, record_ratio):
    """nsys stats gets the shorter export alone, since it would take minutes for the longer one."""
    short, long = (repeated(DATA / "rms_norm.sqlite", kernels) for kernels in (500_000, 5_000_000))
    theirs = [nsys, "stats", "-r", "nvtx_gpu_proj_sum", short]
    assert "norm_backward" in run(*theirs).stdout
    ours, ours_long, stats = compare(measure, [*CLI, "report", short], [*CLI, "report", long], theirs, rounds=3)
    long.unlink()
    record_ratio("Table from an nsys export of 500,000 kernels: against nsys stats", ours[0], stats[0], "s", 0.25)
    record_ratio("5M kernels: time for each against nsys stats", ours_long[0] / 5, stats[0] / 0.5, "µs", 0.2)
    record_ratio("5M kernels: memory against 1 GB", ours_long[1], 1000, "MB", 1)


def test_many_kernels_of_pytorch(nsys, measure, record_ratio):
    """A transformer's training, with its modules and the shapes of its operators."""
    fixture = ROOT / "benchmarks/diagnosis/profiles/torch_float32.sqlite.xz"
    short, long = (repeated(fixture, kernels) for kernels in (500_000, 5_000_000))
    theirs = [nsys, "stats", "-r", "nvtx_gpu_proj_sum", short]
    ours, stats = compare(measure, [*CLI, "report", long], theirs, rounds=3)
    long.unlink()
    record_ratio("5M kernels of PyTorch: time for each against nsys stats", ours[0] / 5, stats[0] / 0.5, "µs", 0.2)
    record_ratio("5M kernels of PyTorch: memory against 1 GB", ours[1], 1000, "MB", 1)


def test_a_full_recording(measure, record_ratio):
    """Its timeline has reached the limit of 256 MB, and these options read all of it."""
    emit(17_000_000, env={"NVTXBRIDGE_OUTPUT": "full"})
    options = (["--from", "region 3:2"], ["--steps", "5:10"], ["--by", "thread"])
    costs = compare(measure, *([*CLI, "report", "full", *own] for own in options), rounds=3)
    shutil.rmtree("full")
    case = "Full recording, the most of --from, --steps and --by thread: memory against 300 MB"
    record_ratio(case, max(memory for _, memory in costs), 300, "MB", 1)


def test_a_large_kineto_trace(measure, record_ratio):
    """A real trace, repeated until it has a million events."""
    document = json.loads(gzip.decompress((DATA / "kineto/one-rank/rank0.pt.trace.json.gz").read_bytes()))
    events = [event for event in document.pop("traceEvents") if "ts" in event]
    with gzip.open("large.json.gz", "wt", compresslevel=1) as out:
        out.write(json.dumps(document)[:-1] + ', "traceEvents": [{}')
        for copy in range(10**6 // len(events)):
            for event in events:
                moved = event | {"ts": round(event["ts"] + copy * 10**5, 3)}
                if "correlation" in event.get("args", ()):
                    moved["args"] = event["args"] | {"correlation": event["args"]["correlation"] + copy * 10**5}
                out.write(f",{json.dumps(moved)}")
        out.write("]}")
    loading = [sys.executable, "-c", "import gzip, json; json.load(gzip.open('large.json.gz'))"]
    ours, plain = compare(measure, [*CLI, "report", "large.json.gz"], loading, rounds=3)
    record_ratio("Table from a PyTorch trace of 1M events: against json.load", ours[0], plain[0], "s", None)
    record_ratio("PyTorch trace of 1M events: memory against json.load", ours[1], plain[1], "MB", 0.25)


def graph_export(nodes):
    """Graphs of 100 nodes with 50 names in 5 regions. Each is captured, instantiated and launched ten times."""
    export, symbols = Export(), [f"kernel_{place % 50}" for place in range(100)]
    for graph in range(nodes // 100):
        begun = graph * 20_000
        for place in range(100):
            if place % 20 == 0:
                export.range(f"part {place}", begun + 10 * place, begun + 10 * place + 199, "region")
            export.range(symbols[place], begun + 10 * place + 1, begun + 10 * place + 9, "kernel")
        export.capture(2 * graph + 1, *range(begun + 5, begun + 1000, 10))
        export.instantiate(2 * graph + 2, 2 * graph + 1, 100, begun + 1000)
        for launched in range(begun + 2000, begun + 12_000, 1000):
            export.range("step", launched - 1, launched + 5, "region")
            export.replay(2 * graph + 2, launched, *symbols)
    return [*CLI, "report", export.write(f"{nodes}.sqlite")]


def test_ten_times_the_graph_nodes(measure, record_ratio):
    small, large = compare(measure, graph_export(20_000), graph_export(200_000))
    record_ratio("200,000 graph nodes against 20,000, each replayed ten times", large[0], small[0], "s", 11)


def copies_as_ranks(recording, folder, ranks):
    data = bytearray(next(Path(recording).iterdir()).read_bytes())
    Path(folder).mkdir()
    for rank in range(ranks):
        struct.pack_into("<ii", data, 60, rank, ranks)
        Path(folder, f"{rank}.nvtxrec").write_bytes(data)
    return [*CLI, "report", folder]


def test_many_ranks(measure, record_ratio):
    for name, ranges in (("brief", 1000), ("long", 50_000)):
        step = [("repeat", f"kernel {index}", ranges // 50) for index in range(50)]
        run(*Host().command(), input=as_script([("init",), ("push", "step"), *step]), env={"NVTXBRIDGE_OUTPUT": name})
    commands = (
        copies_as_ranks("brief", "few", 128),
        copies_as_ranks("brief", "many", 1024),
        copies_as_ranks("long", "busy", 1024),
    )
    few, many, busy = compare(measure, *commands)
    shutil.rmtree("busy")
    record_ratio("1,024 ranks against 128", many[0], few[0], "s", 9)
    record_ratio("1,024 ranks: memory with 50 times the events", busy[1], many[1], "MB", 1.05)


def test_two_workers(measure, record_ratio):
    """A simulated job, in which no two ranks have the same times. Each has 5,000 kernels and 50 collectives."""
    jobs.training(256, steps=50, late=77, layers=100).write()
    two, one = compare(measure, *([*CLI, "report", "job", "--jobs", count] for count in ("2", "1")), rounds=3)
    assert "Rank 77 on node9 is late" in run(*CLI, "report", "job").stdout
    shutil.rmtree("job")
    record_ratio("Exports of 256 different ranks: two workers against one", two[0], one[0], "s", 0.6)


@pytest.mark.parametrize(
    ("case", "ranks", "names"), [("2,560 ranks with 200 names", 2560, 200), ("50,000 names", 1, 50_000)]
)
def test_large_tables(measure, record_ratio, case, ranks, names):
    labels = [unfolding_label(index) for index in range(names)]
    steps = as_script([("init",), ("push", "step"), *(("repeat", label, 5) for label in labels), ("pop",)])
    run(*Host().command(), input=steps, env={"NVTXBRIDGE_OUTPUT": "made"})
    (ours,) = compare(measure, copies_as_ranks("made", "ranks", ranks))
    shutil.rmtree("ranks")
    record_ratio(f"Table of {case}: against 2 s", ours[0], 2, "s", 1)
