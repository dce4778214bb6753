"""Decides where profiles are read: in this process, in local workers, or on the caller's executor."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from nvtxbridge._messages import Error, describe, warn
from nvtxbridge.report import reduction
from nvtxbridge.report.model import progress
from nvtxbridge.report.readers import formats
from nvtxbridge.report.readers.formats import Format
from nvtxbridge.report.reduction import Reduced, Task
from nvtxbridge.report.symbols import binaries

if TYPE_CHECKING:
    from concurrent.futures import Executor

_WORTH_WORKERS = 32 << 20  # in bytes of an export, which take about as long to read as workers take to start
_MEMORY_FOR_A_BYTE = 3
_AHEAD_OF_A_WORKER, _AHEAD_OF_A_CLUSTER = 4, 1024


class Pending(NamedTuple):
    is_done: Callable[[], bool]
    result: Callable[[], Reduced]


def done(reduced: Reduced) -> Pending:
    return Pending(lambda: True, lambda: reduced)


def _as_export(file: Path, format: Format | None) -> int:
    """About how large an export would be that is as much work."""
    with contextlib.suppress(OSError):
        size = file.stat().st_size
        if format == formats.NSYS_REPORT:
            return max(8 * size, _WORTH_WORKERS // 2)  # nsys must export it first
        return 10 * size if file.suffix == ".gz" else size
    return 0


def _memory() -> int:
    """In bytes. A batch job may have far less than its machine."""
    found = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError):
        group = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        limits = (limit.read_text() for each in (group, *group.parents) if (limit := each / "memory.max").exists())
        found = min([found, *(int(text) for text in limits if text.strip().isdecimal())])
    return found


def default_jobs(files: Iterable[tuple[Path, Format | None]]) -> int:
    """One for each core, as far as half of the memory allows."""
    sizes = [_as_export(*entry) for entry in files]
    if len(sizes) < 2 or sum(sizes) - max(sizes) < _WORTH_WORKERS // 2 or not hasattr(os, "sched_getaffinity"):
        return 1
    return max(min(len(os.sched_getaffinity(0)), len(sizes), _memory() // 2 // (_MEMORY_FOR_A_BYTE * max(sizes))), 1)


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator["Executor"]:
    try:
        from distributed import Client
    except ImportError as error:
        raise Error("--scheduler needs Dask, which the extra `dask` installs: pip install distributed") from error
    try:
        client = Client(scheduler_file=address) if os.path.isfile(address) else Client(address)
    except (OSError, ValueError) as error:
        raise Error(f"cannot reach the Dask scheduler {address}: {error}") from error
    with client:
        if not client.nthreads():
            warn(f"the Dask scheduler {address} has no workers yet; waiting for one")
        yield client.get_executor(pure=False)


class Scheduler(contextlib.ExitStack):
    def __init__(self, jobs: Callable[[], int], executor: "Executor | None") -> None:
        """`jobs` gives the number of local workers. It is called only if a profile needs more than its totals."""
        super().__init__()
        self._count_jobs, self._executor, self._reading = jobs, executor, os.urandom(8).hex()
        self._jobs = 0
        self._pool: Executor | None = None
        self._futures: set[Any] = set()
        self.callback(lambda: [future.cancel() for future in self._futures])

    @property
    def ahead(self) -> int:
        """How many profiles to begin before the first of them is added to the report."""
        return _AHEAD_OF_A_CLUSTER if self._executor else _AHEAD_OF_A_WORKER * self._jobs

    def _local_pool(self) -> "Executor":
        from nvtxbridge.report import workers  # late: most reports need none

        self._pool = self._pool or self.enter_context(workers.Pool(self._jobs or self._count_jobs()))
        return self._pool

    def start(self, task: Task, tell: Callable[[float], None]) -> Pending:
        """If this process reads the profile itself, `tell` gets the part of it that is done."""
        if not self._executor:
            self._jobs = self._jobs or self._count_jobs()
            if self._jobs == 1:
                with progress.told_to(tell):
                    return done(reduction.reduce(task))
        return self._submit(task._replace(keeps_events=False), self._executor)

    def _submit(self, task: Task, executor: "Executor | None") -> Pending:
        from concurrent.futures import BrokenExecutor

        if not executor and any(format == formats.NSYS_REPORT for _, format in task.files):
            task.request.exports.share()
        try:
            future: Any = (executor or self._local_pool()).submit(
                reduction.reduce_elsewhere, task, Path.cwd(), self._reading
            )
        except BrokenExecutor:
            return self._submit(task, None)
        self._futures.add(future)

        def result() -> Reduced:
            self._futures.discard(future)
            try:
                reduced: Reduced = future.result()
            except BrokenExecutor:  # it does not tell which file was the cause
                return self._submit(task, None).result()
            except Exception as error:
                return Reduced(faults=[Error(f"the worker that read {task.files[0][0]} failed: {describe(error)}")])
            binaries.note_used(reduced.chains)
            return reduced

        return Pending(future.done, result)
