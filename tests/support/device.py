"""Programs with device regions, and what reports say of them."""

import json
import os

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
