"""The look at the stack that names the host code in a long gap. The program must not notice it."""

import ast
import collections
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


SEVERAL = """
    import time, nvtxbridge

    def short():
        end = time.perf_counter() + 0.004
        while time.perf_counter() < end: pass

    def nap():
        time.sleep(0.008)

    def parse():
        sum(range(600_000))

    spent = dict.fromkeys([short, nap, parse], 0)
    for _ in range(200):
        with nvtxbridge.region("step"):
            for _ in range(20): nvtxbridge.mark("tick")
        for function in spent:
            began = time.perf_counter()
            function()
            spent[function] += time.perf_counter() - began
    print({function.__name__: seconds / sum(spent.values()) for function, seconds in spent.items()})
"""


def shares_of_host_code(path):
    steps, found = as_json(path)["steps"], collections.Counter()
    for part in steps["parts"]:
        found[part["name"]] += (part["part"] == "host") * part["ns"] / steps["mean_ns"]
    return found


@pytest.mark.parametrize("limit", ["16M", "16K"], ids=["timeline", "totals"])
def test_each_function_in_a_gap_gets_its_share(limit):
    true = ast.literal_eval(cli("record", "--limit", limit, "-o", "out", sys.executable, script(SEVERAL)).stdout)
    found = shares_of_host_code("out")
    assert all(found[name] > 0 and found[name] == pytest.approx(true[name], abs=0.2) for name in true)


def test_the_totals_give_a_function_no_more_than_its_samples_support():
    program = """
        import time, nvtxbridge

        def rare():
            time.sleep(0.06)

        for step in range(6000):
            with nvtxbridge.region("step"):
                end = time.perf_counter() + 0.0001
                while time.perf_counter() < end: pass
            if step % 5000 == 500:
                rare()
    """
    cli("record", "--limit", "16K", "-o", "out", sys.executable, script(program))
    assert shares_of_host_code("out")["rare"] < 0.5


def test_a_long_call_that_holds_the_gil_counts_in_full():
    program = LOOP.replace("CALL", "parse").replace("COUNT", "0").replace("6_000_000", "15_000_000")
    program = program.replace("            pass", "            for _ in range(500): nvtxbridge.mark('tick')")
    cli("record", "--limit", "16K", "-o", "out", sys.executable, script(program))
    assert shares_of_host_code("out")["parse"] > 0.6


HOOKS = """
    import os, pathlib, threading, time, warnings

    def samplers():
        return sum(task.read_text().strip() == "nvtxbridge" for task in pathlib.Path("/proc/self/task").glob("*/comm"))

    def step():
        with nvtxbridge.region("step"):
            time.sleep(0.02)

    def fork():
        if not os.fork():
            os._exit(0)
        os.wait()

    def has_restarted():
        step()
        return any(samplers() == 1 or time.sleep(0.01) for _ in range(1000))

    seen = []
    os.register_at_fork(before=lambda: (step(), seen.append(len(os.listdir("/proc/self/task")))))
    import nvtxbridge
    os.register_at_fork(after_in_parent=step)
    for _ in range(3):
        assert has_restarted()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fork()
        assert not caught, caught[0]
    assert seen == [1] * 3

    warnings.simplefilter("ignore")
    forkers = [threading.Thread(target=lambda: [fork() for _ in range(5)]) for _ in range(3)]
    for thread in forkers: thread.start()
    while any(thread.is_alive() for thread in forkers): step()
    time.sleep(0.1)
    assert has_restarted()
    print("done")
"""


def test_a_range_in_a_fork_hook_does_not_bring_the_thread_back():
    assert cli("record", "-o", "out", sys.executable, script(HOOKS), timeout=120).stdout == "done\n"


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


def test_it_lets_no_thread_run_that_the_switch_interval_holds_back():
    program = """
        import sys, threading, time, nvtxbridge
        sys.setswitchinterval(100)
        go, ran = threading.Event(), []
        threading.Thread(target=lambda: (go.wait(), ran.append(True))).start()
        with nvtxbridge.region("first"):
            go.set()
        before, end = list(ran), time.perf_counter() + 0.5
        while time.perf_counter() < end: pass
        print(ran == before)
    """
    assert cli("record", sys.executable, script(program)).stdout == "True\n"


@pytest.mark.parametrize("limit", ["16M", "16K"], ids=["timeline", "totals"])
def test_the_main_threads_line_is_not_blamed_for_a_loop_on_another_thread(limit):
    program = """
        import threading, time, nvtxbridge

        def loop():
            for _ in range(12):
                with nvtxbridge.region("step"):
                    for _ in range(500): nvtxbridge.mark("tick")
                time.sleep(0.06)

        def serve():
            with nvtxbridge.region("set-up"):
                thread = threading.Thread(target=loop)
            thread.start(), thread.join()

        serve()
    """
    cli("record", "--limit", limit, "-o", "out", sys.executable, script(program))
    assert load("out").steady.steps.is_estimated == (limit == "16K")
    assert shares_of_host_code("out")["serve"] == 0 and longest_part("out")["part"] == "host"


@pytest.mark.parametrize("limit", ["16M", "16K"], ids=["timeline", "totals"])
def test_the_main_threads_line_is_named_while_another_thread_has_ranges_too(limit):
    program = """
        import threading, time, nvtxbridge

        def nap():
            time.sleep(0.06)

        def load():
            with nvtxbridge.region("load"):
                pass

        for _ in range(12):
            with nvtxbridge.region("step"):
                for _ in range(500): nvtxbridge.mark("tick")
                threading.Thread(target=load).start()
            nap()
    """
    cli("record", "--limit", limit, "-o", "out", sys.executable, script(program))
    assert longest_part("out")["name"] == "nap"
