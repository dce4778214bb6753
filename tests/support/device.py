"""Programs with device regions, and what reports say of them."""

import json
import os
import re
from pathlib import Path

import pytest

from nvtxbridge import _environment
from support import PROGRAMS, cli, marked_lines, need_path, need_program, run

ON = "-DNVTXBRIDGE_DEVICE=1"
INCLUDE = f"-I{_environment.include_folder()}"
TWO_LOOPS = pytest.approx({"two_loops > light": 0.25, "two_loops > heavy": 0.75}, abs=0.02)


def cuda_program(name):
    return need_path("NVTXBRIDGE_TEST_CUDA") / "bin" / name


def built_for_this_gpu(source, *flags):
    program = f"./{source.stem}{len(os.listdir())}"
    run(need_program("nvcc"), "-arch=native", INCLUDE, *flags, source, "-o", program)
    return program


def nvcc(*arguments):
    return run(cuda_program("nvcc"), "-arch=sm_90", "-Werror=all-warnings", INCLUDE, *arguments)


def ncu_sample(name):
    (found,) = need_path("NVTXBRIDGE_TEST_CONDA").glob(f"nsight-compute-*/extras/samples/*/{name}.ncu-rep")
    return found


def regions(report, field="count"):
    """{"kernel > outer > inner": the field}"""
    return {" > ".join((entry.kernel.name, *entry.path)): getattr(entry, field) for entry in report.device_regions}


def assert_remainders(report):
    """What Nsight Compute's report of remainders.cu must say."""
    shares = {line.site.line: line.instruction_share for line in report.kernel_lines}
    lines = marked_lines(PROGRAMS / "remainders.cu")
    assert (shares[lines["light"]], shares[lines["heavy"]]) == pytest.approx((0.25, 0.75), abs=0.02)
    exited = [entry.site.line for entry in report.instruction_counters.costs if entry.cost.stalls["stores to finish"]]
    assert set(exited) == {lines["end"]}


def shares(report, kernel):
    """Each line's share of the instructions of the kernel that has this in its name."""
    lines = (line for line in report.kernel_lines if kernel in line.kernel.name)
    return {(Path(line.site.file).name, line.site.line): line.instruction_share for line in lines}


def places(file):
    return {mark: (file.name, line) for mark, line in marked_lines(file).items()}


def assert_wrapped(report):
    """What Nsight Compute's report of the program in wrapped/ must say."""
    at = {mark: place for file in (PROGRAMS / "wrapped").iterdir() for mark, place in places(file).items()}
    light = {
        re.search("inlined|called", name)[0]: share
        for name, share in regions(report, "instruction_share").items()
        if "light" in name
    }
    assert light == pytest.approx({"inlined": 0.25, "called": 0.25}, abs=0.005)
    assert shares(report, "inlined")[at["relax"]] == pytest.approx(0.25, abs=0.01)  # one instruction of the loop's four
    assert shares(report, "flux<0>")[at["flux 0"]] > 0.4 and at["flux 1"] not in shares(report, "flux<0>")
    nested = shares(report, "nested")
    assert (nested[at["body"]], nested[at["repeat"]]) == pytest.approx((0.25, 0.75), abs=0.01)
    assert at["index"] in nested and not {at["wrapper"], at["inner wrapper"]} & shares(report, "").keys()
    assert {at["first twin"], at["second twin"]} < shares(report, "twin").keys()
    assert not any("Inlined" in note for note in report.instruction_counters.notes)


def assert_adjacent_calls(report):
    assert regions(report, "instruction_share") == pytest.approx({"adjacent > light": 0.25}, abs=0.01)
    assert shares(report, "adjacent")[places(PROGRAMS / "adjacent_calls.cu")["relax"]] > 0.95


def assert_cupy_kernels(report):
    at = places(PROGRAMS / "cupy_kernels.py")
    (region,) = report.device_regions
    assert region.instruction_share == pytest.approx(0.25, abs=0.005) and region.site.line == at["light"][1]
    assert at["relax"] in shares(report, "quarter") and shares(report, "third")[at["third"]] > 0.8
    source = (PROGRAMS / "cupy_kernels.py").read_text().split("\n")
    for line in report.kernel_lines:
        if line.kernel.name != "cupy_sqrt":
            assert line.site.file.endswith("cupy_kernels.py") and line.text == source[line.site.line - 1].strip()


def passes_and_spans(path):
    events = json.loads(cli("report", path, "--format", "trace").stdout)["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    return [e for e in spans if e["cat"] == "device region"], [e for e in spans if e["cat"] != "device region"]


def is_within(inner, outer):
    return outer["ts"] - 1e-6 <= inner["ts"] and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + 1e-6


def assert_passes_lie_in_their_kernel(export):
    passes, spans = passes_and_spans(export)
    (kernel,) = (span for span in spans if span["name"] == "two_loops")
    assert passes and all(is_within(event, kernel) for event in passes)
