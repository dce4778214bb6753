"""Signals reach the program as if no launcher stood between."""

import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, cli, counts, run, script

WAITS = """
    import signal, sys, time, nvtxbridge
    nvtxbridge.mark("started")
    seen = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: seen.append(number))
    open("ready", "w").close()
    while not seen:
        time.sleep(0.01)
    time.sleep(0.3)
    open("seen", "w").write(str(seen))
    sys.exit(5)
"""


def wait_until_ready():
    deadline = time.monotonic() + 120
    while not Path("ready").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_ctrl_c_on_a_terminal_arrives_once(launcher):
    app = script(WAITS)
    master, terminal = pty.openpty()
    child = subprocess.Popen(
        ["setsid", "--ctty", *launcher, sys.executable, app], stdin=terminal, stdout=subprocess.DEVNULL
    )
    wait_until_ready()
    os.write(master, b"\x03")
    status = child.wait()
    os.close(master), os.close(terminal)
    assert counts(load("nvtxbridge-out")) == {"started": 1}
    if "record" in launcher:
        assert (status, Path("seen").read_text()) == (5, "[2]")
    else:  # nsys takes Ctrl-C as the order to stop, and ends the program itself
        assert status != 0


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the launcher", "to its group"])
def test_a_signal_reaches_the_program_once(send):
    child = subprocess.Popen([*CLI, "record", sys.executable, script(WAITS)], start_new_session=True)
    wait_until_ready()
    send(child.pid, signal.SIGTERM)
    assert (child.wait(), Path("seen").read_text()) == (5, "[15]")


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the launcher", "to its group"])
@pytest.mark.parametrize("options", [["--on-demand"], ["--steps", "5:6"]], ids=["on demand", "steps"])
def test_a_job_outside_its_window_has_time_to_handle_sigterm(nsys, send, options):
    child = subprocess.Popen([*CLI, "nsys", *options, sys.executable, script(WAITS)], start_new_session=True)
    wait_until_ready()
    time.sleep(0.5)  # until the launcher has found the program
    send(child.pid, signal.SIGTERM)
    status = child.wait()
    assert Path("seen").read_text() == "[15]" and status in ((5,) if send is os.kill else (5, -signal.SIGTERM))


def test_a_part_of_the_profiler_that_gets_its_name_late_is_not_taken_for_the_program():
    """Between fork and exec, nsys-launcher has the name of the thread that started it."""
    late = f"sleep 0.5; printf nsys-launcher >/proc/$$/comm; timeout 20 {sys.executable} {script(WAITS)}; exit $?"
    profiler = ["sh", "-c", 'sh -c "$0"; exit $?', late]
    relay = (
        "import sys; from nvtxbridge.cli import child; sys.exit(child.run(sys.argv[1:], {}, between='idle profiler'))"
    )
    child = subprocess.Popen([sys.executable, "-c", relay, *profiler], start_new_session=True)
    wait_until_ready()
    child.terminate()
    assert child.wait() == 5 and Path("seen").read_text().startswith("[15")


CATCHES = """
    import os, signal, sys, nvtxbridge
    numbers = set(map(int, sys.argv[1:]))
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    nvtxbridge.mark("started")
    open("ready", "w").close()
    while numbers:
        numbers.remove(signal.sigwait(numbers))
"""


def test_any_signal_reaches_the_program_and_spares_the_launcher(launcher):
    names = "XCPU VTALRM PROF IO PWR ABRT URG RTMIN RTMAX USR1 HUP".split()
    numbers = [int(getattr(signal, f"SIG{name}")) for name in names]
    # Blocked from the start, since nsys has threads in the program that could get them.
    blocking = ["env", f"--block-signal={','.join(map(str, numbers))}"]
    child = subprocess.Popen([*launcher, *blocking, sys.executable, script(CATCHES), *map(str, numbers)])
    wait_until_ready()
    for number in numbers:
        child.send_signal(number)
    assert child.wait() == 0 and counts(load("nvtxbridge-out")) == {"started": 1}


def test_the_program_does_not_outlive_a_killed_launcher(launcher):
    app = script("import os, time\nprint(os.getpid(), flush=True)\nopen('ready', 'w').close()\ntime.sleep(900)")
    with subprocess.Popen([*launcher, sys.executable, app], stdout=subprocess.PIPE) as child:
        wait_until_ready()
        child.kill()
        assert child.stdout.read()  # returns once nothing holds the pipe open


def test_a_job_that_is_suspended_and_resumed():
    child = subprocess.Popen([*CLI, "record", sys.executable, script(WAITS)], start_new_session=True)
    wait_until_ready()
    for number, pause in [(signal.SIGSTOP, 0.6), (signal.SIGCONT, 0.2)] * 2:
        os.killpg(child.pid, number)
        time.sleep(pause)
    child.terminate()
    assert (child.wait(), Path("seen").read_text()) == (5, "[15]")


def test_a_killed_program_still_gets_its_table_and_the_launcher_dies_alike():
    app = script("import os, nvtxbridge\nnvtxbridge.mark('last words')\nos.kill(os.getpid(), 9)")
    assert "last words" in cli("record", sys.executable, app, status=-signal.SIGKILL).stderr


def test_the_program_inherits_files_and_default_signals():
    reading, writing = os.pipe()
    # The standard signals only: posix_spawn treats libc's two internal ones apart.
    show = f"grep 'SigIgn\\|SigBlk' /proc/self/status | cut -c1-6,18-; echo passed > /dev/fd/{writing}"
    assert (
        cli("record", "sh", "-c", show, pass_fds=[writing]).stdout == run("sh", "-c", show, pass_fds=[writing]).stdout
    )
    assert os.read(reading, 100) == b"passed\n" * 2
    os.close(reading), os.close(writing)
