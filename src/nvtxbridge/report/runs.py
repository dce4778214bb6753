"""Tells apart the runs that share a folder."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from nvtxbridge._environment import RUN_ID_PATTERN
from nvtxbridge._messages import DAMAGED, Error
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers import recording

STAMP_SUFFIX = ".nvtxrun"
_STAMP_VERSION = 1
_SLOWEST_START = 2  # in seconds: how much later than the first a job's ranks usually begin
_REPEAT = re.compile(r"\.rep(\d{1,6})(?=\.|$)")


def as_file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)


def _stamp_of(folder: Path, run: str) -> Path:
    return folder / f"{as_file_name(run)}{STAMP_SUFFIX}"


def leave_stamp(folder: Path, run: str, repeats: int = 1, ranks: int = 0) -> None:
    """Says that a run began, so that an earlier one never passes for the newest, even if this one leaves nothing."""
    fields = {"version": _STAMP_VERSION, "run": run, "started_ns": time.time_ns(), "repeats": repeats}
    # Of a job's ranks, the first one writes it.
    with contextlib.suppress(OSError), _stamp_of(folder, run).open("x") as stamp:
        json.dump(fields | {"ranks": ranks} if ranks else fields, stamp)


def empty_stamp(folder: Path, run: str) -> None:
    """Says that the folder could not be written. That needs no room, and a full disk leaves a new stamp so too."""
    with contextlib.suppress(OSError):
        os.truncate(_stamp_of(folder, run), 0)


def _runs_with_id(folder: Path, job: str) -> tuple[list[str], str]:
    """The runs that jobs with this id have begun, and the name of the next."""
    names = itertools.chain([job], (f"{job}-{number}" for number in itertools.count(2)))
    runs = list(itertools.takewhile(lambda run: _stamp_of(folder, run).exists(), names))
    return runs, f"{job}-{len(runs) + 1}" if runs else job


def _parents_start_ns() -> int:
    """Since 1970."""
    ticks = int(Path(f"/proc/{os.getppid()}/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.time_ns() - time.clock_gettime_ns(time.CLOCK_BOOTTIME) + ticks * 10**9 // os.sysconf("SC_CLK_TCK")


def run_of_rank(folder: Path, job: str, rank: int, ranks: int) -> str:
    """A launcher may give two jobs one id, and a job's script may run several commands. The second one is then the
    run `<id>-2`. The ranks cannot talk to each other, but each finds that it has run before, or that another one has
    begun the next run."""

    def lacks_this_rank(run: str) -> bool:
        name = as_file_name(run)
        own_files = itertools.chain(folder.glob(f"{name}.rank{rank}.*"), folder.glob(f"{name}/*.rank{rank}.*"))
        return _read_stamp(_stamp_of(folder, run)).ranks in (0, ranks) and not any(own_files)

    def began_ns(run: str) -> int:
        return _read_stamp(_stamp_of(folder, run)).started_ns

    runs, following = _runs_with_id(folder, job)
    if not runs or not lacks_this_rank(runs[-1]):
        return following
    with contextlib.suppress(OSError):  # /proc may hide the parent
        start = _parents_start_ns()
        # Those that began while this rank's script ran belong to its own job, whose other ranks may be ahead.
        if own := list(itertools.takewhile(lambda run: began_ns(run) > start and lacks_this_rank(run), runs[::-1])):
            return own[-1]
    if time.time_ns() - began_ns(runs[-1]) > _SLOWEST_START * 1e9:  # this rank is late, or left nothing the last time
        time.sleep(_SLOWEST_START)
    return _runs_with_id(folder, job)[0][-1]


def split_off_repeat(source: Source) -> None:
    """Repeat N of a run has the id `<run>.repN`. A report that holds no id has that in its name."""
    if found := _REPEAT.search(source.run or Path(source.file).name):
        source.run, source.repeat = source.run[: found.start()], int(found[1])


class _Stamp(NamedTuple):
    run: str
    started_ns: int
    repeats: int = 1
    ranks: int = 0


def _read_stamp(file: Path) -> _Stamp:
    try:
        stamp = json.loads(file.read_bytes())
        return _Stamp(str(stamp["run"]), int(stamp["started_ns"]), int(stamp.get("repeats", 1)), stamp.get("ranks", 0))
    except (*DAMAGED, PermissionError):  # as on a full disk
        return _Stamp(file.stem, file.stat().st_mtime_ns)


def pick(folder: Path, newest_first: list[str], run: str | None, notes: list[str]) -> str:
    """The run that was asked for, or else the newest."""
    listed = ", ".join(newest_first[:5]) + (", ..." if len(newest_first) > 5 else "")
    if run and run not in newest_first:
        raise Error(f"{folder} holds no run {run}; it has {listed or 'only reports that you named'}")
    if not run and len(newest_first) > 1:
        notes.append(
            f"{folder} holds {len(newest_first)} runs ({listed}). This is the newest; --run takes an id, or all."
        )
    return run or newest_first[0]


class Runs:
    """A recording names its run. A launcher puts the id into a report's path, unless the user chose the name."""

    def __init__(self, folder: Path, stamps: Iterable[Path]) -> None:
        self._folder = folder
        stamped = {file: _read_stamp(file) for file in stamps}
        self._started = {stamp.run: stamp.started_ns for stamp in stamped.values()}
        self._repeats = {stamp.run: stamp.repeats for stamp in stamped.values()}
        self._unwritten = {stamp.run for file, stamp in stamped.items() if not file.stat().st_size}
        self.losses: list[str] = []
        self.chosen_repeats: dict[str, int] = {}
        self.job_folders = {folder / as_file_name(run): run for run in self._started}
        self._files: dict[Path, str] = {}
        self._written: dict[str, int] = {}

    def add(self, file: Path, header: Source | None) -> None:
        """A recording comes with its header."""
        if header:
            self._files[file] = header.run
            self._started[header.run] = max(header.origin_ns, self._started.get(header.run, 0))
            return
        if found := self.job_folders.get(file.parent) or next(iter(re.findall(RUN_ID_PATTERN, file.name)), None):
            self._files[file] = found
            written = file.stat().st_mtime_ns  # the earliest counts, since an export may be much younger
            self._written[found] = min(written, self._written.get(found, written))

    def _run_of(self, file: Path) -> str | None:
        """A recording that is too damaged to name its run has the id at the start of its own name."""
        if file in self._files or file.suffix != recording.SUFFIX:
            return self._files.get(file)
        matches = (run for run in self._started if re.match(rf"{re.escape(as_file_name(run))}\b", file.name))
        return max(matches, key=len, default=None)

    def choose(self, files: Collection[Path], run: str | None, notes: list[str]) -> list[Path]:
        """The files of that run, or of the newest with those that belong to none."""
        started = self._written | self._started
        newest_first = sorted(started, key=started.__getitem__, reverse=True)
        if run == "all" or not (run or started):
            return list(files)
        chosen = pick(self._folder, newest_first, run, notes)
        self.chosen_repeats = {chosen: self._repeats.get(chosen, 1)}
        if chosen in self._unwritten and not any(self._run_of(file) == chosen for file in files):
            self.losses.append(f"The run {chosen} could not write in {self._folder}, as on a full disk.")
        if run:
            return [file for file in files if self._run_of(file) == run]
        return [file for file in files if self._run_of(file) in (chosen, None)]
