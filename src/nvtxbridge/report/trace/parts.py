"""Divides the time of the counted steps into parts that add up to it."""

import collections
import functools
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.keys import OUTSIDE, TRANSFER, Frame, Key
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import PARTS, Cost, Costs, Place, add_to, alike, grouped
from nvtxbridge.report.trace import busy as device
from nvtxbridge.report.trace import host_code, idle
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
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
_OF_THE_HOST = [PART["host"], PART["launch"], PART["sync"]]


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


def _slices(trace: Trace, thread: int, edges: Integers, busy: Busy) -> _Slices:
    low, high = int(edges[0]), int(edges[-1])
    exposed_ns, gaps = device.exposed(busy, low, high, len(trace.work) > 0), device.gaps(busy, low, high)
    found = [_by_step(edges, part, busy.start, exposed_ns * (busy.part == PART[part])) for part in _WITHOUT_PLACES]
    has_place = ~np.isin(busy.part, [PART[part] for part in _WITHOUT_PLACES])
    found.append(_of_work(busy[has_place], exposed_ns[has_place]))
    queued_ns = gaps.end - gaps.ready
    for_nodes = np.minimum(queued_ns, trace.overhead.node_ns) * look_up(busy.is_node, gaps.following, False)
    found.append(_by_step(edges, "other", gaps.ready, queued_ns, for_nodes))
    if len(starved := gaps[gaps.ready > gaps.start]):
        found.append(_of_gaps(trace, thread, idle.explain(trace, thread, busy, starved)))
    return joined(found)


class Division:
    """`edges` has the first step's start and each step's end. `launches` are the kernels that only launch."""

    def __init__(self, trace: Trace, thread: int, edges: Integers, places: Places, launches: frozenset[Key]) -> None:
        low, high = int(edges[0]), int(edges[-1])
        on_gpu = len(trace.work) > 0
        self.busy = device.on_gpu(trace, low, high) if on_gpu else device.on_host(trace, thread, low, high, launches)
        slices = _slices(trace, thread, edges, self.busy)
        self._slices = slices = slices[slices.ns > 0]
        codes = (slices.part, slices.path, slices.transfer, slices.after, slices.before, slices.sample)
        self._group = functools.reduce(lambda one, other: distinct_pairs(one, other)[2], codes)
        example = np.empty(int(self._group.max(initial=NONE)) + 1, np.int64)
        example[self._group] = np.arange(len(slices))
        self._places = list(map(places.of, *(values[example].tolist() for values in codes)))
        self._rank, self._steps = trace.process.source.rank, len(edges) - 1
        self._step = np.clip(last_before(edges, slices.start), 0, self._steps - 1)

    def _by_place(self, values: Integers) -> Integers:
        return sums(self._group, values, len(self._places))

    def _excess_in(self, chosen: Flags) -> Integers:
        """By place: what it takes in some of the steps, beyond what as many of the others have."""
        ns, chosen_ns = self._by_place(self._slices.ns), self._by_place(self._slices.ns * chosen[self._step])
        some = int(np.count_nonzero(chosen))
        excess: Integers = chosen_ns - (ns - chosen_ns) * some // (len(chosen) - some)
        return np.maximum(excess, 0)

    def costs(self, is_slow: Flags) -> Costs:
        slices = self._slices
        times = np.bincount(distinct_pairs(self._group, slices.event)[0], minlength=len(self._places))
        columns = (self._by_place(slices.ns), times, self._by_place(slices.profiler_ns), self._excess_in(is_slow))
        figures = zip(*(values.tolist() for values in columns), strict=True)
        costs = add_to({}, zip(self._places, (Cost(*row) for row in figures), strict=True))
        return {place: cost._replace(peak=(cost.own_ns / self._steps, self._rank)) for place, cost in costs.items()}

    def surplus(self) -> tuple[Place, int] | None:
        """In a step in which this rank hardly communicates, it is the last. Gives what takes longer in such a step."""
        ns = sums(self._step, self._slices.ns * (self._slices.part == PART["communication"]), self._steps)
        if not (is_last := ns < ns.mean() / 2).any():
            return None
        excess = (Cost(ns // np.count_nonzero(is_last)) for ns in self._excess_in(is_last).tolist())
        costs = add_to({}, zip(self._places, excess, strict=True))
        place, cost = grouped(costs, lambda place: (place.part, alike(place)))[0]
        return place, int(cost.ns)

    def places_within(self, start: Integers, end: Integers, label: Integers) -> dict[int, dict[Place, int]]:
        """For each label: the places that have the time of its stretches. Those must not overlap."""
        found = collections.defaultdict[int, dict[Place, int]](collections.Counter)
        if not len(start):
            return found
        order, slices = np.argsort(start, kind="stable"), self._slices
        stretch = look_up(order, last_before(start[order], slices.start))
        rows = np.flatnonzero((slices.start < look_up(end, stretch, EARLIEST)) & np.isin(slices.part, _OF_THE_HOST))
        labels, places, pair = distinct_pairs(label[stretch[rows]], self._group[rows])
        for own, place, ns in zip(
            labels.tolist(), places.tolist(), sums(pair, slices.ns[rows], len(labels)).tolist(), strict=True
        ):
            found[own][self._places[place]] += ns
        return found
