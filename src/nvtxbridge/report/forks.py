"""Joins the recordings of forked workers to the report of nsys beside which they lie. See _forks.py."""

import contextlib
from pathlib import Path

from nvtxbridge import _forks
from nvtxbridge._messages import Error
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers import recording


def recordings_of(report: Path) -> list[Path]:
    return sorted(report.with_suffix(_forks.SUFFIX).glob(f"*{recording.SUFFIX}"))


def recorded_pids(report: Path) -> set[int]:
    pids = set()
    for file in recordings_of(report):
        with contextlib.suppress(Error, OSError):  # it is named when its turn comes
            pids.add(recording.describe(file).pid)
    return pids


def keep(process: Process, recorded: set[int]) -> bool:
    """nsys may have a part of what a recording has whole. An untraced fork has the pid of the program it executes."""
    if recorded:
        process.losses = [loss for loss in process.losses if not loss.startswith(_forks.NOT_IN_THE_REPORT)]
    return not (process.source.may_be_fork and process.source.pid in recorded)


def note_gpu_work(file: Path, process: Process) -> None:
    """A worker that ends by itself leaves that note itself."""
    if file.parent.suffix == _forks.SUFFIX and process.source.uses_gpu and not process.source.is_finished:
        process.losses.append(_forks.GPU_WORK_IS_MISSING)
