"""Captures one block of a Python program."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge import _environment
from nvtxbridge._messages import Error, warn
from nvtxbridge._native import lib

if TYPE_CHECKING:
    from nvtxbridge.report import Report

_running: dict[int, threading.Lock] = {}  # by process: a forked child is not inside its parent's block


class profile:
    """Capture a `with` block.

    Inside `nsys launch` it writes `<output>.nsys-rep`. Under a profiler that waits for the CUDA profiler API
    it starts and stops that. With no profiler it records into the folder `output`, or a temporary one.
    Afterwards the object prints as a table, and shows in a notebook.
    """

    def __init__(self, output: str | os.PathLike[str] | None = None) -> None:
        self._output = None if output is None else Path(output).absolute()
        self._run: str | None = None
        self._report: Report | None = None
        self._stack = contextlib.ExitStack()
        self.path: Path | None = None
        """The report or the recording's folder; None if the profiler keeps the result, or nothing was captured."""

    def _temporary_output(self) -> Path:
        import shutil
        import tempfile

        # Not TemporaryDirectory, which a forked child would remove at its exit.
        folder, owner = tempfile.mkdtemp(prefix="nvtxbridge-"), os.getpid()
        weakref.finalize(self, lambda: shutil.rmtree(folder, ignore_errors=True) if os.getpid() == owner else None)
        return Path(folder, "profile")

    @contextlib.contextmanager
    def _cuda_profiler(self) -> Iterator[None]:
        lib.nvtxbridge_cuda_profiler(True)
        try:
            yield
        finally:
            lib.nvtxbridge_cuda_profiler(False)

    def _start(self) -> None:
        from nvtxbridge.nsight import session

        lib.nvtxbridge_start()
        if session.is_waiting():
            self.path = self._stack.enter_context(session.capture(self._output or self._temporary_output()))
        elif session.is_profiled():
            self._stack.enter_context(self._cuda_profiler())
        else:
            self.path, self._run = self._output or self._temporary_output(), _environment.new_run_id()
            lib.nvtxbridge_start_block(os.fsencode(self.path), self._run.encode())
            self._stack.callback(lib.nvtxbridge_stop_block)

    def __enter__(self) -> profile:
        running = _running.setdefault(os.getpid(), threading.Lock())
        if not running.acquire(blocking=False):
            warn("a profile() block is running already, so this one captures nothing of its own")
            return self
        self._stack.callback(running.release)
        self.path = self._report = None
        try:
            self._start()
        except (Error, OSError) as error:
            warn(f"profile() captures nothing: {error}")
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._report = None  # one that was read inside the block
        try:
            self._stack.close()
        except (Error, OSError) as error:
            warn(f"profile() has no report: {error}")

    @property
    def report(self) -> Report:
        """What the block captured. Raises Error if that is nothing."""
        from nvtxbridge.report import load

        if self.path is None:
            raise Error("this block has no result of its own; under a profiler, see that profiler's report")
        if self._report is None:
            if self._run and not any(self.path.glob(f"{self._run}*")):
                raise Error("the block had no ranges in this process; nvtxbridge.install() attaches the connectors")
            self._report = load(self.path, run=self._run)
        return self._report

    def __repr__(self) -> str:
        try:
            return str(self.report)
        except Error as error:
            return f"nvtxbridge: {error}"

    def _repr_html_(self) -> str | None:
        with contextlib.suppress(Error):
            return self.report._repr_html_()
        return None
