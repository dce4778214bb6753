"""Captures one block of a Python program."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from nvtxbridge import _forks, _install, _isolated, _workers
from nvtxbridge._messages import Error, is_from_signal_handler, warn
from nvtxbridge._native import lib

if TYPE_CHECKING:
    from pathlib import Path

    from nvtxbridge.report import Report

_Result = TypeVar("_Result")
_WORKERS_RAN = (
    b"worker processes ran during the profile() block, which holds only its own process. "
    b"To see their launches, run the program with `nvtxbridge record`."
)

_running: dict[int, threading.Lock] = {}  # by process: a forked child is not inside its parent's block
_fork_count = 0


def _apart(work: Callable[[], _Result], *, finish: bool = True) -> _Result:
    """Does the work on a thread of its own. No signal handler runs there, so the code that deals with nsys and with
    files cannot take the program's exception, such as the TimeoutError of an alarm, for a fault of its own.

    With `finish`, such an exception is raised only once the work has ended."""
    outcome: list[Any] = [None, None]
    done = threading.Event()  # an interrupted Thread.join() takes the thread for ended

    def run() -> None:
        try:
            outcome[0] = work()
        except BaseException as error:
            outcome[1] = error
        done.set()

    thread = threading.Thread(target=run, name="nvtxbridge", daemon=True)
    try:
        thread.start()
        done.wait()
    except RuntimeError:
        if thread.ident is not None:
            raise
        return work()  # at exit, or at the limit of threads
    finally:
        if thread.ident is not None and (finish or done.is_set()):
            done.wait()
            thread.join()
    if outcome[1]:
        raise outcome[1]
    return cast(_Result, outcome[0])


@contextlib.contextmanager
def _as_own_fault() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None or is_from_signal_handler(error):  # the system's errors have a number
            raise
        raise Error(str(error)) from error


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_parent=_count_fork)


def _count_started() -> tuple[int, str]:
    """Changes with each fork, and with each Process that multiprocessing, or a library built on it, makes."""
    counter = getattr(sys.modules.get("multiprocessing.process"), "_process_counter", "count(1)")
    return _fork_count, str(counter)


def _cpu_times_of_workers() -> dict[int, int]:
    times = {}
    if process := sys.modules.get("multiprocessing.process"):
        for child in list(process._children):
            with contextlib.suppress(OSError, ValueError):  # it has ended, or was closed
                times[child.pid] = time.clock_gettime_ns(~child.pid << 3 | 2)  # as clock_getcpuclockid() gives it
    return times


@contextlib.contextmanager
def _noting_workers() -> Iterator[None]:
    """A worker that has been idle all along, as in a pool that joblib keeps, is no cause for a note."""
    started, times, owner = _count_started(), _cpu_times_of_workers(), os.getpid()
    try:
        yield
    finally:
        if os.getpid() == owner and (started, times) != (_count_started(), _cpu_times_of_workers()):
            lib.nvtxbridge_note_loss(_WORKERS_RAN, True)


def _blind_spots() -> Iterator[str]:
    """Why an empty block need not mean that nothing was launched."""
    if os.environ.get("NVTX_DISABLE"):
        yield "NVTX_DISABLE is set, so the bridge marks nothing."
    if os.environ.get("NVTXBRIDGE_WINDOW"):
        yield "The launcher has --steps, so the bridge marks nothing outside those steps."
    if unattached := _install.unattached():
        yield f"No connector is attached for {', '.join(unattached)}. Call nvtxbridge.install() before the block."


@contextlib.contextmanager
def _needing_own_install() -> Iterator[None]:
    """A Python that borrows the launcher's package does not get the packages that reports need."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not _isolated.lender:
            raise
        raise Error(f"this report needs {error.name}. Run: {_isolated.install_command()}") from error


class profile:
    """Capture a `with` block.

    Inside `nsys launch` it writes `<output>.nsys-rep`. Under a profiler that waits for the CUDA profiler API
    it starts and stops that. With no profiler it records into the folder `output`, or a temporary one.
    Afterwards the object prints as a table, and shows in a notebook.
    """

    def __init__(self, output: str | os.PathLike[str] | None = None) -> None:
        from pathlib import Path

        self._output = None if output is None else Path(output).absolute()
        self._run: str | None = None
        self._report: Report | None = None
        self._why_empty: list[str] = []
        self._stack = contextlib.ExitStack()
        self.path: Path | None = None
        """The report or the recording's folder; None if the profiler keeps the result, or nothing was captured."""

    def _temporary_output(self) -> Path:
        import shutil
        import tempfile
        from pathlib import Path

        # Not TemporaryDirectory, which a forked child would remove at its exit.
        folder, owner = tempfile.mkdtemp(prefix="nvtxbridge-"), os.getpid()
        weakref.finalize(self, lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
        return Path(folder, "profile")

    @_as_own_fault()
    def _start_session(self) -> None:
        from nvtxbridge.nsight import session

        if session.is_waiting():
            collection = contextlib.ExitStack()
            self.path = collection.enter_context(session.capture(self._output or self._temporary_output()))
            self._stack.callback(_apart, _as_own_fault()(collection.close))
            self._stack.callback(_forks.note)

    @_as_own_fault()
    def _start_recording(self) -> None:
        from nvtxbridge import _environment

        folder, run = self._output or self._temporary_output(), _environment.new_run_id()
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise Error(f"cannot write in {folder}")
        self.path, self._run = folder, run
        self._stack.callback(lib.nvtxbridge_stop_block)
        lib.nvtxbridge_start_block(os.fsencode(folder), run.encode())
        self._stack.enter_context(_noting_workers())

    def _start(self) -> None:
        from nvtxbridge.nsight import session

        lib.nvtxbridge_start()
        if not session.is_profiled():
            self._start_recording()
            return
        _workers.follow()
        _apart(self._start_session)
        if self.path is None:
            self._stack.callback(lib.nvtxbridge_cuda_profiler, False)
            lib.nvtxbridge_cuda_profiler(True)

    def __enter__(self) -> profile:
        running = _running.setdefault(os.getpid(), threading.Lock())
        if not running.acquire(blocking=False):
            warn("a profile() block is running already, so this one captures nothing of its own")
            return self
        self._stack.callback(running.release)
        self.path = self._run = self._report = None
        try:
            self._start()
        except Error as error:
            warn(f"profile() captures nothing: {error}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._report = None  # one that was read inside the block
        self._why_empty = list(_blind_spots())
        try:
            self._stack.close()
        except Error as error:
            warn(f"profile() has no report: {error}")

    def _load(self) -> Report:
        from nvtxbridge.report import Report, load

        if self.path is None:
            raise Error("this block has no result of its own; under a profiler, see that profiler's report")
        if self._run and self.path.is_dir() and not any(self.path.glob(f"{self._run}*")):
            return Report(notes=self._why_empty)  # a recording's file is made for its first range
        return load(self.path, run=self._run)

    @property
    def report(self) -> Report:
        """What the block captured, which may be no row at all. Raises Error if it could not capture."""
        if self._report is None:
            with _needing_own_install():
                self._report = _apart(self._load, finish=False)
        return self._report

    def __repr__(self) -> str:
        try:
            with _needing_own_install():
                return str(self.report)
        except Error as error:
            return f"nvtxbridge: {error}"

    def _repr_html_(self) -> str | None:
        with contextlib.suppress(Error), _needing_own_install():
            return self.report._repr_html_()
        return None
