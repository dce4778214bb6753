import json
import re
import statistics
import sys
from pathlib import Path

import pytest

from support import cli, need_module, run, script

CALLS = [sys.executable, Path(__file__).with_name("python_calls.py")]
LISTENERS = ["no profiler", "an NVTX tool that does nothing", "nsys"]


@pytest.fixture
def time_calls(request):
    def time(subject, listener, *options):
        command, env = [*CALLS, subject, 60 if listener == "nsys" else 300], {}
        if listener == "nsys":
            profiler = [request.getfixturevalue("nsys"), "profile", "-s", "none", "--cpuctxsw=none"]
            command = [*profiler, *(options or ("-t", "nvtx")), *command]
        elif listener != "no profiler":
            env = {"NVTX_INJECTION64_PATH": request.getfixturevalue("plain_host").folder / "libnvtx_probe.so"}
        return json.loads(re.search("result (.*)", run(*command, env=env).stdout)[1])

    return time


@pytest.mark.parametrize(("listener", "target"), list(zip(LISTENERS, [0.15, 0.3, 0.3], strict=True)))
def test_numba(time_calls, measure, record_ratio, listener, target):
    need_module("numba")
    ns = measure(lambda: time_calls("numba", listener))
    added = ns["bridge"] - ns["bare"], ns["annotate"] - ns["bare"]
    record_ratio(f"Added to a numba call, {listener}: against nvtx.annotate", *added, target=target)
    if listener == "no profiler":
        record_ratio("A whole numba call, no profiler: against no bridge", ns["bridge"], ns["bare"])


@pytest.mark.parametrize("listener", LISTENERS)
def test_region(time_calls, measure, record_ratio, listener):
    ns = measure(lambda: time_calls("region", listener))
    record_ratio(f"with region, {listener}: against nvtx.annotate", ns["bridge"], ns["annotate"], target=0.5)


@pytest.mark.gpu
def test_cupy(gpu, time_calls, measure, record_ratio):
    need_module("cupy")
    ns = measure(lambda: time_calls("cupy", "no profiler"))
    record_ratio("Tiny CuPy launches, no profiler: against no bridge", ns["bridge"], ns["bare"], target=1.02)
    record_ratio("Tiny CuPy launches: control, no bridge against itself", ns["control"], ns["bare"])


@pytest.mark.gpu
def test_cupys_call_sites(gpu, time_calls, measure, record_ratio):
    need_module("cupy")
    ns = measure(lambda: time_calls("cupy", "nsys", "-t", "cuda,nvtx"))
    record_ratio("Tiny CuPy launches under nsys: against no call sites", ns["bridge"], ns["no sites"], target=1.03)


@pytest.mark.gpu
def test_tracing_a_graphs_nodes(gpu, time_calls, measure, record_ratio):
    need_module("cupy")
    options = [("-t", "cuda", f"--cuda-graph-trace={mode}") for mode in ("node", "graph")]
    node, graph = measure(lambda: [time_calls("graph", "nsys", *chosen)["replay"] for chosen in options])
    record_ratio("A graph of 100 tiny kernels under nsys: tracing its nodes against the whole", node, graph)


HOST_CODE = """
import os, sys, time, nvtxbridge
if sys.argv[1] == "one core":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
running = 0
began = time.perf_counter_ns()
for _ in range(60):
    with nvtxbridge.region("step"):
        start = last = time.perf_counter_ns()
    while last - start < 50_000_000:
        now = time.perf_counter_ns()
        running += now - last if now - last < 2000 else 0
        last = now
print((time.perf_counter_ns() - began) / running)
"""


@pytest.mark.parametrize("cores", ["all cores", "one core"])
def test_sampling_the_stack(measure, record_ratio, cores):
    """The loop reads the clock without a pause, so it sees each time that it is held up."""

    def ms_for_a_second(events):
        return 1000 * float(cli("record", "--events", events, sys.executable, script(HOST_CODE), cores).stdout)

    rounds = measure(lambda: [list(map(ms_for_a_second, ("region,sample", "region"))) for _ in range(5)])
    sampled, plain = map(statistics.median, zip(*rounds, strict=True))
    record_ratio(f"A second of Python between ranges, {cores}: against no sampling", sampled, plain, "ms", 1.01)
