"""Call sites for the launchers: saving the source lines of a run, and finding a line's launches in an earlier one."""

import argparse
import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common
from nvtxbridge.nsight.commands import BOOLEANS

if TYPE_CHECKING:
    from nvtxbridge.report import Report

_LINE = re.compile(r"(\S.*\.(py|c|cc|cpp|cxx|c\+\+|C|cu|cuh|h|hh|hpp|hxx|inl|ipp|tpp)):(\d+)")


def are_on(options: argparse.Namespace) -> bool:
    value = getattr(options, "NVTXBRIDGE_SITES", None) or os.environ.get("NVTXBRIDGE_SITES", "")
    return value.lower() not in BOOLEANS[::2]


def read_and_save(paths: Sequence[Path], run: str | None, stem: Path, written_as: str = "table") -> "Report":
    """Reading looks the native sites up in the binaries, which are sure to be there only now."""
    from nvtxbridge.report.symbols import binaries

    with binaries.remembering() as found:
        report = common.read(paths, run, written_as=written_as)
    try:
        for run_id, chains in found.items():
            binaries.save(stem, run_id, chains)
    except OSError as error:
        warn(f"the source lines will not outlive a rebuild: cannot write {error.filename}: {error.strerror}")
    return report


def save_for_rank(files: Sequence[Path], stem: Path) -> None:
    with contextlib.suppress(Error, OSError):  # the job's report will state any fault in these files
        if files:
            read_and_save(files, None, stem, "sites")


def as_line(kernel: str | None) -> str | None:
    """`--kernel`'s value as FILE:LINE, if it has that form."""
    found = _LINE.fullmatch(kernel or "")
    return found and f"{found[1].removeprefix('./')}:{int(found[3])}"


def focus_variables(place: str, report_folder: Path) -> dict[str, str]:
    """They make the library put a region called `place` around each launch from that line."""
    from nvtxbridge.report.symbols import binaries

    file, _, line = place.rpartition(":")
    if file.endswith(".py"):
        return {"NVTXBRIDGE_FOCUS": place}
    default = Path(common.DEFAULT_FOLDER)
    folders = {Path(), report_folder, default, *default.glob("*/")}
    offsets = binaries.offsets_of(os.path.normpath(file), int(line), folders)
    if not offsets:  # no error, since a kernel's own label may look like that
        warn(
            f"no earlier run of this build launched from {place}, so that is taken as a name. "
            "To find a C++ line, compile with -g and run `nvtxbridge record PROGRAM` in this folder first"
        )
    return {"NVTXBRIDGE_FOCUS": place, "NVTXBRIDGE_FOCUS_OFFSETS": ",".join(f"{at:x}" for at in sorted(offsets))}
