"""What a launcher does with a profiler's reports."""

import importlib.util
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge._messages import warn
from nvtxbridge.cli import common, diagnosis, sites
from nvtxbridge.nsight import commands, discovery

if TYPE_CHECKING:
    from nvtxbridge.report import Report


def show(reports: Sequence[Path], command: Sequence[str], changes: Mapping[str, str], by_line: bool) -> "Report | None":
    first = reports[0]
    if first.suffix in commands.NCU.suffixes and not importlib.util.find_spec("ncu_report"):
        warn(f"wrote {first}. For its table here: pip install ncu-report")
        return None
    report = common.read(reports, by="line") if by_line else sites.read_and_save(reports, None, first.with_suffix(""))
    if not (report.all_rows or report.measured_regions):
        warn(f"{first} has no range of the bridge. {' '.join(report.losses) or diagnosis.cause(command, changes)}")
        return None
    common.print_table(report, *reports)
    # Plain CUDA, or a program with ranges of its own, needs nothing of the bridge.
    if not report.from_bridge and (cause := diagnosis.known_cause(command, changes)):
        warn(f"{first} has no range of the bridge. {cause}")
    return report


def open_gui(tool: str, report: Path) -> None:
    gui = discovery.find(f"{tool}-ui")
    quiet = subprocess.DEVNULL
    subprocess.Popen([gui.path, report.absolute()], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
