"""Turns files and folders into one report. Files are told apart by their content."""

import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.report.model import Builder, Report
from nvtxbridge.report.process import Process
from nvtxbridge.report.readers import ncu, recording

Reader = Callable[[Path], Iterator[Process]]
Progress = Callable[[int, int], None]


def _read_nsys(file: Path, is_export: bool) -> Iterator[Process]:
    from nvtxbridge.report.readers import nsys  # late: NumPy takes longer to import than a recording to read

    return nsys.read_sqlite(file) if is_export else nsys.read_report(file)


_READERS: dict[bytes, Reader] = {
    recording.MAGIC: recording.read,
    b"SQLite format 3\0": functools.partial(_read_nsys, is_export=True),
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


def _one_run(folder: Path, files: list[Path], run: str | None, notes: list[str]) -> list[Path]:
    runs: dict[str, list[Path]] = {}
    started: dict[str, int] = {}
    for file in files:
        source = recording.describe(file)
        runs.setdefault(source.run, []).append(file)
        started[source.run] = max(started.get(source.run, 0), source.origin_ns)
    if run == "all" or not runs:
        return files
    newest_first = sorted(runs, key=started.__getitem__, reverse=True)
    listed = ", ".join(newest_first[:5]) + (", ..." if len(runs) > 5 else "")
    if run is not None and run not in runs:
        raise Error(f"{folder} holds no run {run}; it has {listed}")
    if run is None and len(runs) > 1:
        notes.append(f"{folder} holds {len(runs)} runs ({listed}). This is the newest; --run takes an id, or all.")
    return runs[newest_first[0] if run is None else run]


def _is_duplicate(file: Path, readers: dict[Path, Reader]) -> bool:
    """A report and its export are one profile. The export is quicker to read, unless it is out of date."""
    report, export = file.with_suffix(".nsys-rep"), file.with_suffix(".sqlite")
    if file not in (report, export) or report not in readers or export not in readers:
        return False
    return file == (report if export.stat().st_mtime >= report.stat().st_mtime else export)


def _inputs_in(folder: Path, run: str | None, notes: list[str]) -> dict[Path, Reader]:
    readers = {}
    for file in sorted(folder.glob(f"{run}*") if run and _names_files(folder, run) else folder.iterdir()):
        if file.is_file() and (reader := _reader_for(file)):
            readers[file] = reader
        elif file.is_file() and file.suffix in _SUFFIXES:
            notes.append(f"Left out: {_unreadable(file)}.")
    recordings = [file for file, reader in readers.items() if reader is recording.read]
    left_out = set(recordings) - set(_one_run(folder, recordings, run, notes))
    if not readers:
        raise Error(f"{folder} holds no recording and no Nsight report" + "".join(f". {note}" for note in notes))
    return {file: reader for file, reader in readers.items() if file not in left_out}


def _names_files(folder: Path, run: str) -> bool:
    """Where the run's id is in its files' names, other runs' files need not even be readable."""
    return run.replace("-", "").isalnum() and any(folder.glob(f"{run}.*{recording.SUFFIX}"))


def _inputs(paths: list[Path], run: str | None, notes: list[str]) -> dict[Path, Reader]:
    readers: dict[Path, Reader] = {}
    for path in paths:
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
