"""Where each step of a loop ends, given its marker.

The marker may stand anywhere in a step. What follows its last call shows which ranges close a step. So a step ends
where the next one's first range is about to begin, and the time between the two belongs to the later step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import KOKKOS_KERNELS, SYMBOL
from nvtxbridge.report.model.loops import OPTIMIZER_STEP, PROFILER_STEP, Repetitions, Series
from nvtxbridge.report.model.windows import Cadence, Window
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    NONE,
    Flags,
    Integers,
    Table,
    extent,
    groups,
    last_before,
    look_up,
    rows_where,
    running_max,
    taken,
    unique,
)
from nvtxbridge.report.trace.sorting import order_of
from nvtxbridge.report.trace.storage import blocks, by_block
from nvtxbridge.report.trace.tables import Ranges, Trace

_REGULAR = 0.9
_FEWEST_STEPS, _MOST_SWEEPS = 5, 32
_SHORTEST_PHASE = 8


class Boundaries(NamedTuple):
    """Each has the first step's start, and then each step's end."""

    host: Integers
    done: Integers
    """When the GPU had finished too, behind a host that runs ahead."""
    thread: int
    is_even: bool = True
    """False if only the sum of the lengths is known, as when launches are timed and the program rarely waits."""


@dataclass
class _Items(Table):
    """What the loop's body does, one thing after the other."""

    start: Integers
    end: Integers
    series: Integers
    is_input: Flags
    is_kernel: Flags


def first_paths(repetitions: Repetitions) -> Integers:
    """For each path, the first one of its series."""
    return np.array([series.paths[0] for series in repetitions.of_path], np.int64)


def _is_in(trace: Trace, series: Series) -> Flags:
    """For each range."""
    found: Flags = taken(np.isin(np.arange(len(trace.paths)), series.paths), trace.ranges.path)
    return found


def _moments(trace: Trace, series: Series) -> Integers:
    """When its calls began, in order."""
    work = trace.work
    if series.key.kind == SYMBOL:
        is_own = by_block(lambda scope: np.isin(trace.path_of(scope), series.paths), work.scope)
        moments = taken(work.launched, is_own)
    else:
        moments = taken(trace.ranges.start, _is_in(trace, series))
    found: Integers = taken(moments, order_of(moments))
    return found


def are_apart(trace: Trace, one: Series, other: Series) -> bool:
    """Each runs many times on end before the other has its turn."""
    ones, others = _moments(trace, one), _moments(trace, other)
    turns = len(unique(last_before(ones, others)))
    return _SHORTEST_PHASE * turns <= min(len(ones), len(others))


def _on_busiest_thread(trace: Trace, chosen: Flags) -> tuple[int, Integers]:
    thread = max(trace.stacks, key=lambda thread: np.count_nonzero(chosen[trace.stacks[thread]]))
    return thread, np.flatnonzero(chosen[trace.stacks[thread]]) + trace.stacks[thread].start


def _forward_calls(trace: Trace, rows: Integers) -> Integers:
    """A module's region opens again in the backward pass, and then has nothing but backward nodes."""
    ranges = trace.ranges
    nodes = np.sort(ranges.start[trace.ranges_where(lambda style: style.key.is_backward_node)])
    forward = rows[np.equal(*np.searchsorted(nodes, [ranges.start[rows], ranges.end[rows]]))]
    return forward if len(forward) else rows


