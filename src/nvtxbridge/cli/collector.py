"""Starts and stops nsys for the windows that the processes under it ask for. It runs on a thread of the launcher."""

import contextlib
import os
import re
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nvtxbridge import _constants as c
from nvtxbridge._messages import Error
from nvtxbridge.cli.markers import Marker
from nvtxbridge.nsight import commands, discovery, environment, helper, macros, session
from nvtxbridge.report.readers.bridge import step_counts
from nvtxbridge.report.readers.bridge.step_counts import Count

_POLL_S, _SLOW_POLL_S = 0.02, 0.1
_TIMEOUT_S = 50  # the library goes on after 60
_OBEY_S, _LATE_PROCESS_S, _OWN_STOP_S = 5, 30, 5
_MOST_ENDED = 32
_ORDER_FIELDS = {name: (code, offset) for name, code, offset in c.STRUCTS["order"][1]}
_IN_A_WINDOW = (c.ASKING, c.LEADING_IN, c.OPEN, c.CLOSING)


def _is_alive(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    return False


class Processes:
    """Each has a file in the folder, which holds its count and behind that the launcher's order."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._orders, self._profiler = folder, 0, c.IDLE
        self._told: dict[Path, int] = {}

    def _counts(self) -> dict[Path, Count]:
        return {file: count for file in self._folder.glob(f"*{step_counts.SUFFIX}") for count in step_counts.read(file)}

    def _write(self, file: Path, **fields: int | bytes) -> None:
        with file.open("r+b", buffering=0) as opened:
            for name, value in fields.items():
                code, offset = _ORDER_FIELDS[name]
                os.pwrite(opened.fileno(), struct.pack(f"<{code}", value), step_counts.SIZE + offset)

    def _living(self) -> dict[Path, Count]:
        """It also tells new ones of the profiler, and forgets the workers that have come and gone."""
        living, ended = {}, []
        for file, count in self._counts().items():
            if _is_alive(count.header.pid):
                living[file] = count
                if self._told.get(file, c.IDLE) != self._profiler:
                    self._write(file, profiler=self._profiler)
                    self._told[file] = self._profiler
            elif not count.steps:
                ended.append(file)
        for file in ended[_MOST_ENDED:]:
            file.unlink()
            self._told.pop(file, None)
        return living

    def living(self) -> list[Count]:
        return list(self._living().values())

    def tell(self, profiler: int) -> None:
        self._profiler = profiler
        self._living()

    def order(self, action: int, first: int = 0, count: int = 0, marker: Marker | None = None) -> None:
        """Returns once they have taken it. One that is stopped takes it later."""
        self._orders += 1
        name, (before, each) = marker or Marker("")
        fields = {"first": first, "count": count, "calls_before": before, "calls_per_step": each}
        files = set(self._living())
        for file in files:
            self._write(file, action=action, **fields, marker=os.fsencode(name), number=self._orders)
        deadline = time.monotonic() + _OBEY_S
        while time.monotonic() < deadline and any(
            file in files and each.header.order_taken != self._orders for file, each in self._living().items()
        ):
            time.sleep(_POLL_S)

    def save_beside(self, report: Path) -> None:
        """Without room for it, the report only lacks the steps outside the window."""
        if data := b"".join(count.data for count in self._counts().values() if count.steps):
            with contextlib.suppress(OSError):
                report.with_suffix(step_counts.SUFFIX).write_bytes(data)


class Collector:
    def __init__(self, nsys: discovery.Install, request: commands.Request, folder: Path) -> None:
        self._nsys, self._request, self.processes = nsys, request, Processes(folder)
        self._session = request.value("--session-new")
        self.is_over = threading.Event()
        """nsys has ended, and has written any report that it was collecting."""

    def _run(self, *words: str, timeout: float | None = _TIMEOUT_S) -> helper.Outcome:
        return helper.run([self._nsys.path, *words], timeout, environment.needed(os.environ, words))

    def _wait_for(self, test: Callable[[], object], seconds: float = float("inf"), pause: float = _POLL_S) -> bool:
        deadline = time.monotonic() + seconds
        while not test():
            if self.is_over.wait(pause) or time.monotonic() > deadline:
                return False
        return True

    def _start(self, output: Path | None) -> None:
        options = [f"--session={self._session}"]
        if output:
            options += commands.start_options(self._request, self._run("start", "--help").output)
            options += [f"--output={macros.escaped(output)}", "--force-overwrite=true"]
        outcome = self._run("start", *options)
        if outcome.status != 0 and not self.is_over.is_set():
            raise Error(f"`nsys start` failed: {outcome.last_line}")
        session.wait_until_collecting([count.header.pid for count in self.processes.living()])

    def _is_collecting(self) -> bool:
        listing = self._run("sessions", "list").output
        return bool(re.search(rf"\sCollection\s+\d+\s+{re.escape(self._session or '')}\s*$", listing, re.MULTILINE))

    def _stop(self) -> None:
        """The processes go on as soon as nsys collects no more, which is long before it has written its report."""
        if not self.processes.living() and self.is_over.wait(_OWN_STOP_S):
            return
        with ThreadPoolExecutor(1) as pool:
            stopping = pool.submit(self._run, "stop", f"--session={self._session}", timeout=None)
            self._wait_for(lambda: stopping.done() or not self._is_collecting())
            self.processes.tell(c.NOT_COLLECTING)
            self._wait_for(stopping.done)
        if (outcome := stopping.result()).status != 0 and not self.is_over.wait(_OWN_STOP_S):
            raise Error(f"`nsys stop` failed: {outcome.last_line}")

    @contextlib.contextmanager
    def _collecting(self, output: Path | None, has_started: bool = False) -> Iterator[None]:
        """Whatever goes wrong, no process is left waiting or marking."""
        try:
            if not has_started:
                self._start(output)
            try:
                self.processes.tell(c.COLLECTING)
                yield
            finally:
                if self._any_in(*_IN_A_WINDOW):
                    self.processes.order(c.CLOSE_NOW)
                self._stop()
        finally:
            self.processes.order(c.CLOSE_NOW)
            self.processes.tell(c.IDLE)

    def _any_in(self, *states: int) -> bool:
        return any(count.header.state in states for count in self.processes.living())

    def _await_window(self, is_cancelled: Callable[[], bool]) -> None:
        """A process that makes no steps is no part of it, and one that is far behind may never reach it."""

        def stepping(*states: int) -> bool:
            return any(count.steps and count.header.state in states for count in self.processes.living())

        self._wait_for(lambda: is_cancelled() or self._any_in(c.CLOSED) or not self._any_in(*_IN_A_WINDOW))
        self._wait_for(lambda: is_cancelled() or not stepping(c.WAITING), _LATE_PROCESS_S)
        self._wait_for(lambda: is_cancelled() or not stepping(*_IN_A_WINDOW))

    def collect_steps(
        self, output: Path | None = None, has_started: bool = False, is_cancelled: Callable[[], bool] = bool
    ) -> None:
        """The processes know which steps. Without an output, it is that of `nsys profile`."""

        def has_begun() -> bool:
            return any(count.steps and count.header.state != c.WAITING for count in self.processes.living())

        if self._wait_for(lambda: is_cancelled() or has_begun(), pause=_SLOW_POLL_S) and not is_cancelled():
            with self._collecting(output, has_started):
                self._await_window(is_cancelled)
        else:
            self.processes.order(c.CLOSE_NOW)

    def collect_seconds(self, output: Path, seconds: float, is_cancelled: Callable[[], bool]) -> None:
        with self._collecting(output):
            self.processes.order(c.OPEN_NOW)
            self._wait_for(is_cancelled, seconds)

    def refuse_later_windows(self) -> None:
        """A script may start another program, which would wait for nsys at the same step."""
        while self._wait_for(lambda: self._any_in(*_IN_A_WINDOW), pause=_SLOW_POLL_S):
            self.processes.order(c.CLOSE_NOW)
