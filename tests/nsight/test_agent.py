"""The real nsys, when it loses the connection to its agent."""

import re
import sys
import tempfile
from pathlib import Path

import pytest

from nvtxbridge.nsight import agent
from nvtxbridge.report import load
from support import PROGRAMS, QUICK, cli, counts, executable, need_program, run, script

APP = """
    import sys, nvtxbridge
    with nvtxbridge.region("work"), open("runs", "a") as runs:
        runs.write(sys.stdin.read())
"""
PROFILE = ["nsys", *QUICK, "-o", "out"]


@pytest.fixture
def faults(nsys, monkeypatch):
    """faults(N) gives the environment in which the next N agents fail."""

    def prepare(count):
        for number in range(count):
            Path(f"fault.{number}").touch()
        return {"LD_PRELOAD": Path("faulty.so").absolute()}

    run(need_program("cc"), "-shared", "-fPIC", "-pthread", PROGRAMS / "faulty_agent.c", "-o", "faulty.so")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:  # so that no other session is listed
        monkeypatch.setenv("TMPDIR", temporary)
        yield prepare


def test_the_launcher_starts_nsys_again_and_the_program_runs_once(faults, nsys):
    done = cli(*PROFILE, sys.executable, script(APP), env=faults(2), input="once")
    assert Path("runs").read_text() == "once" and counts(load("out.nsys-rep")) == {"work": 1}
    assert done.stderr.count("Connection reset by peer") == done.stderr.count("starting nsys again") == 2
    assert "Idle" not in run(nsys, "sessions", "list").stdout


def test_the_third_failure_is_the_last(faults):
    done = cli(*PROFILE, sys.executable, script(APP), env=faults(4), status=1)
    assert "before it started the program" in done.stderr.splitlines()[-1]
    assert len(list(Path().glob("fault.*"))) == 1 and not Path("runs").exists()


def test_a_program_that_has_started_is_not_started_again(faults, nsys):
    env = faults(1) | {"LOSE_AFTER": Path("runs").absolute(), "NVTXBRIDGE_NSYS_VARIABLES": "LOSE_AFTER"}
    program = "echo once >> runs; until [ -e stop ]; do sleep 0.1; done"
    # To a file, since the program outlives the launcher and would hold a pipe open.
    run("sh", "-c", '"$@" > log 2>&1', "sh", "nvtxbridge", *PROFILE, "sh", "-c", program, env=env, status=1)
    try:
        (remedy,) = re.findall("may still be running.*`nsys (.*)`", Path("log").read_text())
        run(nsys, *remedy.split())
    finally:
        Path("stop").touch()
    assert Path("runs").read_text() == "once\n"


def test_the_doctor_does_not_take_it_for_a_broken_nsys(faults, nsys):
    wrapper = executable("bin/nsys", f'LD_PRELOAD={faults(1)["LD_PRELOAD"]} exec {nsys} "$@"')
    done = cli("doctor", env={"NVTXBRIDGE_NSYS": wrapper}, status=None)
    assert done.stderr.count("starting nsys again") == 1 and "no report" not in done.stdout


@pytest.mark.parametrize("listed", ["Shutdown 1 profile-7", "Idle 0 profile-77"], ids=["ending", "another"])
def test_a_session_that_is_ending_or_is_another_is_not_lost(listed):
    nsys = executable("nsys", f"echo $1 >> calls; echo '1000008 00:01 {listed}'")
    assert agent.with_restarts(nsys, lambda: ("result", "profile-7")) == ("result", None)
    assert Path("calls").read_text() == "sessions\n"
