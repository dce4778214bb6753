"""The DPC++ runtime, on its CPU device."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import (
    PROGRAMS,
    by_line,
    complaints,
    counts,
    marked_lines,
    need_module,
    need_path,
    python,
    run,
    script,
    stems,
    tree,
)

WORK = """
    import dpnp
    values = dpnp.arange(100, dtype="i4")
    print(int((values + values + values).sum()))
"""


@pytest.fixture(autouse=True)
def _cpu_device(monkeypatch):
    need_module("dpnp")
    monkeypatch.setenv("OCL_ICD_FILENAMES", str(Path(sys.prefix, "lib/libintelocl.so")))


def test_an_unchanged_dpnp_script_under_nsys(profiled):
    done, report = profiled(sys.executable, script(WORK))
    found = counts(report, "kernel")
    assert "14850" in done.stdout and max(map(len, found)) <= 80
    assert [[count for name, count in found.items() if word in name] for word in ("sequence", "add_", "reduction")] == [
        [1],
        [2],
        [1],
    ]


def test_install_from_inside():
    python(f"\n    import nvtxbridge\n    nvtxbridge.install('dpnp', output='out', sync=True){WORK}")
    assert sum(counts(load("out"), "kernel").values()) == 4


def test_installing_too_late_says_so():
    done = python(f"{WORK}    import nvtxbridge\n    print(nvtxbridge.install('sycl'))")
    (line,) = complaints(done.stderr)
    assert "too late" in line and done.stdout.endswith("()\n")


def test_a_cpp_program_shows_its_lambdas_function(profiled):
    prefix = need_path("NVTXBRIDGE_TEST_DPCPP")
    run(prefix / "bin/icpx", "-fsycl", "-g", "-O2", PROGRAMS / "sycl_app.cpp", f"-Wl,-rpath,{prefix}/lib", "-o", "app")
    done, report = profiled("./app")
    assert "thrown\n3\n" in done.stdout
    assert stems(tree(report)) - {"main::Throws"} == {"main::Clear", "Solver::step::lambda#1", "sycl::queue::wait"}
    assert sorted(counts(report, "kernel").values())[-1] == 3 and list(counts(report, "fence")) == ["sycl::queue::wait"]
    lines = marked_lines(PROGRAMS / "sycl_app.cpp")
    assert (by_line("out.sqlite", "Clear"), by_line("out.sqlite", "step")) == ({lines["clear"]: 1}, {lines["step"]: 3})
