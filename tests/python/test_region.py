import asyncio
import contextlib
import inspect
import os
import pickle
import signal
import threading
import time
import types
from pathlib import Path

import pytest

import nvtxbridge
from nvtxbridge import region
from support import complaints, counts, executable, python, tree
from support.native import Nvtx, probe_environment


@region("decorated")
def recurse(depth: int = 2) -> int:
    """Recurses."""
    return depth and recurse(depth - 1) + 1


class Solver:
    @region
    def step(self):
        return self

    @region()
    @classmethod
    def make(cls):
        return cls()


def test_blocks_decorators_and_marks():
    with nvtxbridge.profile() as run:
        with pytest.raises(KeyError), region(name="outer", color=0xFF8800):
            assert recurse(1) == 1
            nvtxbridge.mark("converged")
            raise KeyError
        assert isinstance(Solver.make().step(), Solver)
    inside = {"outer > decorated": 1, "outer > decorated > decorated": 1, "outer > converged": 1}
    assert tree(run.report) == {"outer": 1, **inside, "Solver.make": 1, "Solver.step": 1}
    assert pickle.loads(pickle.dumps(recurse)) is recurse and recurse.__doc__ == "Recurses."
    assert str(inspect.signature(recurse)) == "(depth: int = 2) -> int"


def test_a_region_states_its_work():
    product = pickle.loads(pickle.dumps(region("product", flops=2e6, bytes=4096, precision="bf16")))

    @region(bytes=100)
    def copy():
        pass

    async def task():
        with region("task", flops=7):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task(), task())

    with nvtxbridge.profile() as block, region("outer"):
        for _ in range(3):
            with product:
                copy()  # what a region states includes what is inside it
        copy()
        asyncio.run(both())
    found = {row.name.rpartition(".")[2]: (row.flops, row.moved_bytes) for row in block.report.rows}
    assert found["product"] == (6_000_000, 3 * 4096) and found["copy"] == (None, 400) and found["task"] == (14, None)
    assert found["outer"][1] == 3 * 4096 + 100


def test_one_object_on_threads_that_leave_in_another_order():
    shared, entered, left = region("shared"), threading.Event(), threading.Event()

    def work():
        with shared:
            entered.set()
            left.wait()
            nvtxbridge.mark("still inside")

    with nvtxbridge.profile() as run:
        thread = threading.Thread(target=work)
        with shared, shared:
            thread.start()
            entered.wait()
        nvtxbridge.mark("outside")
        left.set()
        thread.join()
    assert tree(run.report) == {"shared": 2, "shared > shared": 1, "shared > still inside": 1, "outside": 1}


def test_interleaved_tasks_never_close_each_others_regions():
    shared, around = region("shared"), {}

    @region("task")
    async def task(name, delay):
        started = time.monotonic_ns()
        with contextlib.ExitStack() as stack, shared:
            stack.enter_context(region(name))
            await asyncio.sleep(delay)
        around[name] = time.monotonic_ns() - started
        return name

    async def main():
        return await asyncio.gather(task("quick", 0.01), task("slow", 0.1))

    with nvtxbridge.profile() as run:
        assert asyncio.run(main()) == ["quick", "slow"] and inspect.iscoroutinefunction(task)
    times = {row.name: row for row in run.report.rows}
    assert counts(run.report, "region") == {"task": 2, "shared": 2, "quick": 1, "slow": 1}
    assert times["slow"].total_ns > 0.099e9 and times["shared"].max_ns > 0.099e9
    assert times["quick"].total_ns < 1.01 * around["quick"]


def test_generators_count_once_and_keep_their_protocol():
    @region("generator")
    def echo():
        try:
            yield (yield 1)
        except KeyError:
            return "caught"

    @region("async generator")
    async def stream():
        try:
            yield (yield 1)
        except KeyError:
            yield "caught"

    async def consume():
        items = stream()
        found = [await anext(items), await items.asend(2), await items.athrow(KeyError())]
        await items.aclose()
        return found

    with nvtxbridge.profile() as run:
        items = echo()
        assert [next(items), items.send(2)] == [1, 2]
        with region("between"), pytest.raises(StopIteration, match="caught"):
            items.throw(KeyError())
        assert asyncio.run(consume()) == [1, 2, "caught"]
    assert tree(run.report) == {"generator": 1, "between": 1, "async generator": 1}


