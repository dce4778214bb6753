"""Turns files and folders into one report. Files are told apart by their content."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from nvtxbridge import _environment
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


def _run_of(file: Path, reader: Reader | None) -> tuple[str, int] | None:
    """A recording names its run. A launcher puts the id into the file's name, unless the user chose the name."""
    if reader is recording.read:
        source = recording.describe(file)
        return source.run, source.origin_ns
    found = re.search(_environment.RUN_ID_PATTERN, file.name)
    return (found[0], file.stat().st_mtime_ns) if found else None


def _other_runs(folder: Path, files: dict[Path, Reader | None], run: str | None, notes: list[str]) -> set[Path]:
    runs = {file: found for file, reader in files.items() if (found := _run_of(file, reader))}
    newest_first = list(dict.fromkeys(name for name, _ in sorted(runs.values(), key=lambda found: -found[1])))
    if run == "all" or not runs:
        return set()
    listed = ", ".join(newest_first[:5]) + (", ..." if len(newest_first) > 5 else "")
    if run is not None and run not in newest_first:
        raise Error(f"{folder} holds no run {run}; it has {listed}")
    if run is None and len(newest_first) > 1:
        notes.append(
            f"{folder} holds {len(newest_first)} runs ({listed}). This is the newest; --run takes an id, or all."
        )
    return {file for file, (name, _) in runs.items() if name != (run or newest_first[0])}


def _is_duplicate(file: Path, readers: dict[Path, Reader]) -> bool:
    """A report and its export are one profile. The export is quicker to read, unless it is out of date."""
    report, export = file.with_suffix(".nsys-rep"), file.with_suffix(".sqlite")
    if file not in (report, export) or report not in readers or export not in readers:
        return False
    return file == (report if export.stat().st_mtime >= report.stat().st_mtime else export)


def _inputs_in(folder: Path, run: str | None, notes: list[str]) -> dict[Path, Reader]:
    files: dict[Path, Reader | None] = {}
    # Where the run's id is in its files' names, other runs' files need not even be readable.
    named = list(folder.glob(f"*{run}*")) if run and re.fullmatch(_environment.RUN_ID_PATTERN, run) else []
    for file in sorted(file for file in named or folder.iterdir() if file.is_file()):
        if (reader := _reader_for(file)) or file.suffix == _environment.EMPTY_RUN_SUFFIX:
            files[file] = reader
        elif file.suffix in _SUFFIXES:
            notes.append(f"Left out: {_unreadable(file)}.")
    if not files:
        raise Error(f"{folder} holds no recording and no Nsight report" + "".join(f". {note}" for note in notes))
    left_out = _other_runs(folder, files, run, notes)
    return {file: reader for file, reader in files.items() if reader and file not in left_out}


def _inputs(paths: list[Path], run: str | None, notes: list[str]) -> dict[Path, Reader]:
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
