"""Divides the time of the counted steps into parts that add up to it."""

import functools
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.keys import OUTSIDE, TRANSFER, Frame, Key
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import PARTS, Cost, Costs, Place, add_to
from nvtxbridge.report.trace import busy as device
from nvtxbridge.report.trace import host_code, idle
from nvtxbridge.report.trace.arrays import (
    NONE,
    Flags,
    Integers,
    Table,
    distinct_pairs,
    joined,
    last_before,
    look_up,
    sums,
)
from nvtxbridge.report.trace.busy import PART, TRANSFERS, Busy
from nvtxbridge.report.trace.tables import Trace

_WITHOUT_PLACES = ("compute", "communication")


@dataclass
class _Slices(Table):
    """Stretches of time, each with the codes of its place."""

    start: Integers
    ns: Integers
    profiler_ns: Integers
    event: Integers
    part: Integers
    path: Integers
    transfer: Integers
    after: Integers
    before: Integers
    sample: Integers


class Places:
    """Makes places from codes. Numbered labels are folded, so that their number does not grow with the steps."""

    def __init__(self, trace: Trace, folded: dict[Key, Key]) -> None:
        self._trace, self._folded = trace, folded
        self.chain = functools.cache(self._chain)

    def _frame(self, path: int) -> Frame | None:
        if path == NONE:
            return None
        key, site = self._trace.paths.frame(path)
        return Frame(self._folded.get(key, key), site)

    def _chain(self, path: int) -> tuple[Frame, ...]:
        frame = self._frame(path)
        if path == ROOT or not frame or frame.key == OUTSIDE:
            return ()
        return (*self.chain(self._trace.paths[path].parent), frame)

    def _loader_among(self, after: int, before: int, sample: Frame | None) -> int:
        """Host code that never leaves the line of a loader starts or ends that loader's workers."""
        frames = {path: frame for path in (after, before) if (frame := self._frame(path))}
        sites = {frame.site for frame in ([sample] if sample else frames.values())}
        if not self._trace.sampled or NONE in (after, before) or None in sites:
            return NONE
        return next((path for path, frame in frames.items() if frame.key.is_input and sites == {frame.site}), NONE)

    def of(self, part: int, path: int, transfer: int, after: int, before: int, sample: int) -> Place:
        chain, found = self.chain(path), self._trace.sampled.get(sample)
        if (loader := self._loader_among(after, before, found)) != NONE:
            return Place("input", self.chain(loader))
        if PARTS[part] == "input":  # what the loader does meanwhile is no cause of its own
            chain = chain[: 1 + [frame.key.is_input for frame in chain].index(True)]
        if PARTS[part] != "copy" and not transfer and chain and chain[-1].key.kind == TRANSFER:
            chain = chain[:-1]  # a small copy that happened to come next
        if chain and chain[-1].key.kind != "region":  # the range itself tells what the host does
            after = before = NONE
        return Place(PARTS[part], chain, found, self._frame(after), self._frame(before), TRANSFERS[transfer])


def _of_work(work: Busy, exposed_ns: Integers) -> _Slices:
    unknown, zeros = np.full(len(work), NONE), np.zeros(len(work), np.int64)
    figures = (work.start, exposed_ns, zeros, np.arange(len(work)))
    return _Slices(*figures, work.part, work.path, work.transfer, unknown, unknown, unknown)


def _by_step(edges: Integers, part: str, start: Integers, ns: Integers, profiler_ns: Integers | None = None) -> _Slices:
    """For a part that has no places. Most of a profile's events are of these, so they are added up first."""
    bounds, size = np.append(0, np.searchsorted(start, edges[1:-1])), len(edges) - 1
    unknown, zeros = np.full(size, NONE), np.zeros(size, np.int64)

    def summed(values: Integers) -> Integers:
        found: Integers = np.diff(np.append(0, np.cumsum(values))[np.append(bounds, len(start))])
        return found

    figures = (edges[:-1], summed(ns), zeros if profiler_ns is None else summed(profiler_ns), np.arange(size))
    return _Slices(*figures, zeros + PART[part], unknown, zeros, unknown, unknown, unknown)


