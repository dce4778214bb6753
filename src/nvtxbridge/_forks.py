"""Forked processes under nsys. Start-up imports this module: see _install.py.

nsys traces a forked process only with --trace-fork-before-exec. That is no default: nsys warns that it may crash the
process, and workers that end by `_exit` lose events and can spoil the import of their parent's. So every forked process
records into a folder. One that is traced and has used the GPU hands its events to nsys as it ends, and withdraws its
recording.
"""

from __future__ import annotations

import atexit
import os
import sys
import time

from nvtxbridge._messages import contain, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

SUFFIX = ".forks"
NOT_IN_THE_REPORT = "Forked workers are missing: nsys does not keep their ranges."
GPU_WORK_IS_MISSING = (
    "The GPU work of forked workers is missing: nsys did not trace them, or they were killed. Start them with "
    'multiprocessing\'s "spawn" method, or pass --trace-fork-before-exec=true and let them exit by themselves.'
)
_FOLDER = "NVTXBRIDGE_FORKS"  # the launcher names one beside the report
_WRITING_SECONDS = 2  # nsys writes what is flushed on a thread of its own, and does not tell when that is done

_following: _Forks | None = None


def are_traced() -> bool:
    return os.environ.get("QUADD_FORK_UNSAFE") == "1"  # nsys sets it for --trace-fork-before-exec


class _Forks:
    def __init__(self, library: Callable[[], Any]) -> None:
        self._library = library
        self._lib: Any = None  # loaded at the first fork
        self.is_active = True  # fork handlers cannot be taken back
        self._has_forked = self._is_forked = self._has_noted = False
        self._may_use_gpu = True
        self._exit: Callable[[int], NoReturn] = os._exit
        if not os.environ.get(_FOLDER):
            temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
            os.environ[_FOLDER] = f"{temporary}/nvtxbridge-{os.urandom(8).hex()}"
            atexit.register(self._remove_folder, os.getpid())
        self._folder = os.environ[_FOLDER]
        self._is_kept = self._folder.endswith(SUFFIX)
        os.register_at_fork(before=self._before, after_in_child=self._in_child)
        atexit.register(self._at_exit)

    def _before(self) -> None:
        self._lib = self._library() if self.is_active else None
        if not self._lib:
            return
        self._has_forked = True
        self._lib.nvtxbridge_start()
        # CUDA does not work in the child of a process that has initialized it.
        self._may_use_gpu = self._may_use_gpu and not self._lib.nvtxbridge_cuda_is_initialized()

    def _in_child(self) -> None:
        self._is_forked = True
        if self._lib:
            if not self._may_use_gpu:
                self._lib.nvtxbridge_expect_no_gpu()
            run = os.environ.get("NVTXBRIDGE_RUN", "forks")
            self._lib.nvtxbridge_start_block(os.fsencode(self._folder), os.fsencode(run))
            os._exit = self._finish_and_exit

    def _recordings(self) -> list[str]:
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        return [os.path.join(self._folder, name) for name in names]

    def _hand_to_nsys(self) -> bool:
        # Where only a part of the run is captured, the folder is not kept, and flushing would end that part.
        if not (are_traced() and self._is_kept and self._lib.nvtxbridge_cuda_flush_profile()):
            return False
        time.sleep(_WRITING_SECONDS)
        return True

    def _finish(self) -> None:
        has_gpu_work = self._may_use_gpu and self._lib.nvtxbridge_cuda_is_initialized()
        is_in_report = has_gpu_work and self._hand_to_nsys()
        if has_gpu_work and not is_in_report:
            self._lib.nvtxbridge_note_loss(GPU_WORK_IS_MISSING.encode(), True)
        self._lib.nvtxbridge_stop_block()
        for file in self._recordings() if is_in_report else ():
            if file.endswith(f".{os.getpid()}.nvtxrec"):
                os.unlink(file)

    def _at_exit(self) -> None:
        try:
            if self._is_forked and self._lib:
                self._finish()
            self.note()
        except Exception as error:
            contain(error, f"a forked worker may lose ranges: {describe(error)}")

    def _finish_and_exit(self, status: int) -> NoReturn:
        try:
            self._at_exit()
        finally:
            self._exit(status)

    def note(self) -> None:
        is_parent = self._has_forked or "multiprocessing.forkserver" in sys.modules
        if is_parent and not (self._is_forked or self._has_noted) and self._recordings() and (lib := self._library()):
            self._has_noted = True
            beside = f"They are read from {os.path.basename(self._folder)} while that lies beside the report."
            remedy = 'Start them with multiprocessing\'s "spawn" method, or use `nvtxbridge record`.'
            text = f"{NOT_IN_THE_REPORT} {beside if self._is_kept else remedy}"
            lib.nvtxbridge_note_loss(os.fsencode(text), False)

    def _remove_folder(self, owner: int) -> None:
        if os.getpid() == owner and os.path.isdir(self._folder):
            for file in self._recordings():
                os.unlink(file)
            os.rmdir(self._folder)


def follow(library: Callable[[], Any]) -> None:
    """`library` gives None where that is missing."""
    global _following
    _following = _following or _Forks(library)
    _following.is_active = True


def stop_following() -> None:
    if _following:
        _following.is_active = False


def note() -> None:
    """Has nsys's report say so if a forked process had a range, which is when it leaves a recording."""
    if _following:
        _following.note()
