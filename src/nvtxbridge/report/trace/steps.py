"""Finds the steps of a process whose totals are known, and describes those that count."""

import copy
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from nvtxbridge.report.model import launches, recording_cost, totals_by_part
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.loops import Loop, Repetitions, Series
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.model.steps import Choice, SlowSteps, Steps
from nvtxbridge.report.model.windows import Cadence
from nvtxbridge.report.trace import boundaries, communication, course, parts, reallocations, slow_steps, warm_up
from nvtxbridge.report.trace.arrays import LATEST, NONE, Flags, Integers, groups
from nvtxbridge.report.trace.boundaries import Boundaries
from nvtxbridge.report.trace.tables import Role, Trace

MOST_DIVIDED = 1 << 19
"""Without GPU times, the parts of more ranges than this come from their totals, which is far quicker."""


class _Finder:
    def __init__(self, trace: Trace, add_up: Callable[[Trace], None]) -> None:
        self._trace, self._add_up, process = trace, add_up, trace.process
        self._repetitions = Repetitions(process.paths)
        self._series = boundaries.first_paths(self._repetitions)
        keys = (path.key for path in process.paths)
        self._launches = frozenset[Key]()
        if not trace.has_gpu_times:
            self._launches = launches.among(keys, process.frameworks, [process.source])

    def loops(self, choice: Choice) -> list[Loop]:
        process = self._trace.process
        window = process.source.window
        name = choice.marker or (window.marker if window and window.first else process.source.marker)
        if name and (named := self._repetitions.named(name)):
            return [Loop(dataclasses.replace(named, is_given=True), named.span_ns)]
        are_apart = functools.partial(boundaries.are_apart, self._trace)
        return [] if choice.marker else self._repetitions.loops(process.source.wall_ns, process.frameworks, are_apart)

    def _window(self, cutoff: int, until: int, low: int, high: int) -> Trace:
        """A view of the same events with totals of its own."""
        trace = self._trace
        source = dataclasses.replace(trace.process.source, gpu_busy_ns={})
        process = Process(source, from_bridge=trace.process.from_bridge)
        window = dataclasses.replace(trace, process=process, cutoff=cutoff, until=until, extent=(low, high))
        window.paths, window.work = trace.paths.without_totals(), copy.copy(trace.work)
        self._add_up(window)
        trace.process.steady = process
        return window

    def _add_slow_steps(
        self,
        trace: Trace,
        steps: Steps,
        found: Boundaries,
        is_slow: Flags,
        places: parts.Places,
        division: parts.Division | None,
    ) -> None:
        """Once a cause is known, the steps that are slow without it count as usual ones."""
        lengths = np.diff(found.done)

        def describe(chosen: Flags) -> SlowSteps | None:
            return slow_steps.describe(
                trace, found.host, lengths, chosen, steps.first, self._series, steps.parts, places
            )

        steps.slow = slow = describe(is_slow)
        if not (slow and slow.is_explained):
            return
        has_cause = slow_steps.with_ranges(trace, found.host, slow.causes, self._series, places)
        if division:
            has_cause |= slow_steps.with_host_code(division, lengths, slow.causes)
        if 0 < np.count_nonzero(is_slow := is_slow & has_cause) < slow.times:
            if division:  # a loader's remedy depends on all the steps that it makes slow
                steps.parts = division.costs(is_slow) | steps.of("input")
            steps.slow = describe(is_slow)

    def _divide(self, trace: Trace, steps: Steps, found: Boundaries) -> None:
        lengths, places = np.diff(found.done), parts.Places(trace, self._repetitions.folded)
        is_slow = slow_steps.among(lengths) & found.is_even
        division = None
        if len(trace.work) or np.count_nonzero(trace.counts(trace.ranges.start)) <= MOST_DIVIDED:
            division = parts.Division(trace, found.thread, found.done, places, self._launches)
            steps.parts = division.costs(is_slow)
        else:
            steps.parts = totals_by_part.of(trace.paths, steps, self._launches, self._repetitions.folded)
        if is_slow.any():
            self._add_slow_steps(trace, steps, found, is_slow, places, division)
        if division:
            party = communication.summarize(self._trace, trace, found, steps, division, self._repetitions.folded)
            self._trace.process.party = party
        recording_cost.add_to(steps, trace.paths, self._trace.process.frameworks, [trace.process.source])
        steps.reallocations, steps.on_gpu = reallocations.on_gpu(trace, places), len(trace.work) > 0
        steps.replays = int(np.count_nonzero(trace.counts(trace.calls.start) & (trace.calls.role == Role.LAUNCH_GRAPH)))
        if steps.marker and found.is_even:
            steps.course = course.of(steps, lengths, is_slow, division)

    def without_a_loop(self) -> Steps:
        trace, source = self._trace, self._trace.process.source
        low, high = source.began_ns - source.origin_ns, source.ended_ns - source.origin_ns
        steps = Steps(marker=None, total_ns=high - low)
        if not trace.has_window and (cutoff := warm_up.first_real_work(trace)) is not None:
            steps = Steps(marker=None, total_ns=high - cutoff, left_out_ns=cutoff - low)
            trace, low = self._window(cutoff, LATEST, cutoff, high), cutoff
        edges = np.array([low, high])
        self._divide(trace, steps, Boundaries(edges, edges, _main_thread(trace)))
        return steps

    def _numbered(self, marker: Series) -> tuple[Boundaries, Steps]:
        """All steps of the profile. `first` and `last` are the numbers of the first and the last of them."""
        trace, only_launches = self._trace, bool(self._launches)
        steps, window = Steps(marker=marker.key.name, total_ns=0, counted=0), trace.process.source.window
        is_counted = window and window.first and window.marker == marker.key.name
        if window and is_counted and (found := boundaries.of_window(trace, marker, window, only_launches)):
            steps.first, steps.cadence = window.first or 1, Cadence(0, window.calls_per_step)
        else:
            found = boundaries.find(trace, self._repetitions, marker, only_launches)
            steps.cadence = boundaries.cadence(trace, self._repetitions.named(marker.key.name) or marker, found)
            steps.is_numbered = not window or window.first == 1
            if not steps.is_numbered and len(found.host) > 3:  # it may begin and end in the middle of a step
                found = found._replace(host=found.host[1:-1], done=found.done[1:-1])
        steps.count = len(found.host) - 1
        steps.last = steps.first + steps.count - 1
        steps.window_first = steps.first if window else None
        return found, steps

    def _warm_up(self, found: Boundaries, steps: Steps, choice: Choice) -> warm_up.WarmUp:
        window = self._trace.process.source.window
        if choice.first:
            return warm_up.WarmUp(max(choice.first - steps.first, 0), ())
        if window and window.first != 1:
            return warm_up.WarmUp(0, ())
        left_out = warm_up.of_loop(self._trace, found, self._series)
        holds_start_up = window and not left_out.steps and steps.count > 1
        return warm_up.WarmUp(1, ("first calls",)) if holds_start_up else left_out

    def of_loop(self, loops: list[Loop], choice: Choice) -> Steps:
        trace, source = self._trace, self._trace.process.source
        found, steps = self._numbered(loops[0].marker)
        left_out, earliest = self._warm_up(found, steps, choice), steps.first
        steps.first, steps.last = earliest + left_out.steps, min(choice.last or steps.last, steps.last)
        if steps.first > steps.last:
            return steps
        chosen = slice(left_out.steps, steps.last - earliest + 2)
        found = found._replace(host=found.host[chosen], done=found.done[chosen])
        lengths, low, high = np.diff(found.done), int(found.done[0]), int(found.done[-1])
        steps.total_ns, steps.counted, steps.warm_up_causes = max(high - low, 1), len(lengths), left_out.causes
        if left_out.steps or not source.window:
            steps.left_out_ns = max(low - (source.began_ns - source.origin_ns), 0)
            steps.after_ns = max(source.ended_ns - source.origin_ns - high, 0)
        steps.other_loops = [(loop.marker.key.name, round(loop.marker.count)) for loop in loops[1:]]
        if found.is_even:
            steps.medians, steps.max_ns = [int(np.median(lengths))], int(lengths.max())
        window = self._window(int(found.host[0]), int(found.host[-1]), low, high)
        window.process.source.steps = steps.counted
        self._divide(window, steps, found)
        if choice.restricts:
            trace.cutoff, trace.until = window.cutoff, window.until
        return steps


def _main_thread(trace: Trace) -> int:
    """The one that launches the most or, without GPU work, has the most ranges."""
    threads: Integers = trace.work.thread if len(trace.work) else trace.ranges.thread
    return max(groups(threads), key=lambda group: len(group[1]), default=(NONE,))[0]


def find(trace: Trace, choice: Choice, add_up: Callable[[Trace], None]) -> None:
    """`add_up` gives a Trace its totals."""
    if trace.process.source.wall_ns:
        finder = _Finder(trace, add_up)
        loops = finder.loops(choice)
        trace.process.steps = finder.of_loop(loops, choice) if loops else finder.without_a_loop()
        if choice.restricts and not trace.process.steps.marker:
            trace.cutoff = LATEST
