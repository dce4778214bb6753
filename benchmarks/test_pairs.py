"""A Kokkos begin/end pair, driven from C."""

import os
import shutil
import statistics
from collections import defaultdict

import pytest

from nvtxbridge import _native
from support import run

SHORT = "sixteen byte lbl"
LONG = "solver::Stencil<" + "Kokkos::View<double**>, " * 10 + "solver::advance_all()::<lambda(int, long)> >"
TAKING_TURNS = "\n".join(f"kernel number {index:02}" for index in range(8))


def middle_mean(values):
    """Of the middle half. A shared machine runs at two speeds, and a median would jump between them."""
    quarter = len(values) // 4
    return statistics.mean(sorted(values)[quarter:-quarter])


@pytest.fixture
def tools(plain_host):
    """The control is a copy of the baseline, and shows what the method can resolve."""
    plain = plain_host.folder / "libplain.so"
    found = {"bridge": _native.library_path(), "plain": plain, "control": shutil.copy(plain, "./control.so")}
    upstream = os.environ.get("NVTXBRIDGE_TEST_UPSTREAM")
    return found | {"floor": plain_host.folder / "libfloor.so"} | ({"upstream": upstream} if upstream else {})


@pytest.fixture
def time_pairs(plain_host, measure):
    def time(tools, labels, batches, pairs, profiler=(), env=None, average=middle_mean):
        command = [plain_host.folder / "pairs", batches * len(tools), pairs, labels, *tools.values()]
        lines = measure(lambda: run(*profiler, *command, env=env)).stdout.splitlines()
        times = defaultdict(list)
        for _, index, ns in (line.split() for line in lines if line.startswith("result ")):
            times[list(tools)[int(index)]].append(float(ns))
        return {name: average(values) for name, values in times.items()}

    return time


@pytest.fixture
def under_nsys(nsys):
    return [nsys, "profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", "pairs"]


def report(record_ratio, case, ns, target, floor_target=None):
    record_ratio(f"{case}: against plain forwarding", ns["bridge"], ns["plain"], target=target)
    if "upstream" in ns:
        record_ratio(f"{case}: against the upstream connector", ns["bridge"], ns["upstream"])
    if "floor" in ns:
        record_ratio(f"{case}: against NVTX's floor", ns["bridge"], ns["floor"], target=floor_target)
    record_ratio(f"{case}: control, plain against itself", ns["control"], ns["plain"])


def test_no_profiler(tools, time_pairs, record_ratio):
    del tools["floor"]
    report(record_ratio, "No profiler", time_pairs(tools, SHORT, 1000, 50_000), 1.05)


@pytest.mark.parametrize(
    ("case", "labels", "targets"),
    [
        ("nsys, 16-byte label", SHORT, (0.97, 1.05)),
        ("nsys, 300-byte name", LONG, (0.92, 1.05)),
        ("nsys, 8 labels in one buffer", TAKING_TURNS, (0.97, None)),
    ],
    ids=["16 bytes", "300 bytes", "taking turns"],
)
def test_under_nsys(tools, time_pairs, under_nsys, record_ratio, case, labels, targets):
    assert (len(SHORT), len(LONG)) == (16, 300)
    report(record_ratio, case, time_pairs(tools, labels, 4000, 100, under_nsys), *targets)


def test_under_nsys_from_a_deep_stack(tools, time_pairs, under_nsys, record_ratio):
    ns = time_pairs(tools, SHORT, 4000, 100, under_nsys, {"PAIRS_DEPTH": 20})
    report(record_ratio, "nsys, 16-byte label, 20 frames deep", ns, 0.97)


@pytest.mark.parametrize(("case", "depth"), [("Recording", 0), ("Recording, 20 frames deep", 20)])
def test_recording(tools, time_pairs, under_nsys, record_ratio, case, depth):
    """Means, so that the recording pays for growing its file."""
    copy = shutil.copy(tools["bridge"], "./without_sites.so")
    three = {"bridge": f"!{tools['bridge']}", "no sites": f"!-{copy}", "plain": tools["plain"]}
    env = {"NVTXBRIDGE_OUTPUT": "recording", "PAIRS_DEPTH": depth}
    ns = time_pairs(three, SHORT, 600, 2000, under_nsys, env, statistics.mean)
    record_ratio(f"{case}: against plain forwarding under nsys", ns["bridge"], ns["plain"], target=0.2)
    record_ratio(f"{case}: against no call sites", ns["bridge"], ns["no sites"], target=1.25)


@pytest.mark.parametrize("sink", ["an NVTX tool that does nothing", "recording"])
def test_two_threads(tools, time_pairs, plain_host, record_ratio, sink):
    env = {"NVTX_INJECTION64_PATH": plain_host.folder / "libnvtx_probe.so"}
    if sink == "recording":
        env = {"NVTXBRIDGE_OUTPUT": "recording", "NVTXBRIDGE_LIMIT": "2G"}
    ns = time_pairs({"one": tools["bridge"], "two": f"2{tools['bridge']}"}, SHORT, 40, 400_000, env=env)
    shutil.rmtree("recording", ignore_errors=True)
    record_ratio(f"Two threads against one, {sink}", ns["two"], ns["one"], target=1.2)
