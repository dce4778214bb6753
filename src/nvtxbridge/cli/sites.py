"""Call sites for the launchers: saving the source lines of a run."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common
from nvtxbridge.nsight.commands import BOOLEANS

if TYPE_CHECKING:
    from nvtxbridge.report import Report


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


def save_for_rank(files: Sequence[Path], stem: Path) -> "Report | None":
    with contextlib.suppress(Error, OSError):  # the job's report will state any fault in these files
        if files:
            return read_and_save(files, None, stem, "sites")
    return None
