"""`--steps A:B` and `--on-demand` of the launchers: which steps the library is to collect, and by which marker."""

import argparse
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from nvtxbridge import _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import markers
from nvtxbridge.cli.markers import Marker
from nvtxbridge.report.model.windows import Cadence
from nvtxbridge.report.readers.bridge import step_counts
from nvtxbridge.report.readers.bridge.step_counts import Count

_VARIABLE = "NVTXBRIDGE_WINDOW"  # c/core/window/window.c reads it
_TO_THE_END = 1 << 60


class Plan(NamedTuple):
    first: int
    last: int
    """Both are 0 for windows on demand."""
    marker: Marker | None
    is_recalled: bool

    @property
    def is_on_demand(self) -> bool:
        return not self.first

    def shortfall(self, counts: list[Count]) -> str | None:
        last = max((count.header.last for count in counts), default=0)
        if last and (last >= self.last or self.last == _TO_THE_END):
            return None
        if last:
            return f"the program ended after step {last:,}, so the window has only steps {self.first:,} to {last:,}"
        if any(count.steps >= self.first for count in counts):  # the profiler has failed, and that is told elsewhere
            return None
        origin = ", which an earlier run found" if self.is_recalled else ""
        return f"step {self.first:,} never ended: {step_counts.why_no_window(counts, origin)}"

    def warn_of_shortfall(self, counts: list[Count]) -> None:
        if shortfall := self.shortfall(counts):
            warn(shortfall)


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(on_demand=False)
    parser.add_argument("--steps", metavar="A:B", help="collect only these steps, from 1 and including B")


def plan(options: argparse.Namespace, folders: Iterable[Path], changes: Mapping[str, str]) -> Plan | None:
    """`folders` may hold an earlier run."""
    if options.steps in (None, "all") and not options.on_demand:
        return None
    from nvtxbridge.report.steady import parse_choice

    option, variables = "--on-demand" if options.on_demand else "--steps", {**os.environ, **changes}
    if options.on_demand and (options.steps or options.repeat > 1):
        raise Error("--on-demand cannot go with --steps or --repeat; give the steps to `nvtxbridge capture`")
    if _native.missing or variables.get("NVTX_DISABLE"):
        raise Error(f"{option} needs the bridge: {_native.missing or 'NVTX_DISABLE is set'}")
    if variables.get("NVTXBRIDGE_CAPTURE"):
        raise Error(f"{option} chooses what is collected, so it cannot go with --capture")
    choice = parse_choice(options.steps, None)
    first, last = (min(number, _TO_THE_END) for number in (choice.first or 0, choice.last or _TO_THE_END))
    given, recalled = variables.get("NVTXBRIDGE_MARKER"), markers.recall(folders, options.command)
    marker = Marker(given) if given else recalled
    return Plan(first, last if first else 0, marker, bool(recalled and not given))


def variables(plan: Plan | None, tool: str, folder: Path) -> dict[str, str]:
    """The processes keep their counts in that folder."""
    if not plan:
        return {_VARIABLE: ""} if os.environ.get(_VARIABLE) else {}
    before, each = plan.marker.cadence if plan.marker else Cadence()
    marker = {"NVTXBRIDGE_MARKER": plan.marker.name} if plan.marker else {}
    return marker | {_VARIABLE: f"{tool} {plan.first} {plan.last} {before} {each} {folder.absolute()}"}


def counts_in(folder: Path, prefix: str = "") -> list[Count]:
    return [count for file in folder.glob(f"{prefix}*{step_counts.SUFFIX}") for count in step_counts.read(file)]