def _ranges_of(trace: Trace, marker: Series, series: Integers) -> tuple[_Items, Integers, int]:
    """The items, which of them hold the marker, and their thread."""
    ranges = trace.ranges
    thread, rows = _on_busiest_thread(trace, _is_in(trace, marker) & trace.counts(ranges.start))
    if modules.is_named_as_one(marker.key, trace.process.frameworks):
        rows = _forward_calls(trace, rows)
    if marker.key == PROFILER_STEP and len(rows) > 1 and not (ranges.parent == rows[-1]).any():
        rows = rows[:-1]  # the profiler opens one more after the last step
    moments, holds_several = taken(ranges.start, rows), by_block(lambda start: start < trace.cutoff, ranges.start)
    climbing = rows
    while len(climbing := unique((parents := taken(ranges.parent, climbing))[parents != NONE])):
        low, high = (np.searchsorted(moments, taken(times, climbing)) for times in (ranges.start, ranges.end))
        holds_several[climbing] |= high - low > 1
    stack = trace.stacks[thread]
    is_item = look_up(holds_several, ranges.parent[stack], True) & ~holds_several[stack] & ~ranges.is_loose[stack]
    is_item[rows[ranges.is_loose[rows]] - stack.start] = True
    own = Ranges(ranges.start, ranges.end, path=ranges.path)[stack][is_item & trace.counts(ranges.start[stack])]
    is_input = trace.paths.are_inside(own.path, lambda key: key.is_input)
    # A mark takes no time, and must still lie before its step's end.
    items = _Items(
        own.start,
        by_block(lambda start, end: np.maximum(end, start + 1), own.start, own.end),
        taken(series.astype(np.int32), own.path),
        is_input,
        trace.paths.are_within(own.path, KERNEL_KINDS),
    )
    return items, unique(last_before(items.start, moments)), thread


def _launches_of(trace: Trace, marker: Series) -> tuple[_Items, Integers, int]:
    """The same for a marker that is a kernel without a range. A graph's replay is one item."""
    work = trace.work
    rows = np.flatnonzero(trace.is_work_counted)
    rows = rows[np.lexsort((work.start[rows], work.launched[rows]))]
    is_marker = np.isin(trace.path_of(work.scope[rows]), marker.paths)
    thread = max(groups(work.thread[rows[is_marker]]), key=lambda group: len(group[1]))[0]
    moments, firsts = np.unique(work.launched[rows], return_index=True)
    items = _Items(
        moments, moments + 1, work.name[rows[firsts]], np.zeros(len(moments), bool), work.computes[rows[firsts]]
    )
    return items, unique(last_before(moments, work.launched[rows[is_marker]])), thread


def _without_sweeps(items: _Items, markers: Integers) -> Integers:
    """A kernel that always runs a few times on end, and then gives way to other kernels, is an inner loop. But a count
    such as 10 or 25 is more likely the number of steps between two outputs."""
    ends = np.flatnonzero(np.append(np.diff(markers) > 1, True))
    sweeps = np.diff(ends, prepend=NONE)
    usual = int(np.median(sweeps))
    if len(ends) < _FEWEST_STEPS or usual > _MOST_SWEEPS or (usual >= 10 and usual % 5 == 0):
        return markers
    kernels_between = np.diff(last_before(rows_where(items.is_kernel), markers))[ends[:-1]] - 1
    return markers[ends] if min(np.mean(sweeps == usual), np.mean(kernels_between > 0)) >= _REGULAR else markers


def _without_turns(markers: Integers) -> Integers:
    """One line may step both optimizers of a GAN. Passes of two sizes then take turns."""
    sizes = np.diff(markers)
    takes_turns = (sizes[2:] == sizes[:-2]) & (sizes[2:] != sizes[1:-1])
    return markers[::-2][::-1] if len(sizes) >= _FEWEST_STEPS and takes_turns.mean() >= _REGULAR else markers


def _around_markers(items: _Items, markers: Integers) -> Integers:
    if len(markers) == 1:
        return np.array([items.start[markers[0]], items.end[markers[0]]])
    between, size = items.series[markers[0] : markers[-1]], extent(items.series)[1] + 1
    calls = sum(np.bincount(between[rows], minlength=size) for rows in blocks(len(between)))
    is_regular = taken(np.asarray(calls) >= _REGULAR * (len(markers) - 1), items.series)
    is_regular[markers] = True
    regular = rows_where(is_regular)
    at = last_before(regular, markers)
    final = items[regular[at[-1] + 1 :][: at[-1] - at[-2] - 1]]
    earlier = items[regular[at[-2] + 1 :][: len(final)]]
    # A loader is asked once more than it has batches.
    closing = int(np.argmin(np.append((final.series == earlier.series) & ~final.is_input, False)))
    opening = at[-1] - at[-2] - 1 - closing
    next_first = taken(regular, np.minimum(at[:-1] + closing + 1, at[1:]))
    start = items.start[regular[max(at[0] - opening, 0)]]
    return np.concatenate([[start], taken(items.end, next_first - 1), [items.end[regular[at[-1] + closing]]]])