def test_an_async_generator_that_is_left_open_is_closed_once(caplog):
    kept, closed = [], []

    @region
    async def rows():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            closed.append(True)

    async def main():
        kept.append(rows())
        await anext(kept[0])

    asyncio.run(main())
    assert closed == [True] and not caplog.records


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: region(5), "must be a str"),
        (lambda: region().__enter__(), "needs a name"),
        (lambda: region("r", color="no colour"), "unknown color"),
        (lambda: region("r", colour="red"), "colour"),
        (lambda: region("r", flops="many"), "must be numbers, not str"),
        (lambda: region("r", bytes=-1), "bytes must be a number from 0 up"),
        (lambda: region("r", flops=float("nan")), "flops must be a number from 0 up"),
        (lambda: region("r", flops=1, precision="half"), "unknown precision 'half'"),
        (lambda: region("r")(Solver), "decorates functions"),
        (lambda: nvtxbridge.mark(None), "must be a str"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


PROGRAM = """
    import nvtx, nvtxbridge
    def numbers():
        with nvtxbridge.region("suspended"):
            yield
    with nvtx.annotate("theirs"), nvtxbridge.region("ours", color="red"):
        list(numbers())
"""


def test_nvtx_sees_colours_start_end_ranges_and_the_users_own(tmp_path):
    python(PROGRAM, env=probe_environment(tmp_path / "log"))
    nvtx = Nvtx(tmp_path / "log")
    assert [(call.domain, call.name) for call in nvtx.of("push")] == [("default", "theirs"), ("nvtxbridge", "ours")]
    assert nvtx.of("push")[1].color == 0xFFFF0000 and nvtx.names("start") == ["suspended"]


def test_nvtx_disable(tmp_path):
    python(PROGRAM, env=probe_environment(tmp_path / "log") | {"NVTX_DISABLE": 1})
    assert not Nvtx(tmp_path / "log").calls


class TestProfile:
    def test_it_holds_only_its_block_and_prints(self):
        for name in ("first", "<b>second</b>"):
            with region("around"), nvtxbridge.profile(output="run") as run, region(name):
                pass
            assert counts(run.report) == {name: 1} and name in str(run)
        assert "&lt;b&gt;second" in run._repr_html_() and len(os.listdir("run")) == 2

    def test_the_run_that_is_recorded_around_it_loses_nothing(self, bridge):
        nvtxbridge.install("toy", output="whole")
        with region("around"), nvtxbridge.profile() as run, region("inside"):
            pass
        assert tree(run.report) == {"inside": 1}
        assert tree(nvtxbridge.report.load("whole")) == {"around": 1, "around > inside": 1}

    def test_a_nested_and_an_unwritable_block_say_so(self, capfd):
        with nvtxbridge.profile(), nvtxbridge.profile() as nested:
            pass
        with nvtxbridge.profile(output="/proc/none") as unwritable, region("r"):
            pass
        assert "no result" in str(nested) and "nvtxbridge: " in str(unwritable)
        assert len(complaints(capfd.readouterr().err)) == 2

    def test_an_empty_block_gives_an_empty_report_and_names_a_framework_that_it_could_not_see(self):
        program = """
            import sys, nvtxbridge
            for _ in range(2):
                with nvtxbridge.profile() as run:
                    pass
                print(run.report.rows, run.report.notes, bool(str(run)), bool(run._repr_html_()))
                sys.modules["cupy"] = sys
        """
        empty, blind = python(program).stdout.splitlines()
        assert empty == "[] [] True True" and blind.startswith("[] ['No connector is attached for cupy.")

    @pytest.mark.parametrize("verb", ["sessions", "start", "stop"])
    def test_the_programs_own_timeout_is_not_taken_for_a_fault_of_nsys(self, verb):
        # Again and again, since Python puts off a signal that comes just before it blocks in a system call.
        nsys = f"""
            echo $1 >> calls
            [ $1 = {verb} ] && until [ -e handled ]; do kill -ALRM $PPID; sleep 0.05; done
            echo 7 Launched; echo NVIDIA Nsight Systems version 2025.3.1
        """
        program = """
            import signal, nvtxbridge
            def give_up(*_):
                signal.signal(signal.SIGALRM, signal.SIG_IGN)
                open("handled", "w").close()
                raise TimeoutError("mine")
            signal.signal(signal.SIGALRM, give_up)
            try:
                with nvtxbridge.profile("block"):
                    pass
            except TimeoutError as error:
                print(error)
        """
        folder = executable("bin/nsys", nsys).parent
        done = python(program, env={"NSYS_PROFILING_SESSION_ID": 7, "PATH": f"{folder}:{os.environ['PATH']}"})
        assert done.stdout == "mine\n" and "mine" not in done.stderr
        assert Path("calls").read_text().split()[-2:] == ["start", "stop"]

    def test_a_look_inside_the_block_does_not_freeze_it(self):
        with nvtxbridge.profile() as run:
            for _ in range(2):
                nvtxbridge.mark("m")
                assert "m" in counts(run.report)
        assert counts(run.report) == {"m": 2}

    def test_ctrl_c_while_it_starts_does_not_block_the_next(self, monkeypatch):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("nvtxbridge.nsight.session.is_profiled", lambda: signal.default_int_handler(2, None))
            nvtxbridge.profile().__enter__()
        with nvtxbridge.profile() as run:
            nvtxbridge.mark("m")
        assert counts(run.report) == {"m": 1}

    def test_a_forked_child_is_outside_the_block_and_may_have_its_own(self, tmp_path):
        program = """
            import os, sys, nvtxbridge
            with nvtxbridge.profile() as run:
                nvtxbridge.mark("parent")
                if os.fork() == 0:
                    with nvtxbridge.region("child"), nvtxbridge.profile() as own:
                        nvtxbridge.mark("own")
                    print(*(row.name for row in own.report.rows))
                    sys.exit()
                os.wait()
            print(*(row.name for row in run.report.rows))
        """
        done = python(program, env={"TMPDIR": tmp_path, "PYTHONWARNINGS": "error"})
        assert (done.stdout, done.stderr, os.listdir()) == ("own\nparent\n", "", ["app.py"])

    def test_blocks_leave_no_mapping_behind(self):
        def mappings():
            with open("/proc/self/maps") as maps:
                return maps.read().count(".nvtxrec")

        before = mappings()
        for _ in range(50):
            with nvtxbridge.profile(), region("r"):
                pass
        assert mappings() <= before

    def test_under_a_waiting_profiler_it_calls_the_cuda_profiler_api(self, plain_host):
        program = f"""
            import ctypes, nvtxbridge
            ctypes.CDLL("{plain_host.folder}/libcuda.so.1")
            with nvtxbridge.profile():
                print("block", flush=True)
        """
        done = python(program, env={"NV_COMPUTE_PROFILER_PERFWORKS_DIR": "/opt/ncu"})
        assert done.stdout.split() == ["cuProfilerStart", "block", "cuProfilerStop"]


def test_a_block_that_starts_inside_a_range_after_an_earlier_recording(tmp_path):
    program = """
        import nvtxbridge
        nvtxbridge.install(output="earlier")
        with nvtxbridge.region("a"):
            pass
        nvtxbridge.uninstall()
        with nvtxbridge.region("b"), nvtxbridge.profile() as block, nvtxbridge.region("c"):
            pass
        print([row.name for row in block.report.rows])
    """
    assert python(program, env=probe_environment(tmp_path / "log")).stdout == "['c']\n"


def test_decorating_keeps_what_python_does_for_functions():
    class Base:
        @region
        def __init_subclass__(cls):
            cls.seen = True

    @region
    @types.coroutine
    def pause():
        yield

    async def main():
        await pause()

    assert type("Derived", (Base,), {}).seen and asyncio.run(main()) is None
