"""Memory by label."""

import pytest

from nvtxbridge.report import load
from support import as_json, cli, plain_nsys
from support.native import as_script

ALL = {"NVTXBRIDGE_EVENTS": "all"}


def new(label, slot, size, space="Cuda"):
    return ("new", space, label, slot, size)


def delete(slot, size, space="Cuda"):
    """The driver gives a free no label, as Kokkos may not."""
    return ("delete", space, slot, size)


STEPS = [new("mesh", 1, 1000), new("Kokkos::scratch", 2, 10), new("host", 5, 7, "Host"), delete(5, 7, "Host")]
STEPS += [new("temp", 3, 500), delete(3, 500)] * 3 + [new("halo", 4, 100), delete(1, 1000), delete(9, 12345)]


def figures(report):
    return {
        memory.space: (memory.peak_bytes, {entry.label: entry[1:5] for entry in memory.labels})
        for memory in report.memory
    }


def expected(leaked):
    on_gpu = {
        "mesh": (1, 0, 1000, 0),
        "temp": (3, 2, 500, 0),
        "Kokkos::scratch": (1, 0, 10, 0),
        "halo": (1, 0, 0, leaked),
    }
    return {"Cuda": (1510, on_gpu), "Host": (7, {"host": (1, 0, 7, 0)})}


def test_the_peak_the_leaks_and_the_counts(host):
    assert figures(host.play(*STEPS, ("finalize",), env=ALL).report) == expected(leaked=100)


@pytest.mark.parametrize("ending", [[], [("signal", 9)]], ids=["no finalize", "killed"])
def test_what_is_held_before_finalize_is_no_leak(plain_host, ending):
    assert figures(plain_host.play(*STEPS, *ending, env=ALL, status=None).report) == expected(leaked=0)


def test_only_on_request(plain_host):
    assert plain_host.play(*STEPS, ("mark", "m")).report.memory == []


def test_under_nsys(plain_host, nsys):
    steps = as_script([("init",), ("mark", "m"), *STEPS, ("finalize",)])
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", "out"]
    plain_nsys(nsys, "profile", *options, *plain_host.command(), input=steps, env=ALL)
    assert figures(load("out.nsys-rep")) == expected(leaked=100)


def test_the_peak_is_one_ranks_and_the_leaks_are_everyones(plain_host):
    for rank in range(3):
        env = {"NVTXBRIDGE_OUTPUT": "out", "PMI_RANK": rank, "PMI_SIZE": 3, **ALL}
        plain_host.play(new("big", 7, 9000 * (rank == 1)), *STEPS, delete(7, 0), ("finalize",), env=env)
    memory = as_json("out")["memory"][0]
    assert (memory["space"], memory["peak_bytes"], memory["rank"]) == ("Cuda", 10510, 1)
    listed = {field: [(entry["label"], entry["bytes"]) for entry in memory[field]] for field in ("at_peak", "leaked")}
    assert listed["at_peak"][:2] == [("big", 9000), ("mesh", 1000)] and listed["leaked"] == [("halo", 300)]
    assert "peaked at 10.5kB on rank 1: big 9.00kB, mesh 1.00kB, temp 500B, 1 more." in cli("report", "out").stdout


def test_labels_past_the_limit_share_one(plain_host):
    steps = [step for index in range(17_000) for step in (new(f"v{index}", 1, 8), delete(1, 8))]
    report = plain_host.play(*steps, env=ALL, nvtx=False).report
    times = {entry.label: entry.times for entry in report.memory[0].labels}
    assert sum(times.values()) == 17_000 and times["(other labels)"] > 500 and "(other labels)" in report.notes[0]