def when_done(trace: Trace, moments: Integers) -> Integers:
    order = order_of(trace.work.launched)
    ends, launched = running_max(taken(trace.work.end, order)), taken(trace.work.launched, order)
    done: Integers = np.maximum(moments, look_up(ends, last_before(launched, moments - 1), EARLIEST))
    return done


def _with_final_wait(trace: Trace, found: Boundaries) -> Boundaries:
    """Launches return at once. Unless the steps wait for their work, the last one ends with the wait that follows."""
    stack = trace.stacks[found.thread]
    own, host = trace.ranges[stack], found.host.copy()
    waits = own[trace.ranges_where(lambda style: style.key.kind in ("fence", "copy"), stack)]
    if (
        len(unique(last_before(host, waits.start[(waits.start >= host[0]) & (waits.start < host[-1])])))
        >= len(host) / 2
    ):
        return found
    if len(later := waits.end[waits.start >= host[-1]]):
        host[-1] = later[0]
    return Boundaries(host, host, found.thread, is_even=False)


def _calls(trace: Trace, marker: Series, is_marker: Flags) -> Integers:
    """The marker's ranges as the library counts them: on all threads, and not again in a backward pass."""
    rows = np.flatnonzero(is_marker & trace.counts(trace.ranges.start))
    return _forward_calls(trace, rows) if modules.is_named_as_one(marker.key, trace.process.frameworks) else rows


def cadence(trace: Trace, calls: Series, found: Boundaries) -> Cadence | None:
    """`calls` has all that bear the marker's name."""
    rows = _calls(trace, calls, _is_in(trace, calls))
    if calls.key.kind == SYMBOL or not len(rows) or trace.styles[int(trace.ranges.style[rows[0]])].domain is not None:
        return None
    so_far = np.searchsorted(np.sort(taken(trace.ranges.start, rows)), found.host)
    each = int(np.median(in_steps := np.diff(so_far)))
    if not each or np.mean(in_steps == each) < _REGULAR:
        return None
    return Cadence(max(int(so_far[1]) - each, 0), each)


def _start_of_window(trace: Trace, window: Window, end: int) -> int:
    """It lies after the regions that were open, so that they belong to no step, and before all other ranges."""
    is_own = trace.ranges_where(lambda style: style.domain is None) & trace.counts(trace.ranges.start)
    starts = taken(trace.ranges.start, is_own)
    place = min(window.open_ranges, len(starts) - 1)
    *before, first = starts[order_of(starts)[: place + 1]].tolist()
    start = end - window.length_ns if window.length_ns else trace.cutoff
    return int(min(max(start, before[-1] + 1 if before else start), first))


def of_window(trace: Trace, marker: Series, window: Window, only_launches: bool) -> Boundaries | None:
    """A window opens and closes as the marker ends, so its steps end there too. None if it has no whole step."""
    ranges, is_marker = trace.ranges, _is_in(trace, marker)
    rows = _calls(trace, marker, is_marker)
    ends = np.sort(np.maximum(ranges.end[rows], ranges.start[rows] + 1))[
        window.calls_per_step - 1 :: window.calls_per_step
    ]
    if not len(ends):
        return None
    start = _start_of_window(trace, window, int(ends[-1]))
    host, thread = np.append(start, ends), _on_busiest_thread(trace, is_marker)[0]
    found = Boundaries(host, when_done(trace, host), thread)
    return _with_final_wait(trace, found) if only_launches else found


def find(trace: Trace, repetitions: Repetitions, marker: Series, only_launches: bool) -> Boundaries:
    if marker.key.kind == SYMBOL:
        items, markers, thread = _launches_of(trace, marker)
    else:
        items, markers, thread = _ranges_of(trace, marker, first_paths(repetitions))
    if marker.key.kind in (*KOKKOS_KERNELS, SYMBOL) and not marker.is_given:
        markers = _without_sweeps(items, markers)
    elif OPTIMIZER_STEP.fullmatch(marker.key.name) and not marker.is_given:
        markers = _without_turns(markers)
    host = np.maximum.accumulate(_around_markers(items, markers))
    found = Boundaries(host, when_done(trace, host), thread)
    return _with_final_wait(trace, found) if only_launches else found
