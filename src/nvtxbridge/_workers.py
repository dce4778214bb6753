"""The workers of `multiprocessing`. Start-up imports this module: see _install.py.

Workers end by `_exit` or a signal, which in any other process would be a sign of trouble. Under nsys that also loses
ranges, which it keeps in a buffer until `exit`.
"""

from __future__ import annotations

import os
import sys

from nvtxbridge import _forks, _imports
from nvtxbridge._messages import contain, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_EXIT_SECONDS = 10

_undo: list[Callable[[], None]] = []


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

    traced = ("spawn", "fork", "forkserver") if _forks.are_traced() else ("spawn",)
    processes = [worker for worker in workers if getattr(worker, "_start_method", None) in traced]
    if processes and not tasks:
        handler._state = pool.TERMINATE
        notifier.put(None)
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in processes:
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
        _forks.note()

    _replace(pool, "_terminate_pool", classmethod(_terminate_pool))


def _when_imported(module: str, follow: Callable[[], None]) -> None:
    _undo.append(_imports.try_when_imported(module, follow, f"the workers of {module} may lose ranges"))


def follow() -> None:
    if _undo:
        return
    _when_imported("multiprocessing.process", _follow_processes)
    if os.environ.get("NSYS_PROFILING_SESSION_ID"):
        _when_imported("multiprocessing.pool", _follow_pools)
        _forks.follow(_library)
        _undo.append(_forks.stop_following)


def stop_following() -> None:
    while _undo:
        _undo.pop()()
