"""Processes that read profiles. One that dies costs only the file that it was reading.

multiprocessing would import the caller's script again or fork its threads, and its pools end with any one worker."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from nvtxbridge._messages import Error
from nvtxbridge.nsight import helper

_Result = TypeVar("_Result")
_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); from {__name__} import serve; serve()"


def serve() -> None:
    import gc

    gc.disable()  # see prepare_to_only_read
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer: tuple[object, Exception | None] = function(*arguments), None
            except Exception as error:
                answer = None, error
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
            del answer
            gc.collect(0)


def _kill(worker: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError, AttributeError):
        os.killpg(worker.pid, signal.SIGKILL)  # and the nsys that exports for it
    worker.kill()


class Pool(ThreadPoolExecutor):
    """Each thread hands its calls to a process of its own, which starts with the first."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._own, self._lock = threading.local(), threading.Lock()
        self._workers: list[subprocess.Popen[bytes]] | None = []
        self._folder = tempfile.TemporaryDirectory(prefix="nvtxbridge-", ignore_cleanup_errors=True)

    def _start(self) -> "subprocess.Popen[bytes]":
        # A worker is no part of a run that is being profiled or recorded.
        changes = {"NVTXBRIDGE_OUTPUT": "", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": self._folder.name}
        environment = helper.without_profiler(os.environ) | changes
        with self._lock:
            if self._workers is None:
                raise Error("it was stopped")
            pipe = subprocess.PIPE
            worker = subprocess.Popen(
                [sys.executable, "-c", _START], stdin=pipe, stdout=pipe, env=environment, start_new_session=True
            )
            self._workers.append(worker)
        assert worker.stdin
        pickle.dump(sys.path, worker.stdin)
        return worker

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        worker = self._own.worker = getattr(self._own, "worker", None) or self._start()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((function, arguments), worker.stdin)
            worker.stdin.flush()
            result, error = pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as fault:
            self._own.worker = None
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(5)
            _kill(worker)
            status = worker.wait()
            if status == -signal.SIGKILL:
                raise Error("it was killed, perhaps for want of memory; try fewer --jobs") from fault
            raise Error(f"it ended with {f'signal {-status}' if status < 0 else f'status {status}'}") from fault
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def submit(self, function: Callable[..., _Result], /, *arguments: Any) -> "Future[_Result]":  # type: ignore[override]
        return super().submit(self._call, function, *arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Whatever is still being read is of no more use."""
        with self._lock:
            workers, self._workers = self._workers or [], None
        for worker in workers:
            if worker.returncode is None:
                _kill(worker)
        super().shutdown(wait, cancel_futures=True)
        for worker in workers:
            with contextlib.suppress(OSError), worker:  # closes its pipes, and reaps it
                pass
        self._folder.cleanup()
