"""What several verbs share: argument types, reading with a progress bar, and writing."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias

from nvtxbridge._messages import Error, warn

if TYPE_CHECKING:
    from nvtxbridge.report import Report

Verbs: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
DEFAULT_FOLDER = "nvtxbridge-out"
_TABLE_ROWS = 25


def add_verb(
    verbs: Verbs, name: str, run: Callable[[argparse.Namespace], int], purpose: str
) -> argparse.ArgumentParser:
    parser = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False)
    parser.set_defaults(run=run)
    return parser


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is not a whole number of at least {least}")
        return int(text)

    return whole_number


def percentage(text: str) -> float:
    value = float(text.removesuffix("%"))
    if value < 0 or not math.isfinite(value):
        raise ValueError(text)
    return value


def prepare_folder(folder: Path) -> None:
    import tempfile

    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "it is a file, not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Error(f"cannot write in {folder}: {reason}") from error


@contextlib.contextmanager
def progress_bar(task: str) -> Iterator[Callable[[float, int], None]]:
    """On a terminal, and only once the work has taken a moment."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    import threading

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    bar = Progress(
        task, BarColumn(), TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
    )
    identity = bar.add_task(task, total=None)
    delay = threading.Timer(0.5, bar.start)
    delay.start()
    try:
        yield lambda done, total: bar.update(identity, completed=done, total=total if done or total > 1 else None)
    finally:
        delay.cancel()
        delay.join()
        if bar.live.is_started:
            bar.stop()


def prepare_to_only_read() -> None:
    """For the verbs that start no program, which would inherit this."""
    import gc

    gc.disable()  # a report has no cycles, and looking for them in a large one takes a third of the time
    # No report uses NumPy's BLAS. Its threads need much address space, and it exits with 1 if they get none.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"


def read(paths: Sequence[str | Path], run: str | None = None, **options: Any) -> Report:
    """Takes the options of `load`."""
    from nvtxbridge.report import load

    with progress_bar("Reading") as progress:
        return load(*paths, run=run, progress=progress, **options)


def print_table(report: Report, *paths: Path, out: TextIO | None = None) -> None:
    """A run's closing table. A launcher's goes to stderr, since stdout is the program's."""
    import shlex

    from nvtxbridge.report import fold, write

    top = None if report.shown.loop else _TABLE_ROWS
    if out:
        write(fold(report)[0], out, "table", top=top)
    elif sys.stderr:  # if it is closed, print would take stdout
        with contextlib.suppress(OSError):
            print(file=sys.stderr)
            write(fold(report)[0], sys.stderr, "table", top=top)
    split = "" if report.by == "name" else f" --by {report.by}"
    warn(f"more with: nvtxbridge report {shlex.join(map(str, paths))}{split}")


@contextlib.contextmanager
def output_file(name: str | None) -> Iterator[TextIO]:
    """Replaces the file only once the new one is whole."""
    if name in (None, "-"):
        yield sys.stdout
        return
    target = Path(os.path.realpath(str(name)))
    is_special = os.path.exists(str(name)) and not target.is_file()  # such as /dev/stdout
    draft = Path(str(name)) if is_special else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out:
            yield out
        if not is_special:
            draft.replace(target)
    except OSError as error:
        raise Error(f"cannot write {name}: {error.strerror}") from error
    finally:
        if not is_special:
            with contextlib.suppress(OSError):
                draft.unlink()
