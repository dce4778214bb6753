"""The look at the stack that names the host code in a long gap. The program must not notice it."""

import sys

import pytest

from nvtxbridge.report import load
from support import QUICK, as_json, cli, marked_lines, script

LOOP = """
    import gc, time, nvtxbridge

    def score():
        end = time.perf_counter() + 0.06
        while time.perf_counter() < end: pass  # site: score

    def nap():
        time.sleep(0.06)  # site: nap

    def parse():
        sum(range(6_000_000))  # site: parse

    kept = [[] for _ in range(COUNT)]
    for _ in range(12):
        with nvtxbridge.region("step"):
            pass
        CALL()
"""


def longest_part(path):
    return max(as_json(path)["steps"]["parts"], key=lambda part: part["ns"])


@pytest.mark.parametrize("function", ["score", "nap", "parse"], ids=["in Python", "without the GIL", "in C"])
def test_the_function_and_its_line_are_named(function):
    program = script(LOOP.replace("CALL", function).replace("COUNT", "0"))
    cli("record", "-o", "out", sys.executable, program)
    part = longest_part("out")
    assert (part["part"], part["name"], part["file"]) == ("host", function, str(program))
    assert part["line"] == marked_lines(program)[function]
    assert [row.name for row in load("out").rows] == ["step"] and load("out").unmarked_ns is not None


def test_under_nsys(nsys):
    cli("nsys", *QUICK, "-o", "out", sys.executable, script(LOOP.replace("CALL", "nap").replace("COUNT", "0")))
    assert longest_part("out.nsys-rep")["name"] == "nap" and [row.name for row in load("out.nsys-rep")] == ["step"]


def test_garbage_collection_is_named():
    cli("record", "-o", "out", sys.executable, script(LOOP.replace("CALL", "gc.collect").replace("COUNT", "3_000_000")))
    assert longest_part("out")["name"] == "garbage collection"


def test_the_totals_name_the_function_past_the_timelines_limit():
    program = LOOP.replace("CALL", "nap").replace("COUNT", "0").replace("            pass", "            work()")
    work = "    def work():\n        for _ in range(500): nvtxbridge.mark('tick')\n    kept ="
    cli("record", "--limit", "16K", "-o", "out", sys.executable, script(program.replace("    kept =", work)))
    assert load("out").steady.steps.is_estimated and longest_part("out")["name"] == "nap"


UNNOTICED = """
    import os, signal, sys, threading, time, warnings, nvtxbridge
    warnings.simplefilter("error")  # Python 3.12 warns of a fork in a process with threads

    def threads():
        return [open(f"/proc/self/task/{task}/comm").read().strip() for task in os.listdir("/proc/self/task")]

    def step():
        with nvtxbridge.region("step"):
            time.sleep(0.02)

    during_forks = []
    os.register_at_fork(after_in_parent=lambda: during_forks.append(len(threads())))
    for _ in range(10):
        step()
        assert ("nvtxbridge" in threads()) == (sys.argv[1] == "on")
        assert threading.active_count() == len(sys._current_frames()) == 1
        if not os.fork():
            step()
            os._exit(len(threads()))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
    assert during_forks == [1] * 10

    step()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    os.kill(os.getpid(), signal.SIGUSR1)  # it would end the process if another thread took it
    time.sleep(0.05)
    assert signal.sigpending() == {signal.SIGUSR1} and signal.getitimer(signal.ITIMER_PROF) == (0, 0)
    print("done")
"""


@pytest.mark.parametrize("state", ["on", "off"])
def test_forks_threads_and_signals_are_as_without_it(state):
    events = ["--events", "region"] * (state == "off")
    assert cli("record", *events, "-o", "out", sys.executable, script(UNNOTICED), state).stdout == "done\n"


@pytest.mark.parametrize("ending", ["sys.exit(3)", "os._exit(3)", "ctypes.CDLL(None).exit(3)"])
def test_the_program_may_end_in_any_way_while_it_is_sampled(ending):
    program = f"import ctypes, os, sys, nvtxbridge\nwith nvtxbridge.region('a'): sum(range(5_000_000)); {ending}"
    cli("record", "--repeat", 1, "-o", "out", sys.executable, script(program), status=3, timeout=60)
