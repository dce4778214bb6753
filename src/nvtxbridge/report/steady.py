"""Gathers the steps of a run's main processes into the report of its steady state."""

import collections
import dataclasses
import re
from typing import TYPE_CHECKING

from nvtxbridge._messages import Error
from nvtxbridge.report.analysis import outside_steps, steps_from_totals
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.process import Process, Source
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Choice, Steps
from nvtxbridge.report.model.summary import summarized, without_helpers

if TYPE_CHECKING:
    from nvtxbridge.report.model.communication import Party

# What the steps have figures of their own for. The rest holds for the whole run.
_OWN = (
    "rows",
    "kernels",
    "transfers",
    "paths",
    "sources",
    "ranks",
    "gaps",
    "repeats",
    "kernel_balance",
    "kernel_launches",
)


def parse_choice(steps: str | None, marker: str | None) -> Choice:
    if steps in (None, "all"):
        return Choice(marker, 1 if steps else None)
    first, _, last = str(steps).partition(":")
    if not (re.fullmatch(r"\d{1,18}:\d{0,18}", str(steps)) and 1 <= int(first) <= int(last or first)):
        raise Error(f"--steps takes A:B with A from 1 up to B, such as 3:10, or all, and not {steps}")
    return Choice(marker, int(first), int(last) if last else None, restricts=True)


class _Group:
    """The processes that have a loop, or those that have none."""

    def __init__(self, by: str) -> None:
        self.builder = Builder(by)
        self.steps: Steps | None = None
        self.processes = self.windows = 0
        self._seen: dict[str, int] = collections.Counter()

    def add(self, steps: Steps, window: Process | None) -> None:
        if window:
            self.builder.add(window)
            if identity := window.source.identity:  # each of its files has some of its steps
                self._seen[identity] += steps.count
                steps.last += self._seen[identity] - steps.count
                steps.count = self._seen[identity]
        if self.steps:
            self.steps.add(steps)
        else:
            self.steps = steps
        self.processes, self.windows = self.processes + 1, self.windows + bool(window)


class Steady:
    def __init__(self, by: str, choice: Choice) -> None:
        self._choice, self._looping, self._others = choice, _Group(by), _Group(by)
        self._of_ranks: dict[tuple[str, int], int] = collections.Counter()
        """How many ranks have each marker and first step."""
        self._most_steps = self._unread = 0
        self._window_first: int | None = None
        self._parties: list[tuple[Source, Party]] = []

    def add(self, source: Source, timed: Process) -> None:
        """`timed` is that main process as its timeline gave it, if that was read."""
        steps, window = timed.steps, timed.steady
        if not steps:
            self._unread += bool(source.elapsed)
            return
        if timed.party:
            self._parties.append((source, timed.party))
        if window:
            window.source.run, window.source.repeat = source.run, source.repeat
        if not steps.marker:
            self._others.add(steps, window)
            return
        self._most_steps, self._window_first = max(self._most_steps, steps.count), steps.window_first
        if window:
            self._of_ranks[steps.marker, steps.first] += source.rank is not None
            self._looping.add(steps, window)

    def common_choice(self) -> Choice | None:
        """If the ranks have chosen different steps, their figures cannot be compared, and all must take these."""
        chosen = {pair: ranks for pair, ranks in self._of_ranks.items() if ranks}
        if len(chosen) < 2:
            return None
        markers = collections.Counter[str]()
        for (marker, _), ranks in sorted(chosen.items()):
            markers[marker] += ranks
        marker = markers.most_common(1)[0][0]
        first = max(first for own, first in chosen if own == marker)
        return self._choice._replace(marker=marker if len(markers) > 1 else self._choice.marker, first=first)

    def _from_totals(self, report: Report) -> Report | None:
        main = without_helpers(report)
        window = next(filter(None, (source.window for source in main.sources)), None)
        stored = window.marker if window else next(filter(None, (source.marker for source in main.sources)), None)
        found = steps_from_totals.steady(main, marker := self._choice.marker or stored)
        if found and (steps := found.steps) and window and window.first:
            steps.is_numbered = window.calls_per_step == 1 and marker == stored
            steps.window_first = window.first if steps.is_numbered else 1
            earlier = steps.window_first - 1
            steps.first, steps.last = steps.first + earlier, steps.last + earlier
        if found and all(repeats := [steps_from_totals.steady(repeat, marker) for repeat in main.repeats]):
            found.repeats = list(filter(None, repeats))
        return found

    def _of_group(self, report: Report, group: _Group) -> Report:
        built = group.builder.finish(families=lambda _: report.names.folded)
        found = dataclasses.replace(report, steps=group.steps, **{name: getattr(built, name) for name in _OWN})
        if report.names.studies or report.names.weighted_metrics:  # the steps' own builder has not seen them
            found = summarized(found)
        if missing := sum(bool(source.elapsed) for source in report.main_sources) - len(built.sources):
            found.notes = [*found.notes, f"{missing} of the main processes lack these steps, and are left out of them."]
        return found

    def _check(self, report: Report) -> None:
        marker, first, _, restricts = self._choice
        steps = report.steady.loop if report.steady else None
        lack = "no range or mark of that name" if report.wall_ns else "no range, and marks alone are not timed"
        if marker and not self._most_steps and not (steps and steps.marker == marker):
            raise Error(f"--marker {marker}: the run has {lack}; `--steps all` lists the names")
        stored = {source.marker for source in report.sources if source.marker}
        if not marker and stored and not (steps and steps.marker in stored):
            for each in filter(None, (report, report.steady)):
                each.notes = [*each.notes, f"The marker {min(stored)} is ignored, since the run has {lack}."]
        if restricts and not steps:
            cause = f"has only {self._most_steps} steps" if self._most_steps else "has no loop; name one with --marker"
            if self._window_first:
                last = self._window_first + self._most_steps - 1
                raise Error(f"--steps {first}: the profile has only steps {self._window_first} to {last}")
            is_cut = any(source.timeline_end_ns is not None for source in report.sources)
            raise Error(
                f"--steps {first}: the {'timeline was cut at its limit, and until then' if is_cut else 'run'} {cause}"
            )

    def attach_to(self, report: Report) -> None:
        looping, others = self._looping, self._others
        if self._unread and all(source.format == "recording" for source in report.main_sources):
            report.steady = self._from_totals(report)
        elif looping.processes and (looping.processes >= others.processes or self._choice.marker):
            report.steady = self._of_group(report, looping)
        elif others.processes and others.windows == others.processes and not looping.processes:
            report.steady = self._of_group(report, others)
        elif others.steps and not looping.processes:
            report.steps = dataclasses.replace(others.steps, left_out_ns=0)
        if report.steady and any(source.is_helper and source.elapsed for source in report.sources):
            note = "Helper processes, such as a loader's workers, are left out here; --steps all includes them."
            report.steady.notes = [*report.steady.notes, note]
        if self._parties and not self._unread:
            from nvtxbridge.report.analysis import communication  # late: it needs NumPy

            communication.attach_to(report, self._parties)
        if report.steady and report.steady.steps:
            outside_steps.attach_to(report.steady.steps, report.main_sources)
        self._check(report)
