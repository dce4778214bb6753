"""Turns files and folders into one report. Files are told apart by their content."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nvtxbridge import _environment
from nvtxbridge._messages import Error
from nvtxbridge.report import runs
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers import ncu, recording

Reader = Callable[[Path], Iterator[Process]]
Progress = Callable[[int, int], None]


def _read_nsys(file: Path, is_export: bool) -> Iterator[Process]:
    from nvtxbridge.report.readers import nsys  # late: NumPy takes longer to import than a recording to read

    return nsys.read_sqlite(file) if is_export else nsys.read_report(file)


def _is_other_database(file: Path) -> bool:
    from nvtxbridge.report.readers import nsys_tables

    return nsys_tables.is_other_database(file)


_read_export = functools.partial(_read_nsys, is_export=True)
_READERS: dict[bytes, Reader] = {
    recording.MAGIC: recording.read,
    b"SQLite format 3\0": _read_export,
    b"NVIDIA Tegra Profiler Report": functools.partial(_read_nsys, is_export=False),
    b"NVR\0": ncu.read,
}
_SUFFIXES = (recording.SUFFIX, ".nsys-rep", ".ncu-rep")


def _reader_for(file: Path) -> Reader | None:
    with file.open("rb") as opened:
        start = opened.read(32)
    return next((reader for magic, reader in _READERS.items() if start.startswith(magic)), None)


def is_profile(path: str) -> bool:
    return os.path.isfile(path) and _reader_for(Path(path)) is not None


def _unreadable(file: Path) -> str:
    if file.stat().st_size == 0:
        return f"{file} is empty"
    if file.suffix == ".qdstrm":
        return f"{file} is nsys's raw stream, which only that version's QdstrmImporter turns into a report"
    return f"{file} is neither a recording nor a report of Nsight Systems or Nsight Compute"


def _is_duplicate(file: Path, readers: dict[Path, Reader]) -> bool:
    """A report and its export are one profile. The export is quicker to read, unless it is out of date."""
    report, export = file.with_suffix(".nsys-rep"), file.with_suffix(".sqlite")
    if file not in (report, export) or report not in readers or export not in readers:
        return False
    return file == (report if export.stat().st_mtime >= report.stat().st_mtime else export)


def _usable(files: Iterable[Path], notes: list[str]) -> Iterator[tuple[Path, Reader]]:
    """A folder may hold other things, and files of processes that died as they made them."""
    for file in filter(Path.is_file, files):
        reader = _reader_for(file)
        if reader is recording.read and file.stat().st_size < recording.HEADER_BYTES:
            notes.append(f"Left out: {file} is cut off inside its header.")
        elif reader and not (reader is _read_export and _is_other_database(file)):
            yield file, reader
        elif not reader and file.suffix in (*_SUFFIXES, ".sqlite", ".qdstrm"):
            notes.append(f"Left out: {_unreadable(file)}.")


def _inputs_in(folder: Path, run: str | None, notes: list[str]) -> dict[Path, Reader]:
    # Where the run's id is in its files' names, other runs' files need not even be readable.
    named = list(folder.glob(f"*{run}*")) if run and re.fullmatch(_environment.RUN_ID_PATTERN, run) else []
    files = sorted(named or folder.iterdir())
    stamps = [file for file in files if file.suffix == runs.STAMP_SUFFIX]
    found = runs.Runs(folder, stamps)
    files += (file for job in found.job_folders if job.is_dir() for file in sorted(job.iterdir()))
    readers = dict(_usable(files, notes))
    if not readers and not stamps:
        raise Error(f"{folder} holds no recording and no Nsight report" + "".join(f". {note}" for note in notes))
    for file, reader in readers.items():
        found.add(file, reader is recording.read)
    return {file: readers[file] for file in found.choose(readers, run, notes)}


def _inputs(paths: list[Path], run: str | None, notes: list[str]) -> dict[Path, Reader]:
    if run not in (None, "all") and not any(map(Path.is_dir, paths)):
        raise Error(f"cannot pick the run {run}: that needs a folder")
    readers: dict[Path, Reader] = {}
    for given in paths:
        # As the profilers' -o takes it, without the suffix.
        path = next(filter(Path.exists, (Path(f"{given}{suffix}") for suffix in ("", *_SUFFIXES))), given)
        if path.is_dir():
            readers |= _inputs_in(path, run, notes)
        elif path.exists() and not path.is_file():
            raise Error(f"{path} is not a regular file")
        elif reader := _reader_for(path):
            readers[path] = reader
        else:
            raise Error(_unreadable(path))
    once = {file.resolve(): file for file in readers if not _is_duplicate(file, readers)}
    return {file: readers[file] for file in once.values()}


def load(*paths: str | os.PathLike[str], run: str | None = None, progress: Progress | None = None) -> Report:
    """Read recordings, `.nsys-rep`, `.sqlite` and `.ncu-rep` files, and folders of them.

    Of a folder with several runs' recordings, the newest run is read, or the one that `run` names, or "all".
    `progress(done, total)` is called as files are read. Raises nvtxbridge.Error for a file that cannot be read.
    """
    if not paths:
        raise TypeError("load() needs a path")
    if "" in paths:  # as from a shell variable that is not set; Path would make it the current folder
        raise Error("a path is empty")
    notes: list[str] = []
    builder = Builder()
    try:
        readers = _inputs([Path(path) for path in paths], run, notes)
        for done, (file, reader) in enumerate(readers.items()):
            if progress:
                progress(done, len(readers))
            for process in reader(file):
                builder.add(process)
    except OSError as error:
        raise Error(f"cannot read {error.filename or 'the input'}: {error.strerror or error}") from error
    return builder.finish(notes)
