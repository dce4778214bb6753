"""The bridge starts while another thread is loading a library that starts it too."""

from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, QUICK, counts, need_program, plain_nsys, run
from support.native import Nvtx, probe_environment


@pytest.fixture
def race(plain_host):
    compiler = [need_program("gcc"), "-pthread", PROGRAMS / "constructor_race.c"]
    run(*compiler, "-rdynamic", "-ldl", "-o", "race")
    for part in ("PLUGIN", "TOOL"):
        run(*compiler, "-shared", "-fPIC", f"-D{part}", "-o", f"{part.lower()}.so")
    return ["timeout", "-s", "KILL", 60, "./race", plain_host.library, "./plugin.so"]


def test_while_the_tool_is_yet_to_be_loaded(race):
    run(*race, env=probe_environment("log") | {"NVTXBRIDGE_OUTPUT": "out"})
    assert sorted(Nvtx(Path("log")).paths) == ["main", "plugin"] and not load("out").losses


def test_while_the_tool_itself_is_loading_a_library(race):
    env = probe_environment("log") | {"NVTXBRIDGE_OUTPUT": "out"}
    tool = {"NEXT_TOOL": env["NVTX_INJECTION64_PATH"], "NVTX_INJECTION64_PATH": Path("tool.so").absolute()}
    run(*race, "in-tool", env=env | tool)
    nvtx = Nvtx(Path("log"))
    assert nvtx.paths == ["main"] and any("started late" in name for name in nvtx.names("register"))
    assert counts(load("out")) == {"main": 1, "plugin": 1}


def test_under_nsys(race, nsys):
    plain_nsys(nsys, "profile", *QUICK, "-o", "out", *race)
    assert counts(load("out.nsys-rep")) == {"main": 1, "plugin": 1}
