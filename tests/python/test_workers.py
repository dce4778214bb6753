"""Worker processes: their ranges reach the report, or the report says that they did not."""

import os
import sys

import pytest

from nvtxbridge.report import load
from support import cli, counts, need_module, plain_nsys, python, script
from support.driver import stand_in_driver

QUICK = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none"]
POOLS = """
    import multiprocessing, sys, nvtxbridge

    def work(name):
        with nvtxbridge.region(name):
            pass

    if __name__ == "__main__":
        for method in sys.argv[1:]:
            with multiprocessing.get_context(method.removesuffix("-idle")).Pool(2) as pool:
                if method.endswith("-idle"):
                    pool.map(abs, range(8))
                else:
                    work(method)
                    pool.map(work, [method] * 8, 1)
"""


def test_a_clean_pool_is_not_called_killed():
    cli("record", "-o", "out", sys.executable, script(POOLS), "fork", "spawn", "forkserver")
    assert counts(load("out")) == {"fork": 9, "spawn": 9, "forkserver": 9} and not load("out").notes


def test_a_worker_that_dies_inside_a_range_is_still_called_killed():
    program = """
        import multiprocessing, os, nvtxbridge
        def work():
            with nvtxbridge.region("open"):
                os.kill(os.getpid(), 9)
        nvtxbridge.install(output="out")
        for target in (work, lambda: nvtxbridge.mark("whole")):
            worker = multiprocessing.get_context("fork").Process(target=target)
            worker.start()
            worker.join()
    """
    python(program)
    assert ["killed" in note for note in load("out").notes] == [True]


def test_nsys_gets_the_ranges_of_spawned_workers_and_idle_forks_cause_no_note(nsys):
    cli("nsys", *QUICK, "-o", "out", sys.executable, script(POOLS), "fork-idle", "forkserver-idle", "spawn")
    report = load("out.nsys-rep")
    assert counts(report) == {"spawn": 9} and not report.notes and not os.path.exists("out.forks")


@pytest.mark.parametrize("traced", ["false", "true"])
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_under_nsys_forked_workers_are_recorded_beside_the_report(nsys, method, traced):
    app = script(POOLS.replace("            pass", "            __import__('time').sleep(0.1)"))
    cli("nsys", *QUICK, f"--trace-fork-before-exec={traced}", "-o", "out", sys.executable, app, method)
    report = load("out.nsys-rep")
    assert counts(report) == {method: 9} and not report.losses and not any("killed" in note for note in report.notes)
    os.rename("out.forks", "elsewhere")
    assert any("out.forks" in loss for loss in load("out.nsys-rep").losses)


FORKS = """
    import os, sys, nvtxbridge

    def fork(ending):
        if os.fork() == 0:
            nvtxbridge.mark("forked")
            os.environ.pop("STAND_IN_UNINITIALIZED", None)  # it starts CUDA
            ending(0)
        os.wait()

    nvtxbridge.mark("parent")
    fork({"_exit": lambda status: os._exit(status), "exit": sys.exit}[sys.argv[1]])
"""


@pytest.mark.parametrize("ending", ["_exit", "exit"])
def test_a_clean_fork_is_not_called_killed(nsys, ending):
    for verb, output in (("record", "out"), ("nsys", "out.nsys-rep")):
        cli(verb, *QUICK * (verb == "nsys"), "-o", output, sys.executable, script(FORKS), ending)
        report = load(output)
        assert counts(report) == {"parent": 1, "forked": 1} and not any("killed" in note for note in report.notes)


@pytest.mark.parametrize("parent", ["without CUDA", "with CUDA"])
def test_gpu_work_that_nsys_was_told_not_to_trace_is_a_loss(nsys, parent):
    app = script(f"    import ctypes; ctypes.CDLL('{stand_in_driver()['LD_PRELOAD']}'){FORKS}")
    env = {"STAND_IN_UNINITIALIZED": 1} if parent == "without CUDA" else {}
    cli("nsys", *QUICK, "--trace-fork-before-exec=false", "-o", "out", sys.executable, app, "_exit", env=env)
    # The child of a process with CUDA cannot have used it.
    assert ["GPU work" in loss for loss in load("out.nsys-rep").losses] == [True] * (parent == "without CUDA")


def test_without_the_launcher_the_report_of_nsys_has_the_note(nsys, tmp_path):
    program = """
        import os, nvtxbridge
        nvtxbridge.install()
        if os.fork() == 0:
            nvtxbridge.mark("forked")
            os._exit(0)
        os.wait()
    """
    (tmp_path / "temporary").mkdir()
    plain_nsys(nsys, "profile", *QUICK, "-o", "out", "env", "TMPDIR=temporary", sys.executable, script(program))
    assert ["nvtxbridge record" in loss for loss in load("out.nsys-rep").losses] == [True]
    assert not list(tmp_path.glob("temporary/nvtxbridge*"))


def test_a_block_notes_the_workers_that_ran_during_it():
    need_module("joblib")
    program = """
        import concurrent.futures, joblib, multiprocessing, os, subprocess, time, nvtxbridge

        def parallel(**options):
            joblib.Parallel(2, **options)(joblib.delayed(abs)(number) for number in range(8))

        def executor():
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(int).result()

        def is_noted(work):
            with nvtxbridge.profile() as run:
                work()
            return ["nvtxbridge record" in loss for loss in run.report.losses] == [True]

        if __name__ == "__main__":
            assert not is_noted(lambda: subprocess.run("true")) and not is_noted(lambda: parallel(prefer="threads"))
            assert is_noted(lambda: os.wait() if os.fork() else os._exit(0)) and is_noted(executor)
            assert is_noted(parallel) and is_noted(parallel), "joblib keeps its workers for the second call"
            while is_noted(lambda: time.sleep(0.2)):  # until they rest; the test's timeout ends a false alarm
                pass
    """
    python(program, timeout=120)


def test_a_fork_that_executes_another_program_keeps_both_parts(nsys):
    program = """
        import os, sys, nvtxbridge
        if sys.argv[1:]:
            nvtxbridge.mark("executed")
        elif os.fork() == 0:
            nvtxbridge.mark("forked")
            os.execv(sys.executable, [sys.executable, __file__, "again"])
        else:
            os.wait()
    """
    cli("nsys", *QUICK, "-o", "out", sys.executable, script(program))
    assert counts(load("out.nsys-rep")) == {"forked": 1, "executed": 1}


def test_a_forked_pool_is_terminated_at_once(nsys):
    program = """
        import multiprocessing, threading, time

        def linger():
            threading.Thread(target=lambda: (time.sleep(8), open("lingered", "w"))).start()

        with multiprocessing.get_context("fork").Pool(1, linger) as pool:
            pool.apply(int)
    """
    cli("nsys", *QUICK, "-o", "out", sys.executable, script(program))
    assert not os.path.exists("lingered")
