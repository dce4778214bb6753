"""The marker that a whole run has found, kept beside its profile for a later run of some steps."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge.report import runs
from nvtxbridge.report.model.windows import Cadence

if TYPE_CHECKING:
    from nvtxbridge.report import Report


class Marker(NamedTuple):
    name: str
    cadence: Cadence = Cadence()


def program_of(command: Sequence[str]) -> str:
    """The script or module of a Python. Otherwise the last program, since those before it only start it."""
    for before, word in zip(["", *command], command, strict=False):
        if word.endswith(".py") or (before == "-m" and not word.startswith("torch.distributed.")):
            return os.path.basename(word)
    programs = [word for word in command if os.sep in word and shutil.which(word)]
    return os.path.basename(programs[-1] if programs else command[0])


def _file(folder: Path, command: Sequence[str]) -> Path:
    return folder / f".{runs.as_file_name(program_of(command))}.nvtxloop"


def found_in(report: "Report | None") -> Marker | None:
    steps = report.shown.loop if report else None
    return Marker(steps.marker, steps.cadence) if steps and steps.marker and steps.cadence else None


def remember(folder: Path, command: Sequence[str], report: "Report | None") -> None:
    if marker := found_in(report):
        with contextlib.suppress(OSError):
            _file(folder, command).write_text(json.dumps({"marker": marker.name, **marker.cadence._asdict()}))


def recall(folders: Iterable[Path], command: Sequence[str]) -> Marker | None:
    for folder in folders:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            fields = json.loads(_file(folder, command).read_bytes())
            return Marker(str(fields["marker"]), Cadence(int(fields["before"]), int(fields["each"])))
    return None
