"""The marker that a whole run has found, kept beside its profile for a later run of some steps."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge._messages import DAMAGED
from nvtxbridge.report import runs
from nvtxbridge.report.model.windows import Cadence

if TYPE_CHECKING:
    from nvtxbridge.report import Report

_MOST_CALLS, _NAME = 1 << 32, re.compile(rb"[^\0]{1,16384}")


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
        with contextlib.suppress(OSError, *DAMAGED):
            fields = json.loads(_file(folder, command).read_bytes())
            name, before, each = str(fields["marker"]), int(fields["before"]), int(fields["each"])
            # It must fit into a variable, and into the library's numbers.
            if 0 <= before < _MOST_CALLS and 0 < each < _MOST_CALLS and _NAME.fullmatch(os.fsencode(name)):
                return Marker(name, Cadence(before, each))
    return None
