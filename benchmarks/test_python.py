import json
import re
import sys
from pathlib import Path

import pytest

from support import need_module, run

CALLS = [sys.executable, Path(__file__).with_name("python_calls.py")]
LISTENERS = ["no profiler", "an NVTX tool that does nothing", "nsys"]


@pytest.fixture
def time_calls(request, measure, plain_host):
    def time(subject, listener):
        command, env = [*CALLS, subject, 60 if listener == "nsys" else 300], {}
        if listener == "nsys":
            command = [
                request.getfixturevalue("nsys"),
                "profile",
                "-t",
                "nvtx",
                "-s",
                "none",
                "--cpuctxsw=none",
                *command,
            ]
        elif listener != "no profiler":
            env = {"NVTX_INJECTION64_PATH": plain_host.folder / "libnvtx_probe.so"}
        return json.loads(re.search("result (.*)", measure(lambda: run(*command, env=env)).stdout)[1])

    return time


@pytest.mark.parametrize(("listener", "target"), list(zip(LISTENERS, [0.15, 0.3, 0.3], strict=True)))
def test_numba(time_calls, record_ratio, listener, target):
    need_module("numba")
    ns = time_calls("numba", listener)
    added = ns["bridge"] - ns["bare"], ns["annotate"] - ns["bare"]
    record_ratio(f"Added to a numba call, {listener}: against nvtx.annotate", *added, target=target)
    if listener == "no profiler":
        record_ratio("A whole numba call, no profiler: against no bridge", ns["bridge"], ns["bare"])


@pytest.mark.parametrize("listener", LISTENERS)
def test_region(time_calls, record_ratio, listener):
    ns = time_calls("region", listener)
    record_ratio(f"with region, {listener}: against nvtx.annotate", ns["bridge"], ns["annotate"], target=0.5)


@pytest.mark.gpu
def test_cupy(gpu, time_calls, record_ratio):
    need_module("cupy")
    ns = time_calls("cupy", "no profiler")
    record_ratio("Tiny CuPy launches, no profiler: against no bridge", ns["bridge"], ns["bare"], target=1.02)
    record_ratio("Tiny CuPy launches: control, no bridge against itself", ns["control"], ns["bare"])