def _of_gaps(trace: Trace, thread: int, pieces: idle.Pieces) -> _Slices:
    after, before, unknown = np.full((3, len(pieces)), NONE)
    is_host = pieces.part == PART["host"]
    start, ns = pieces.start[is_host], pieces.ns[is_host]
    after[is_host], before[is_host] = host_code.neighbours(trace, thread, start, start + ns, pieces.around[is_host])
    figures = (pieces.start, pieces.ns, pieces.profiler_ns, pieces.event)
    slices = _Slices(*figures, pieces.part, pieces.path, pieces.transfer, after, before, unknown)
    if not len(trace.stack_samples):
        return slices
    host = slices[is_host]
    place = distinct_pairs(host.path, distinct_pairs(host.after, host.before)[2])[2]
    rows, share_ns, sample = host_code.shares(trace, thread, start, ns, place)
    host = host[rows]
    host.profiler_ns = (host.profiler_ns * (share_ns / np.maximum(host.ns, 1))).astype(np.int64)
    host.ns, host.sample = share_ns, sample
    return joined([slices[~is_host], host])


def _slices(trace: Trace, thread: int, edges: Integers, launches: frozenset[Key]) -> _Slices:
    low, high = int(edges[0]), int(edges[-1])
    busy = device.on_gpu(trace, low, high) if len(trace.work) else device.on_host(trace, thread, low, high, launches)
    exposed_ns, gaps = device.exposed(busy, low, high), device.gaps(busy, low, high)
    found = [_by_step(edges, part, busy.start, exposed_ns * (busy.part == PART[part])) for part in _WITHOUT_PLACES]
    has_place = ~np.isin(busy.part, [PART[part] for part in _WITHOUT_PLACES])
    found.append(_of_work(busy[has_place], exposed_ns[has_place]))
    queued_ns = gaps.end - gaps.ready
    for_nodes = np.minimum(queued_ns, trace.overhead.node_ns) * look_up(busy.is_node, gaps.following, False)
    found.append(_by_step(edges, "other", gaps.ready, queued_ns, for_nodes))
    if len(starved := gaps[gaps.ready > gaps.start]):
        found.append(_of_gaps(trace, thread, idle.explain(trace, thread, busy, starved)))
    return joined(found)


def divide(
    trace: Trace, thread: int, edges: Integers, is_slow: Flags, places: Places, launches: frozenset[Key]
) -> Costs:
    """`edges` has the first step's start and each step's end. `launches` are the kernels that only launch."""
    slices = _slices(trace, thread, edges, launches)
    slices = slices[slices.ns > 0]
    codes = (slices.part, slices.path, slices.transfer, slices.after, slices.before, slices.sample)
    group = functools.reduce(lambda one, other: distinct_pairs(one, other)[2], codes)
    size = int(group.max(initial=NONE)) + 1
    example = np.empty(size, np.int64)
    example[group] = np.arange(len(group))
    in_slow_step = is_slow[np.clip(last_before(edges, slices.start), 0, len(is_slow) - 1)]
    ns, profiler_ns, slow_ns = (sums(group, v, size) for v in (slices.ns, slices.profiler_ns, slices.ns * in_slow_step))
    usual_ns = (ns - slow_ns) * np.count_nonzero(is_slow) // np.count_nonzero(~is_slow)
    times = np.bincount(distinct_pairs(group, slices.event)[0], minlength=size)
    figures = zip(
        *(values.tolist() for values in (ns, times, profiler_ns, np.maximum(slow_ns - usual_ns, 0))), strict=True
    )
    rank, found = trace.process.source.rank, map(places.of, *(values[example].tolist() for values in codes))
    costs = add_to({}, zip(found, (Cost(*row) for row in figures), strict=True))
    return {place: cost._replace(peak=(cost.own_ns / len(is_slow), rank)) for place, cost in costs.items()}
