import os
import re
import sys

import pytest

from nvtxbridge import _native
from nvtxbridge.report import load
from support import PROGRAMS, cli, complaints, counts, need_module, need_path, row, run, stems
from support.nsys_stats import ONLY_THE_BRIDGE, assert_kernel_times_agree

pytestmark = pytest.mark.gpu


@pytest.fixture
def peclet():
    need_module("peclet")
    return [sys.executable, PROGRAMS / "peclet_app.py"]


@pytest.fixture
def events():
    """tests/programs/kokkos_events.cpp, built against a Kokkos with CUDA."""
    return need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "kokkos_events"


def test_plain_ncu_names_the_kernels(ncu, peclet):
    env = {"KOKKOS_TOOLS_LIBS": "libnvtxbridge.so"}
    env["LD_LIBRARY_PATH"] = f"{os.path.dirname(_native.library_path())}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    options = ["--clock-control", "none", "--metrics", "gpu__time_duration.sum", "--launch-count", "120"]
    text = run(ncu, "--nvtx", "--print-nvtx-rename", "kernel", *options, *peclet, env=env).stdout
    titles = re.findall(r"^  (\S.*) \(\d+, \d+, \d+\)x\(", text, re.MULTILINE)
    named = [title for title in titles if not title.startswith(("void ", "cuda_parallel", "Kokkos::cuda"))]
    assert len(titles) == 120 and len(named) >= 115 and any("peclet::dem::" in title for title in named)


def test_kernel_times_agree_with_nsys(nsys, under_nsys, peclet):
    """nsys names a graph's nodes by the range around their replay, so test_gpu_work.py checks those."""
    _, report = under_nsys(ONLY_THE_BRIDGE, "--cuda-graph-trace=graph", *peclet)
    assert_kernel_times_agree(nsys, "out.sqlite", report)
    # Counts, since on a shared GPU one small copy can outlast all the kernels.
    outside = sum(kernel.count for kernel in report.kernels if kernel.inside is None)
    assert outside < 0.1 * sum(counts(report, "for").values()) and any(entry.gpu_copy_ns for entry in report.rows)


def test_sync_spares_a_graph_capture(peclet):
    done = cli("record", "-o", "out", *peclet, 5, env={"KOKKOS_TOOLS_GLOBALFENCES": 1})
    assert done.stdout == run(*peclet, 5).stdout and "captured a CUDA graph" in complaints(done.stderr)[0]
    assert len(counts(load("out"), "for")) > 10


def test_kokkos_does_not_warn_of_a_variable_behind_another_launcher(events):
    assert "deprecated" not in cli("record", "-o", "out", "timeout", "60", events).stderr


def test_ncu_profiles_exactly_the_chosen_launches(under_ncu, events):
    done, report = under_ncu("--set", "basic", "--kernel", "a/b, c@d [x]", "--skip", "1", "--count", "1", events)
    assert counts(report) == {"step": 1, "a/b, c@d [x]": 1} and done.stdout == "sum 5050\n"
    assert len(complaints(done.stderr)) == 1 and "deprecated" not in done.stderr
    assert set(row(report, "a/b, c@d [x]").metrics) == {"compute_percent", "memory_percent", "occupancy_percent"}
    tagged = "physics::Axpy<Kokkos::View<double*> >/physics::TagForce"
    assert counts(under_ncu("--region", "step", "--kernel", tagged, events)[1], "for") == {tagged: 3}


def test_capture_and_region_leave_the_rest_out(under_nsys, under_ncu, events):
    for profile, option in ((under_nsys, "--capture"), (under_ncu, "--capture"), (under_ncu, "--region")):
        done, report = profile(option, "step", events)
        assert sorted(counts(report, "for", "reduce", "scan").values()) == [3, 3] and "sum 5050" in done.stdout


def test_nvccs_lambdas_and_counters(under_nsys, events):
    _, report = under_nsys("--events", "all", events)
    assert stems(counts(report, "reduce")) == {"run::lambda#2"}
    assert row(report, "step").gpu_copy_ns > 0 and row(report, "offsets").gpu_ns > 0
