"""Finds the files that a report is made from, and the reader of each. Files are told apart by their content."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nvtxbridge import _environment, _forks
from nvtxbridge._messages import Error
from nvtxbridge.report import forks, runs, trace_runs
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.readers import formats, recording
from nvtxbridge.report.readers.bridge import step_counts
from nvtxbridge.report.readers.formats import Format, format_of

_SUFFIXES = (recording.SUFFIX, ".nsys-rep", ".ncu-rep", ".ncu-repz")


class Batch(NamedTuple):
    """Profiles whose processes get their roles together: a report with its forks, or the recordings of one rank."""

    profiles: list[list[Path]]
    """Each with the files that hold it, in the order in which to try them."""
    run_has_ranks: bool


class _Rank(NamedTuple):
    run: str
    repeat: int | None
    rank: int | None


def is_profile(path: str) -> bool:
    return os.path.isfile(path) and format_of(Path(path)) is not None


def why_unreadable(file: Path) -> str:
    if file.stat().st_size == 0:
        cause = ": its process could not write it, as on a full disk" if file.suffix == recording.SUFFIX else ""
        return f"{file} is empty{cause}"
    if file.suffix == ".qdstrm":
        return f"{file} is nsys's raw stream, which only that version's QdstrmImporter turns into a report"
    format_of(file)  # raises if it cannot be opened
    return f"{file} is neither a recording nor a report of Nsight Systems, Nsight Compute or PyTorch's profiler"


def _is_named_as_trace(file: Path) -> bool:
    return ".pt.trace.json" in file.name


def _is_meant_as_profile(file: Path) -> bool:
    return file.suffix in (*_SUFFIXES, ".sqlite", ".qdstrm") or _is_named_as_trace(file)


def _is_other_database(file: Path) -> bool:
    from nvtxbridge.report.readers.nsys import export  # late: it needs NumPy

    return export.is_other_database(file)


def _spellings(given: Path) -> list[Path]:
    """A path may lack its suffix, as the profilers' -o takes it, and then stands for all its repeats too."""
    for path in (Path(f"{given}{suffix}") for suffix in ("", *_SUFFIXES)):
        if path.exists():
            return [path]
    repeats = map(Path, glob.glob(f"{glob.escape(str(given))}.rep[0-9]*"))
    return sorted(path for path in repeats if path.suffix in _SUFFIXES) or [given]


