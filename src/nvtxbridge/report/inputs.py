"""Finds the files that a report is made from, and the reader of each. Files are told apart by their content."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from nvtxbridge import _environment
from nvtxbridge._messages import Error
from nvtxbridge.report import forks, runs
from nvtxbridge.report.readers import recording

_SORTS = {
    recording.MAGIC: "recording",
    b"SQLite format 3\0": "export",
    b"NVIDIA Tegra Profiler Report": "nsys",
    b"NVR\0": "ncu",
}
_ZSTD = b"\x28\xb5\x2f\xfd"
_SUFFIXES = (recording.SUFFIX, ".nsys-rep", ".ncu-rep", ".ncu-repz")


def sort_of(file: Path) -> str | None:
    with file.open("rb") as opened:
        start = opened.read(32)
    if start.startswith(_ZSTD):
        from nvtxbridge.report.readers import ncu_file

        return "ncu" if ncu_file.is_compressed_report(file) else None
    return next((sort for magic, sort in _SORTS.items() if start.startswith(magic)), None)


def is_profile(path: str) -> bool:
    return os.path.isfile(path) and sort_of(Path(path)) is not None


def why_unreadable(file: Path) -> str:
    if file.stat().st_size == 0:
        cause = ": its process could not write it, as on a full disk" if file.suffix == recording.SUFFIX else ""
        return f"{file} is empty{cause}"
    if file.suffix == ".qdstrm":
        return f"{file} is nsys's raw stream, which only that version's QdstrmImporter turns into a report"
    return f"{file} is neither a recording nor a report of Nsight Systems or Nsight Compute"


def _is_meant_as_profile(file: Path) -> bool:
    return file.suffix in (*_SUFFIXES, ".sqlite", ".qdstrm")


def _is_other_database(file: Path) -> bool:
    from nvtxbridge.report.readers import nsys_tables

    return nsys_tables.is_other_database(file)


def _profiles_among(files: Iterable[Path]) -> dict[Path, str | None]:
    """A folder may hold other things. The sort is None for what only its suffix calls a profile."""
    found: dict[Path, str | None] = {}
    for file in filter(Path.is_file, files):
        sort = sort_of(file)
        if not (sort == "export" and _is_other_database(file)) and (sort or _is_meant_as_profile(file)):
            found[file] = sort
    return found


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
        self.sorts: dict[Path, str | None] = {}
        self.repeats: dict[str, int] = {}
        """How often each run that was chosen was meant to be repeated."""
        if run not in (None, "all") and not any(map(Path.is_dir, paths)):
            raise Error(f"cannot pick the run {run}: that needs a folder")
        for path in (path for given in paths for path in _spellings(given)):
            if path.is_dir():
                self._add_folder(path, run)
            elif path.exists() and not path.is_file():
                raise Error(f"{path} is not a regular file")
            elif (sort := sort_of(path)) or _is_meant_as_profile(path):
                self.sorts[path] = sort
            else:
                raise Error(why_unreadable(path))
        for file in [file for file, sort in self.sorts.items() if sort in ("nsys", "export")]:
            self.sorts |= _profiles_among(forks.recordings_of(file))

    def _add_folder(self, folder: Path, run: str | None) -> None:
        # Where the run's id is in its files' names, other runs' files need not even be readable.
        named = list(folder.glob(f"*{run}*")) if run and re.fullmatch(_environment.RUN_ID_PATTERN, run) else []
        files = sorted(named or folder.iterdir(), key=str)
        stamps = [file for file in files if file.suffix == runs.STAMP_SUFFIX]
        found = runs.Runs(folder, stamps)
        files += (file for job in found.job_folders if job.is_dir() for file in sorted(job.iterdir()))
        sorts = _profiles_among(files)
        if not sorts and not stamps:
            raise Error(f"{folder} holds no recording and no Nsight report")
        for file, sort in sorts.items():
            found.add(file, sort == "recording")
        self.sorts |= {file: sorts[file] for file in found.choose(sorts, run, self.notes)}
        self.repeats |= found.chosen_repeats
        self.losses += found.losses

    def profiles(self) -> list[list[Path]]:
        """Each profile once, with the files that hold it in the order in which to try them."""
        forms: dict[object, dict[Path, Path]] = {}
        for file in self.sorts:
            status = file.stat()
            if file.suffix in (".nsys-rep", ".sqlite"):  # a report and its export are one profile
                real = file.resolve()
                forms.setdefault(real.with_suffix(""), {})[real] = file
            else:
                forms.setdefault((status.st_dev, status.st_ino or file), {file: file})
        return [_best_first(list(files.values())) for files in forms.values()]


def _best_first(files: list[Path]) -> list[Path]:
    """The export is quicker to read, unless it is older than the report and so may be of an earlier run."""
    if len(files) < 2:
        return files
    report, export = sorted(files, key=lambda file: file.suffix)[:2]
    return [export, report] if export.stat().st_mtime >= report.stat().st_mtime else [report]
