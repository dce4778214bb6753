"""`nvtxbridge capture` on jobs that run under the real nsys."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nvtxbridge.cli import mailbox
from nvtxbridge.report import load
from support import CLI, QUICK, assert_one_line, cli, need_module, need_program, row, run, script, tree

JOB = """
    import hashlib, os, sys, time, nvtxbridge

    def digest_after(steps, digest=b""):
        for _ in range(steps):
            digest = hashlib.sha256(digest).digest()
        return digest

    go_on = lambda: not os.path.exists("stop")
    if "mpi" in sys.argv:
        from mpi4py import MPI
        go_on = lambda: MPI.COMM_WORLD.allreduce(os.path.exists("stop")) == 0
    digest, steps = b"", 0
    with nvtxbridge.region("job"):
        while go_on():
            with nvtxbridge.region("step"):
                with nvtxbridge.region("hash"):
                    digest, steps = digest_after(1, digest), steps + 1
                time.sleep(0.005)
            if steps == 5:
                open("pid.new", "w").write(str(os.getpid()))
                os.system("mv pid.new pid 2> /dev/null")
    print("right" if digest == digest_after(steps) else "wrong")
    sys.exit(0 if "mpi" in sys.argv else 7)
"""


def wait_until(test):
    deadline = time.monotonic() + 120
    while not (found := test()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Job:
    def __init__(self, command):
        with open("job.log", "w") as log:
            self.launcher = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_until(lambda: Path("pid").exists() or self.launcher.poll() is not None)
        assert Path("pid").exists(), Path("job.log").read_text()

    def resident_kb(self, pid=None):
        status = Path(f"/proc/{pid or Path('pid').read_text()}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1])

    def finish(self, status=7):
        Path("stop").touch()
        assert self.launcher.wait(120) == status
        assert "right" in (log := Path("job.log").read_text()) and "wrong" not in log and "Traceback" not in log


@pytest.fixture
def start(nsys):
    jobs = []

    def start(*options, before=(), arguments=()):
        command = [*before, *CLI, "nsys", *QUICK, "--on-demand", *options, sys.executable, script(JOB), *arguments]
        jobs.append(Job(command))
        return jobs[-1]

    yield start
    Path("stop").touch()
    for job in jobs:
        job.launcher.wait(120)


@contextlib.contextmanager
def long_capture(nsys, session):
    """Yields once nsys collects. Until then, its state is DelayedCollection."""
    command = [*CLI, "capture", "--steps", "1000000"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    ) as capture:
        try:
            wait_until(lambda: re.search(rf"\sCollection +\d+ +{session}", run(nsys, "sessions", "list").stdout))
            yield capture
        finally:
            capture.kill()


def assert_captures(steps=3, folder="nvtxbridge-out"):
    done = cli("capture", folder, "--steps", steps)
    report = load(*shlex.split(done.stderr.rpartition("nvtxbridge report ")[2]))
    assert tree(report) == {"job": 1, "job > step": steps, "job > step > hash": steps} and not report.losses
    assert f"steps {report.steady.steps.first} to {report.steady.steps.last} of step" in " ".join(done.stdout.split())
    return report


def test_twenty_windows_change_neither_a_jobs_memory_nor_its_result(start):
    job, firsts, memory = start("--marker", "step"), [], []
    for _ in range(20):
        firsts.append(assert_captures().steady.steps.first)
        memory.append((job.resident_kb(), job.resident_kb(job.launcher.pid)))
    assert firsts == sorted(set(firsts)) and load("nvtxbridge-out").steady.steps.first == firsts[-1]
    assert all(last - first < 1024 for first, last in zip(memory[1], memory[-1], strict=True)), memory
    job.finish()


def test_a_job_without_a_marker_has_its_loop_found(start):
    job = start()
    report = assert_captures(4)
    assert report.steady.steps.first > 5 and len(list(Path("nvtxbridge-out").glob("**/*.nsys-rep"))) == 1
    job.finish()


def test_seconds_need_no_marker_and_count_only_whole_steps(start):
    job = start("-o", "named")
    assert "The window has" in cli("capture", ".", "--seconds", 1).stdout
    cli("capture", ".", "--seconds", 0.5)
    report = load("named.1.nsys-rep")
    assert report.steady.steps.marker == "step" and not report.losses and Path("named.2.nsys-rep").exists()
    assert row(report.steady, "hash").count == report.steady.steps.counted and "job > step" in tree(report)
    job.finish()


def test_the_marker_can_be_changed(start):
    job = start("--marker", "typo")
    done = cli("capture", "--steps", 2, "--marker", "hash")
    assert "of hash" in done.stdout and "typo" not in done.stdout and row(load("nvtxbridge-out"), "hash").count == 2
    job.finish()


def test_all_ranks_capture_the_same_steps(start, mpirun):
    need_module("mpi4py")
    job = start("--marker", "step", before=[*mpirun, "--mca", "mpi_yield_when_idle", 1, "-n", 2], arguments=["mpi"])
    cli("capture", "--steps", 5)
    found = [load(file).steady.steps for file in Path("nvtxbridge-out").glob("*/*.nsys-rep")]
    assert len(found) == 2 and len({(steps.first, steps.last) for steps in found}) == 1
    assert load("nvtxbridge-out").steady.steps.counted == 10
    job.finish(0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_capture_leaves_the_job_ready_for_the_next(start, nsys, number):
    job = start("--marker", "step", "--session-new", session := f"test-{os.urandom(8).hex()}")
    with long_capture(nsys, session) as capture:
        assert_one_line(cli("capture", "--steps", 1, status=2), "another capture of this job is under way")
        capture.send_signal(number)
        assert ("cancelled, and the job goes on" in capture.communicate(timeout=120)[1]) == (number != signal.SIGKILL)
    assert_captures()
    assert len(list(Path("nvtxbridge-out").glob("*.nsys-rep"))) == 1
    job.finish()


def test_a_job_that_ends_in_the_window_gives_its_last_steps(start, nsys):
    job = start("--marker", "step", "--session-new", session := f"test-{os.urandom(8).hex()}")
    with long_capture(nsys, session) as capture:
        time.sleep(2)
        job.finish()
        screen, messages = capture.communicate(timeout=120)
    assert "the job has ended during the capture" in messages and "A step takes" in screen
    assert_one_line(cli("capture", "--steps", 1, status=2), "has ended")


def test_a_job_that_was_killed_is_told_apart_from_a_slow_one():
    (folder := Path("nvtxbridge-out")).mkdir()
    assert_one_line(cli("capture", "--steps", 1, status=2), "no job writes to nvtxbridge-out")
    mailbox.Mailbox(folder / "gone.capture").join(0)
    assert_one_line(cli("capture", "--seconds", 1, status=2), "was killed or is suspended")


def test_damaged_and_repeated_requests_leave_the_job_ready(start):
    job = start("--marker", "step")
    box = mailbox.Mailbox(next(Path("nvtxbridge-out").glob("*.capture")))
    (answer,) = box.answers()

    def ask(number, **request):
        def result():
            mailbox.write(box.request, {"id": number, **request})
            found = mailbox.read(answer) or {}
            return found.get("id") == number and found.get("result")

        return wait_until(result)

    assert "error" in ask(1) and "error" in ask(2, action="steps", first=-1, count="x")
    reports = {ask(number, action="seconds", seconds=0.1, run="same")["report"] for number in (3, 4)}
    assert len(reports) == 2 and all(map(os.path.exists, reports))
    job.finish()


def test_a_long_message_does_not_spoil_the_next():
    mailbox.write(file := Path("request"), {"marker": "Functor<int>" * 1000})
    mailbox.write(file, {"marker": "step"})
    assert mailbox.read(file)["marker"] == "step"


def test_only_the_owner_can_capture(start):
    job = start("--marker", "step")
    (box,) = Path("nvtxbridge-out").glob("*.capture")
    assert box.stat().st_mode & 0o077 == 0
    if os.geteuid():
        pytest.skip("giving a file to another user needs root")
    mailbox.write(forged := Path("forged"), {"id": "forged", "action": "seconds", "seconds": 0.1, "run": "forged"})
    os.chown(forged, 12345, 12345)
    forged.replace(box / "request")
    time.sleep(2)
    os.chown(box, 12345, 12345)
    assert_one_line(cli("capture", "--steps", 1, status=2), "only a job's owner can capture it")
    job.finish()
    assert "Collecting data" not in Path("job.log").read_text()


def test_a_full_disk_costs_one_capture_and_not_the_job(start):
    unshare = [need_program("unshare"), "--mount"]
    if run(*unshare, "true", status=None).returncode:
        pytest.skip("mounting a file system needs root")
    Path("disk").mkdir()
    mounted = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=2m none disk && exec "$@"', "sh"]
    job = start("--marker", "step", "-o", "disk/", before=mounted)
    inside = ["nsenter", f"--mount=/proc/{job.launcher.pid}/ns/mnt", f"--wdns={Path.cwd()}"]
    run(*inside, "sh", "-c", "cat /dev/zero > disk/rest", status=None)
    assert_one_line(run(*inside, *CLI, "capture", "disk", "--steps", 3, status=2), "No space left on device")
    run(*inside, "rm", "disk/rest")
    assert "A step takes" in run(*inside, *CLI, "capture", "disk", "--steps", 3).stdout
    job.finish()