class Inputs:
    def __init__(self, paths: list[Path], run: str | None) -> None:
        self.notes: list[str] = []
        self.losses: list[str] = []
        self.formats: dict[Path, Format | None] = {}
        """It is None for what only its name calls a profile."""
        self._headers: dict[Path, Source | None] = {}
        self.repeats: dict[str, int] = {}
        """How often each run that was chosen was meant to be repeated."""
        self._traces_by_folder: dict[Path, set[Path]] = {}
        self._named: set[Path] = set()
        if run not in (None, "all") and not any(map(Path.is_dir, paths)):
            raise Error(f"cannot pick the run {run}: that needs a folder")
        for path in (path for given in paths for path in _spellings(given)):
            if path.is_dir():
                self._add_folder(path, run)
            elif path.exists() and not path.is_file():
                raise Error(f"{path} is not a regular file")
            elif (format := format_of(path)) or _is_meant_as_profile(path):
                self.formats[path] = format
                self._named.add(path)
            else:
                raise Error(why_unreadable(path))
        for file, format in list(self.formats.items()):
            if format in (formats.NSYS_REPORT, formats.NSYS_EXPORT):
                self.formats |= self._profiles_among(forks.recordings_of(file))
        counts = dict.fromkeys(file.with_suffix(step_counts.SUFFIX) for file in self.formats)
        if damaged := list(filter(step_counts.is_damaged, counts)):
            files = f"{damaged[0]} and {len(damaged) - 1} more are" if damaged[1:] else f"{damaged[0]} is"
            self.losses.append(f"{files} damaged, so the window's place in the job may be missing.")

    def _profiles_among(self, files: Iterable[Path]) -> dict[Path, Format | None]:
        """A folder may hold other things."""
        found: dict[Path, Format | None] = {}
        for file in filter(os.path.isfile, files):
            try:
                format = format_of(file)
            except OSError as error:
                format = None
                if not _is_meant_as_profile(file):
                    self.notes.append(f"Skipped {file}, which cannot be read: {error.strerror}.")
            if (format or _is_meant_as_profile(file)) and not (
                format is formats.NSYS_EXPORT and _is_other_database(file)
            ):
                found[file] = format
        return found

    def _header(self, file: Path, format: Format | None) -> Source | None:
        """Of a recording. The reader will name one that is damaged."""
        if format is formats.RECORDING and file not in self._headers:
            try:
                self._headers[file] = source = recording.describe(file)
                runs.split_off_repeat(source)
            except Error:
                self._headers[file] = None
        return self._headers.get(file)

    def _without_stray_traces(self, found: dict[Path, Format | None], folder: Path) -> dict[Path, Format | None]:
        """A program may write traces of its own beside its profile. They show the same work again."""
        others = {
            file: format
            for file, format in found.items()
            if format is not formats.KINETO and not _is_named_as_trace(file)
        }
        if not any(others.values()) or len(others) == len(found):
            return found
        self.notes.append(f"The traces of PyTorch's profiler in {folder} are left out. Name them to read them.")
        return others

    def _add_folder(self, folder: Path, run: str | None) -> None:
        # Where the run's id is in its files' names, other runs' files need not even be readable.
        named = list(folder.glob(f"*{run}*")) if run and re.fullmatch(_environment.RUN_ID_PATTERN, run) else []
        files = sorted(named or folder.iterdir(), key=str)
        stamps = [file for file in files if file.suffix == runs.STAMP_SUFFIX and os.path.isfile(file)]
        found = runs.Runs(folder, stamps)
        files += (file for job in found.job_folders if job.is_dir() for file in sorted(job.iterdir()))
        profiles = self._without_stray_traces(self._profiles_among(files), folder)
        if not profiles and not stamps:
            lack = f"{folder} holds no recording, no Nsight report and no PyTorch trace."
            raise Error(" ".join([lack, *self.notes]).rstrip("."))
        traces = {file for file, format in profiles.items() if format is formats.KINETO}
        if traces and run != "all" and not (run and stamps):
            self._traces_by_folder[folder] = traces
            run = None  # only their events tell their runs
        for file, format in profiles.items():
            found.add(file, self._header(file, format))
        self.formats |= {file: profiles[file] for file in found.choose(profiles, run, self.notes)}
        self.repeats |= found.chosen_repeats
        self.losses += found.losses
        for chosen in found.chosen_repeats:
            self._note_missed_window(files, runs.as_file_name(chosen))

    def drop_other_runs(self, sources: list[Source], run: str | None) -> bool:
        """Takes what was read, and keeps one run of each folder's traces. True if that leaves any file out."""
        count = len(self.formats)
        for folder, files in self._traces_by_folder.items():
            if found := trace_runs.newest_first(source for source in sources if Path(source.file) in files):
                del found[runs.pick(folder, list(found), run, self.notes)]
                for file in {Path(source.file) for others in found.values() for source in others} - self._named:
                    self.formats.pop(file, None)
        return len(self.formats) < count

    def _note_missed_window(self, files: list[Path], run: str) -> None:
        own = (file for file in files if file.suffix == step_counts.SUFFIX and file.name.startswith(f"{run}."))
        missed = []
        for count in (count for file in own for count in step_counts.read(file)):
            if count.header.first:
                return
            missed.append(count)
        if missed:
            self.losses.append(f"The run never reached the steps to record: {step_counts.why_no_window(missed)}.")

    def _profiles(self) -> list[list[Path]]:
        """Each profile once, with the files that hold it in the order in which to try them."""
        forms: dict[object, dict[Path, Path]] = {}
        for file in sorted(self.formats, key=str):  # the result must not depend on the order of the paths
            status = file.stat()
            if file.suffix in (".nsys-rep", ".sqlite"):  # a report and its export are one profile
                real = file.resolve()
                forms.setdefault(real.with_suffix(""), {})[real] = file
            else:
                forms.setdefault((status.st_dev, status.st_ino or file), {file: file})
        return [_best_first(list(files.values())) for files in forms.values()]

    def _rank_of(self, file: Path) -> _Rank | None:
        header = self._header(file, self.formats[file])
        return _Rank(header.run, header.repeat, header.rank) if header and header.run else None

    def batches(self) -> list[Batch]:
        profiles = self._profiles()
        reports = (files[0] for files in profiles if files[0].suffix in (".nsys-rep", ".sqlite"))
        report_of_folder = {report.with_suffix(_forks.SUFFIX): report for report in reports}
        members: dict[Path | _Rank, list[list[Path]]] = {}
        for files in profiles:
            key = report_of_folder.get(files[0].parent) or self._rank_of(files[0]) or files[0]
            members.setdefault(key, []).append(files)
        with_ranks = {(key.run, key.repeat) for key in members if isinstance(key, _Rank) and key.rank is not None}
        return [
            Batch(own, isinstance(key, _Rank) and (key.run, key.repeat) in with_ranks) for key, own in members.items()
        ]


def _best_first(files: list[Path]) -> list[Path]:
    """The export is quicker to read, unless it is older than the report and so may be of an earlier run."""
    if len(files) < 2:
        return files
    report, export = sorted(files, key=lambda file: file.suffix)[:2]
    return [export, report] if export.stat().st_mtime >= report.stat().st_mtime else [report]
