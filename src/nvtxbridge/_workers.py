"""Worker processes: those of `multiprocessing`, and forked ones. Start-up imports this module: see _install.py.

Workers end by `_exit` or a signal, which in any other process would be a sign of trouble. Under nsys that also loses
ranges: nsys keeps them in a buffer until `exit`, and it does not trace a forked process at all.
"""

from __future__ import annotations

import atexit
import os
import sys

from nvtxbridge import _imports
from nvtxbridge._messages import contain, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The folder in which forked processes record under nsys. The launcher names one beside the report.
_FORKS_VARIABLE = "NVTXBRIDGE_FORKS"
_EXIT_SECONDS = 10
_UNTRACED = (
    "nsys does not trace forked processes, so its report lacks the ranges and the GPU work of forked workers. "
    'Start them with multiprocessing\'s "spawn" method'
)

_undo: list[Callable[[], None]] = []
_forks = ""
_has_forked = _is_forked = _has_noted = False


def _library() -> Any:
    """None where it is missing."""
    from nvtxbridge import _native

    return None if _native.missing else _native.lib


def _replace(owner: type, attribute: str, value: object) -> None:
    before = vars(owner)[attribute]
    setattr(owner, attribute, value)
    _undo.append(lambda: setattr(owner, attribute, before) if vars(owner)[attribute] is value else None)


def _follow_processes() -> None:
    process = sys.modules["multiprocessing.process"]
    original = process.BaseProcess._bootstrap
    if not (lib := _library()):  # loaded here, since a forked child had better import nothing
        return

    def _bootstrap(*args: Any, **kwargs: Any) -> Any:
        lib.nvtxbridge_expect_abrupt_exit()
        return original(*args, **kwargs)

    _replace(process.BaseProcess, "_bootstrap", _bootstrap)
    if process.parent_process():
        lib.nvtxbridge_expect_abrupt_exit()


def _let_idle_workers_exit(workers: list[Any], notifier: Any, handler: Any, tasks: dict[int, object]) -> None:
    """A pool that terminates first tells its workers to exit, and then kills those that have not yet. This gives
    them the time, so nothing happens that could not have happened without it."""
    import time
    from multiprocessing import connection, pool

    spawned = [worker for worker in workers if getattr(worker, "_start_method", None) == "spawn"]
    if spawned and not tasks:
        handler._state = pool.TERMINATE
        notifier.put(None)
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in spawned:
            connection.wait([worker.sentinel], deadline - time.monotonic())


def _follow_pools() -> None:
    pool = sys.modules["multiprocessing.pool"].Pool
    original = pool._terminate_pool.__func__
    parameters = original.__code__.co_varnames[1 : original.__code__.co_argcount]
    places = [parameters.index(name) for name in ("pool", "change_notifier", "worker_handler", "cache")]

    def _terminate_pool(cls: type, *args: Any) -> None:
        try:
            _let_idle_workers_exit(*(args[place] for place in places))
        except Exception as error:
            contain(error, f"the workers of a pool may lose ranges: {describe(error)}")
        finally:
            original(cls, *args)
        note_forks()

    _replace(pool, "_terminate_pool", classmethod(_terminate_pool))


def _before_fork() -> None:
    global _has_forked
    if _undo and (lib := _library()):
        _has_forked = True
        lib.nvtxbridge_start()


def _record_forked_child() -> None:
    global _is_forked
    _is_forked = True
    if _undo and (lib := _library()):
        lib.nvtxbridge_start_block(os.fsencode(_forks), os.fsencode(os.environ.get("NVTXBRIDGE_RUN", "forks")))


def note_forks() -> None:
    """Has nsys's report say so if a forked process had a range, which is when it leaves a recording."""
    global _has_noted
    is_parent = _has_forked or "multiprocessing.forkserver" in sys.modules
    if is_parent and not (_is_forked or _has_noted) and os.path.isdir(_forks) and (lib := _library()):
        _has_noted = True
        kept = f"Their host times are read from {os.path.basename(_forks)} while that lies beside the report"
        text = f"{_UNTRACED}. {kept}." if _forks.endswith(".forks") else f"{_UNTRACED}, or use `nvtxbridge record`."
        lib.nvtxbridge_note_loss(os.fsencode(text), False)


def _remove_forks(owner: int) -> None:
    if os.getpid() == owner and os.path.isdir(_forks):
        for name in os.listdir(_forks):
            os.unlink(os.path.join(_forks, name))
        os.rmdir(_forks)


def _follow_forks() -> None:
    global _forks
    if _forks:  # fork handlers cannot be taken back, so they stay, and look at _undo
        return
    if not os.environ.get(_FORKS_VARIABLE):
        temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        os.environ[_FORKS_VARIABLE] = f"{temporary}/nvtxbridge-{os.urandom(8).hex()}"
        atexit.register(_remove_forks, os.getpid())
    _forks = os.environ[_FORKS_VARIABLE]
    os.register_at_fork(before=_before_fork, after_in_child=_record_forked_child)
    atexit.register(note_forks)


def _when_imported(module: str, follow: Callable[[], None]) -> None:
    def guarded() -> None:
        try:
            follow()
        except Exception as error:
            contain(error, f"the workers of {module} may lose ranges: {describe(error)}")

    _undo.append(_imports.when_imported(module, guarded))


def follow() -> None:
    if _undo:
        return
    _when_imported("multiprocessing.process", _follow_processes)
    if os.environ.get("NSYS_PROFILING_SESSION_ID"):
        _when_imported("multiprocessing.pool", _follow_pools)
        _follow_forks()


def stop_following() -> None:
    while _undo:
        _undo.pop()()
