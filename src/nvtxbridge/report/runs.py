"""Tells apart the runs that share a folder."""

import contextlib
import json
import re
import time
from collections.abc import Iterable
from pathlib import Path

from nvtxbridge._environment import RUN_ID_PATTERN
from nvtxbridge._messages import Error
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers import recording

STAMP_SUFFIX = ".nvtxrun"
_STAMP_VERSION = 1
_REPEAT = re.compile(r"\.rep(\d{1,6})(?=\.|$)")


def as_file_name(text: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", text)


def leave_stamp(folder: Path, run: str, repeats: int = 1) -> None:
    """Says that a run began, so that an earlier one never passes for the newest, even if this one leaves nothing."""
    # Of a job's ranks, the first one writes it.
    with contextlib.suppress(OSError), (folder / f"{as_file_name(run)}{STAMP_SUFFIX}").open("x") as stamp:
        json.dump({"version": _STAMP_VERSION, "run": run, "started_ns": time.time_ns(), "repeats": repeats}, stamp)


def split_off_repeat(source: Source) -> None:
    """Repeat N of a run has the id `<run>.repN`. A report that holds no id has that in its name."""
    if found := _REPEAT.search(source.run or Path(source.file).name):
        source.run, source.repeat = source.run[: found.start()], int(found[1])


def _read_stamp(file: Path) -> tuple[str, int, int]:
    try:
        stamp = json.loads(file.read_bytes())
        return str(stamp["run"]), int(stamp["started_ns"]), int(stamp.get("repeats", 1))
    except (ValueError, TypeError, KeyError, OverflowError):  # as on a full disk
        return file.stem, file.stat().st_mtime_ns, 1


class Runs:
    """A recording names its run. A launcher puts the id into a report's path, unless the user chose the name."""

    def __init__(self, folder: Path, stamps: Iterable[Path]) -> None:
        self._folder = folder
        stamped = list(map(_read_stamp, stamps))
        self._started = {run: started for run, started, _ in stamped}
        self._repeats = {run: repeats for run, _, repeats in stamped}
        self.chosen_repeats: dict[str, int] = {}
        self.job_folders = {folder / as_file_name(run): run for run in self._started}
        self._files: dict[Path, str] = {}
        self._written: dict[str, int] = {}

    def add(self, file: Path, is_recording: bool) -> None:
        with contextlib.suppress(Error):  # the reader will report a damaged one
            if is_recording:
                split_off_repeat(source := recording.describe(file))
                self._files[file] = source.run
                self._started[source.run] = max(source.origin_ns, self._started.get(source.run, 0))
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

    def choose(self, files: Iterable[Path], run: str | None, notes: list[str]) -> list[Path]:
        """The files of that run, or of the newest with those that belong to none."""
        started = self._written | self._started
        newest_first = sorted(started, key=started.__getitem__, reverse=True)
        listed = ", ".join(newest_first[:5]) + (", ..." if len(newest_first) > 5 else "")
        if run == "all" or not (run or started):
            return list(files)
        chosen = run or newest_first[0]
        self.chosen_repeats = {chosen: self._repeats.get(chosen, 1)}
        if run:
            if run not in started:
                raise Error(f"{self._folder} holds no run {run}; it has {listed or 'only reports that you named'}")
            return [file for file in files if self._run_of(file) == run]
        if len(started) > 1:
            notes.append(
                f"{self._folder} holds {len(started)} runs ({listed}). This is the newest; --run takes an id, or all."
            )
        return [file for file in files if self._run_of(file) in (chosen, None)]
