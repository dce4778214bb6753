"""The real nsys, when it loses the connection to its agent."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from nvtxbridge.nsight import agent, environment
from nvtxbridge.report import load
from support import PROGRAMS, QUICK, cli, counts, executable, need_program, plain_nsys, run, script

APP = """
    import sys, nvtxbridge
    with nvtxbridge.region("work"), open("runs", "a") as runs:
        runs.write(sys.stdin.read() or "again")
"""
pytestmark = pytest.mark.loses_agent
PROFILE = ["nsys", *QUICK, "-o", "out"]


@pytest.fixture
def faults(nsys, monkeypatch):
    """faults(N, MOMENT) gives the environment in which the next N agents fail. faulty_agent.c lists the moments."""

    def prepare(count, moment="accept"):
        for number in range(count):
            Path(f"fault.{number}").touch()
        return {"LD_PRELOAD": Path("faulty.so").absolute(), "LOSE_AT": moment, "NVTXBRIDGE_NSYS_VARIABLES": "LOSE_AT"}

    run(need_program("cc"), "-shared", "-fPIC", "-pthread", PROGRAMS / "faulty_agent.c", "-o", "faulty.so")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:  # so that no other session is listed
        monkeypatch.setenv("TMPDIR", temporary)
        yield prepare


def processes():
    """Those that this test has started. They have its TMPDIR."""
    found = []
    for file in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if os.fsencode(f"TMPDIR={os.environ['TMPDIR']}") in file.read_bytes().split(b"\0"):
                found.append(file.parent.name)
    return found


def assert_nothing_stays(nsys):
    deadline = time.monotonic() + 120  # the last agent ends a moment after its nsys
    while left := processes() or re.findall(r"^ *\d.*", run(nsys, "sessions", "list").stdout, re.MULTILINE):
        assert time.monotonic() < deadline, left
        time.sleep(0.1)


@pytest.mark.parametrize("moment", ["accept", "Configure", "Launch", "crash", "Start", "exec"])
def test_the_launcher_starts_nsys_again_and_the_program_runs_once(faults, nsys, moment):
    done = cli(*PROFILE, sys.executable, script(APP), env=faults(1, moment), input="once")
    assert Path("runs").read_text() == "once" and counts(load("out.nsys-rep")) == {"work": 1}
    assert "starting nsys again" in done.stderr
    assert_nothing_stays(nsys)


@pytest.mark.parametrize("options", [["-n", "false"], ["--session-new=mine"]], ids=["no variables", "a name"])
def test_also_with_nsyss_own_options(faults, nsys, options):
    done = cli(*PROFILE, *options, sys.executable, script(APP), env=faults(1, "Launch"), input="once")
    assert Path("runs").read_text() == "once" and "starting nsys again" in done.stderr
    assert_nothing_stays(nsys)


def test_the_report_of_a_failed_try_makes_way(nsys):
    first = f'touch tried out.nsys-rep "${agent.MARK}.agent"'
    wrapper = executable("bin/nsys", f'[ "$1" = profile -a ! -e tried ] && {first} && exit; exec {nsys} "$@"')
    cli(*PROFILE, sys.executable, script(APP), env={"NVTXBRIDGE_NSYS": wrapper})
    assert counts(load("out.nsys-rep")) == {"work": 1}


def test_a_refusal_by_nsys_is_no_reason_to_start_it_again(nsys):
    done = cli(*PROFILE, "--no-such-option=1", "true", status=1)
    assert "no-such-option" in done.stderr and "starting nsys again" not in done.stderr


def test_the_helper_runs_the_program_only_with_the_ticket():
    Path("ticket").touch()
    command = [environment.helper(), "--ticket", "ticket", "sh", "-c", f"echo ran ${agent.MARK}"]
    assert run(*command, env={agent.MARK: "ticket"}).stdout == "ran\n"
    late = run(*command, status=126)
    assert not late.stdout and not late.stderr


def test_the_third_failure_is_the_last(faults, nsys):
    done = cli(*PROFILE, sys.executable, script(APP), env=faults(4), status=1)
    assert "before it started the program" in done.stderr.splitlines()[-1]
    assert len(list(Path().glob("fault.*"))) == 1 and not Path("runs").exists()
    assert_nothing_stays(nsys)


@pytest.mark.parametrize("options", [[], ["-n", "false"]], ids=["variables", "no variables"])
def test_a_program_that_has_started_is_not_started_again(faults, nsys, options):
    env = faults(1, "program")
    program = "echo once >> runs; until [ -e stop ]; do sleep 0.1; done"
    # To a file, since the program outlives the launcher and would hold a pipe open.
    run("sh", "-c", '"$@" > log 2>&1', "sh", "nvtxbridge", *PROFILE, *options, "sh", "-c", program, env=env, status=1)
    try:
        (remedy,) = re.findall("may still be running.*`nsys (.*)`", Path("log").read_text())
        run(nsys, *remedy.split())
    finally:
        Path("stop").touch()
    assert Path("runs").read_text() == "once\n"


def test_the_doctor_does_not_take_it_for_a_broken_nsys(faults, nsys):
    wrapper = executable("bin/nsys", f'LOSE_AT=Start LD_PRELOAD={faults(1)["LD_PRELOAD"]} exec {nsys} "$@"')
    done = cli("doctor", env={"NVTXBRIDGE_NSYS": wrapper}, status=None)
    assert done.stderr.count("starting nsys again") == 1 and "no report" not in done.stdout


def test_nor_do_the_tests_that_run_nsys_without_a_launcher(faults, nsys):
    plain_nsys(nsys, "profile", *PROFILE[1:], sys.executable, script(APP), env=faults(1, "Start"), input="once")
    assert Path("runs").read_text() == "once"
    assert_nothing_stays(nsys)


@pytest.mark.parametrize(
    ("listed", "is_marked"),
    [("10{} 00:01 Shutdown 1 a", True), ("10{} 00:01 Idle 0 ab", True), ("10{}0 00:01 Idle 0 a", True),
     ("10{} 00:01 Idle 0 a", False)],
    ids=["ending", "another name", "another agent", "another launcher"],
)  # fmt: skip
def test_a_session_that_is_ending_or_is_another_is_not_lost(listed, is_marked):
    nsys = executable("nsys", '[ "$1" = sessions ] && cat listing || touch ended')
    command = ["sh", "-c", "echo; read line", "--start-agent", "--session-name", "a"]
    with contextlib.ExitStack() as stack:

        def attempt(ticket):
            env = {agent.MARK: f"{ticket}{'' if is_marked else '2'}"}
            process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process).stdout.readline()
            Path("listing").write_text(listed.format(process.pid))
            ticket.unlink()
            return process, True

        process, lost = agent.with_restarts(nsys, attempt)
        assert not lost and process.poll() is None and not Path("ended").exists()
