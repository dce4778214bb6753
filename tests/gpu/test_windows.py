"""Windows of real GPU programs, against the same steps of a whole profile."""

import sys

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, QUICK, cli, need_module, need_path, row, tree

pytestmark = pytest.mark.gpu

JOB = [sys.executable, PROGRAMS / "long_job.py"]


def both(steps, *command, marker=()):
    """The whole run comes first, so that it finds the marker."""
    for name, options in (("whole", ()), ("window", ("--steps", steps))):
        done = cli("nsys", *QUICK, *marker, *options, "-o", name, *command)
        assert "captured before" not in done.stderr
    return [load(name, steps=steps, marker=marker[1] if marker else None, by="line") for name in ("whole", "window")]


def launches(report):
    return {
        (each.name, each.part["line"]): each.gpu_count for each in report.rows if each.kind != "region" and each.gpu_ns
    }


@pytest.mark.parametrize(
    ("mode", "module"), [pytest.param("large", "torch", marks=pytest.mark.alone), ("graph", "torch"), ("cupy", "cupy")]
)
def test_a_window_has_the_launches_and_lines_of_a_whole_profile(nsys, mode, module):
    need_module(module)
    whole, window = both("20:29", *JOB, mode, 40)
    assert launches(window) == launches(whole) and len(launches(whole)) >= 2
    assert (window.steps.first, window.steps.last) == (20, 29) and not window.losses
    assert row(load("window"), "job").gpu_ns > 0
    if mode == "graph":
        flops = [
            sum(each.flops or 0 for each in report.rows if each.name == "aten::linear") for report in (whole, window)
        ]
        assert flops[0] == flops[1] > 0
        assert any("Net > " in path and path.startswith("job > decode") for path in tree(load("window")))


def test_a_graph_that_kokkos_captured_keeps_its_labels(nsys):
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "kokkos_graphs"
    cli("nsys", *QUICK, "--marker", "cycle", "--steps", "3:3", "-o", "out", program)
    assert row(load("out"), "smooth").gpu_count == 2
    assert any(path.endswith("cycle > sweep > smooth") for path in tree(load("out")))


@pytest.mark.parametrize("steps", ["1:2", "5:6"])
def test_ncu_profiles_only_those_steps(under_ncu, steps):
    heat = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "heat"
    _, report = under_ncu("--marker", "heat::Diffuse", "--steps", steps, heat)
    assert row(report, "heat::Diffuse").gpu_count == 2
    assert not any("total_heat" in each.name for each in report.rows)


def test_a_recording_of_launches_lasts_until_their_work_is_done():
    heat = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "heat"
    cli("record", "--marker", "heat::Diffuse", "--steps", "5:9", "-o", "out", heat)
    report = load("out")
    assert (row(report, "heat::Diffuse").count, row(report, "end of the window").count) == (5, 1)
