"""Turns files and folders into one report."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.report import forks, runs
from nvtxbridge.report.analysis import folding
from nvtxbridge.report.inputs import Inputs, why_unreadable
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.process import Process, Since, Source
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import SPLITS
from nvtxbridge.report.readers import recording, symbols

Progress = Callable[[int, int], None]
_MOST_LEFT_OUT = 5


def parse_since(text: str) -> Since:
    name, _, number = text.rpartition(":")
    if not (name and number.isdecimal() and int(number) >= 1):
        raise Error(f"--from takes NAME:N with N from 1 up, such as step:2, and not {text}")
    return Since(name, int(number))


def _read_nsight(file: Path, sort: str | None, since: Since | None) -> Iterator[Process]:
    # The imports are late, since NumPy takes longer to import than a recording to read.
    if sort == "ncu":
        from nvtxbridge.report.readers import ncu

        return ncu.read(file, since)
    if sort:
        from nvtxbridge.report.readers import nsys

        return forks.without_recorded(file, (nsys.read_sqlite if sort == "export" else nsys.read_report)(file, since))
    raise Error(why_unreadable(file))


class _Loading:
    def __init__(self, inputs: Inputs, by: str, since: Since | None) -> None:
        self._inputs, self._since = inputs, since
        self._builder, self._recordings = Builder(by), recording.Reader(by, since)
        self._notes = list(inputs.notes)
        self._faults: list[Error] = []
        self._sources: list[Source] = []
        self._read_any = False

    def add(self, files: list[Path]) -> None:
        """Reads the first whole one of a profile's files."""
        faults: list[Error] = []
        for file in files:
            sort = self._inputs.sorts[file]
            try:  # all of a file's processes or none
                is_own = sort == "recording"
                processes = [self._recordings.read(file)] if is_own else list(_read_nsight(file, sort, self._since))
            except Error as error:
                faults.append(error)
                continue
            self._notes += (f"{fault}. Read {file} instead." for fault in faults)
            self._read_any = True
            for process in processes:
                runs.split_off_repeat(process.source)
                forks.note_gpu_work(file, process)
                self._sources.append(process.source)
                self._builder.add(process)
            if self._recordings.is_full:
                self._add_sums()
            return
        self._faults.append(faults[-1])

    def _add_sums(self) -> None:
        for source, paths in self._recordings.take_sums():
            self._builder.add_sum(source, paths)

    def _losses(self) -> Iterator[str]:
        yield from self._inputs.losses
        yield from (f"Left out: {fault}." for fault in self._faults[:_MOST_LEFT_OUT])
        if self._faults[_MOST_LEFT_OUT:]:
            yield f"Left out: {len(self._faults) - _MOST_LEFT_OUT} more files that cannot be read."
        planned, found = max(self._inputs.repeats.values(), default=1), {source.repeat for source in self._sources}
        if len(found) < planned > 1:
            yield f"Only {len(found)} of the run's {planned} repeats left a profile."

    def _note_since(self, since: Since) -> None:
        found = [source.since_found or 0 for source in self._sources]
        if max(found, default=0) < since.number:
            has = f"has only {max(found)} of" if any(found) else "has no range called"
            raise Error(f"--from {since.name}:{since.number}: the run {has} {since.name}")
        note = f"Only what began with or after call {since.number} of {since.name} is counted."
        if short := sum(count < since.number for count in found):
            note += f" {short} of {len(found)} processes never got that far, and are left out."
        self._notes.append(note)

    def finish(self, fold: bool) -> Report:
        if self._faults and not self._read_any:
            raise self._faults[0]
        self._add_sums()
        if self._since:
            self._note_since(self._since)
        return self._builder.finish(self._notes, list(self._losses()), folding.families if fold else None)


def load(
    *paths: str | os.PathLike[str],
    run: str | None = None,
    progress: Progress | None = None,
    by: str = "name",
    since: str | None = None,
    fold: bool = False,
) -> Report:
    """Read recordings, `.nsys-rep`, `.sqlite`, `.ncu-rep` and `.ncu-repz` files, and folders of them.

    Of a folder with several runs' recordings, the newest run is read, or the one that `run` names, or "all".
    `by`, `since` and `fold` mean what --by, --from and --fold mean. `progress(done, total)` is called as files are
    read. A file that cannot be read is named in `Report.losses`; if that leaves none, it raises nvtxbridge.Error.
    """
    if not paths:
        raise TypeError("load() needs a path")
    if "" in paths:  # as from a shell variable that is not set; Path would make it the current folder
        raise Error("a path is empty")
    if by not in SPLITS:
        raise Error(f"cannot split the rows by {by}; use one of {', '.join(SPLITS)}")
    start = None if since is None else parse_since(since)
    try:
        inputs = Inputs([Path(path) for path in paths], run)
        loading, profiles = _Loading(inputs, by, start), inputs.profiles()
        with symbols.remembering():
            for done, files in enumerate(profiles):
                if progress:
                    progress(done, len(profiles))
                loading.add(files)
    except OSError as error:
        raise Error(f"cannot read {error.filename or 'the input'}: {error.strerror or error}") from error
    return loading.finish(fold)
