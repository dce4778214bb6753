"""Divides the time of the counted steps into parts that add up to it."""

# ruff: noqa: RUF009 (`column` returns a dataclass field)

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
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
    Growing,
    Integers,
    Table,
    Tally,
    column,
    distinct_pairs,
    joined,
    last_before,
    look_up,
    rows_in_order,
)
from nvtxbridge.report.trace.busy import PART, TRANSFERS, Busy, Gaps
from nvtxbridge.report.trace.storage import by_block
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


def _of_work(work: Busy, exposed_ns: Integers, first: int) -> _Slices:
    unknown, zeros = np.full(len(work), NONE), np.zeros(len(work), np.int64)
    figures = (work.start, exposed_ns, zeros, first + np.arange(len(work)))
    return _Slices(*figures, work.part, work.path, work.transfer, unknown, unknown, unknown)


class _ByStep:
    """For a part that has no places. Most of a profile's events are of these, so they are added up first."""

    def __init__(self, edges: Integers, part: str) -> None:
        self._edges, self._part = edges, PART[part]
        self._ns, self._profiler_ns = np.zeros((2, len(edges) - 1), np.int64)

    def add(self, start: Integers, ns: Integers, profiler_ns: Integers | None = None) -> None:
        step = np.searchsorted(self._edges[1:-1], start, side="right")
        np.add.at(self._ns, step, ns)
        if profiler_ns is not None:
            np.add.at(self._profiler_ns, step, profiler_ns)

    def slices(self) -> _Slices:
        unknown, zeros = np.full(len(self._ns), NONE), np.zeros(len(self._ns), np.int64)
        figures = (self._edges[:-1], self._ns, self._profiler_ns, np.arange(len(self._ns)))
        return _Slices(*figures, zeros + self._part, unknown, zeros, unknown, unknown, unknown)


def _of_busy_time(trace: Trace, edges: Integers, busy: Busy) -> Iterator[_Slices]:
    without_places, count = {PART[part]: _ByStep(edges, part) for part in _WITHOUT_PLACES}, 0
    for some, exposed_ns in device.exposed(busy, int(edges[0]), int(edges[-1]), len(trace.work) > 0):
        has_place = np.ones(len(some), bool)
        for part, by_step in without_places.items():
            by_step.add(some.start[rows := some.part == part], exposed_ns[rows])
            has_place &= ~rows
        yield (slices := _of_work(some[has_place], exposed_ns[has_place], count))
        count += len(slices)
    yield from (by_step.slices() for by_step in without_places.values())


def _of_pieces(trace: Trace, thread: int, pieces: idle.Pieces) -> _Slices:
    after, before, unknown = np.full((3, len(pieces)), NONE)
    is_host = pieces.part == PART["host"]
    start, ns = pieces.start[is_host], pieces.ns[is_host]
    after[is_host], before[is_host] = host_code.neighbours(trace, thread, start, start + ns, pieces.around[is_host])
    figures = (pieces.start, pieces.ns, pieces.profiler_ns, pieces.event)
    return _Slices(*figures, pieces.part, pieces.path, pieces.transfer, after, before, unknown)


def _among_samples(trace: Trace, thread: int, host: _Slices) -> _Slices:
    place = distinct_pairs(host.path, distinct_pairs(host.after, host.before)[2])[2]
    rows, share_ns, sample = host_code.shares(trace, thread, host.start, host.ns, place)
    host = host[rows]
    host.profiler_ns = (host.profiler_ns * (share_ns / np.maximum(host.ns, 1))).astype(np.int64)
    host.ns, host.sample = share_ns, sample
    return host


def _of_idle_time(trace: Trace, thread: int, edges: Integers, busy: Busy) -> Iterator[_Slices]:
    queued, all_starved = _ByStep(edges, "other"), Growing(Gaps())
    for gaps in device.gaps(busy, int(edges[0]), int(edges[-1])):
        queued_ns = gaps.end - gaps.ready
        for_nodes = np.minimum(queued_ns, trace.overhead.node_ns) * look_up(busy.is_node, gaps.following, False)
        queued.add(gaps.ready, queued_ns, for_nodes)
        all_starved.append(gaps[gaps.ready > gaps.start])
    starved = all_starved.finish()
    yield queued.slices()
    if not len(starved):
        return
    of_host = []
    for pieces in idle.explain(trace, thread, busy, starved):
        slices = _of_pieces(trace, thread, pieces)
        if len(trace.stack_samples):  # they are shared over the whole run
            of_host.append(slices[slices.part == PART["host"]])
            slices = slices[slices.part != PART["host"]]
        yield slices
    if of_host:
        yield from _among_samples(trace, thread, joined(of_host)).in_blocks()


@dataclass
class _Placed(Table):
    """Slices, with one number for their place."""

    start: Integers = column()
    ns: Integers = column()
    profiler_ns: Integers = column()
    event: Integers = column()
    place: Integers = column()


def _placed(every: Iterable[_Slices]) -> tuple[_Placed, list[tuple[int, ...]]]:
    """Also gives the codes of each place, in order."""
    placed, numbers = Growing(_Placed()), dict[tuple[int, ...], int]()
    for slices in every:
        slices = slices.where(slices.ns > 0)
        codes = (slices.part, slices.path, slices.transfer, slices.after, slices.before, slices.sample)
        group = functools.reduce(lambda one, other: distinct_pairs(one, other)[2], codes)
        example = np.empty(int(group.max(initial=NONE)) + 1, np.int64)
        example[group] = np.arange(len(slices))
        own = zip(*(values[example].tolist() for values in codes), strict=True)
        place = np.array([numbers.setdefault(each, len(numbers)) for each in own], np.int32)[group]
        placed.append(_Placed(slices.start, slices.ns, slices.profiler_ns, slices.event, place))
    found, ordered = placed.finish(), sorted(numbers)
    found.place = by_block(np.argsort([numbers[each] for each in ordered]).astype(np.int32).take, found.place)
    return found, ordered


class Division:
    """`edges` has the first step's start and each step's end. `launches` are the kernels that only launch."""

    def __init__(self, trace: Trace, thread: int, edges: Integers, places: Places, launches: frozenset[Key]) -> None:
        low, high = int(edges[0]), int(edges[-1])
        on_gpu = len(trace.work) > 0
        self.busy = device.on_gpu(trace, low, high) if on_gpu else device.on_host(trace, thread, low, high, launches)
        self._slices, codes = _placed(
            itertools.chain(_of_busy_time(trace, edges, self.busy), _of_idle_time(trace, thread, edges, self.busy))
        )
        self._places = [places.of(*own) for own in codes]
        self._parts = np.array([part for part, *_ in codes], np.int8)
        self._rank, self._edges, self._steps = trace.process.source.rank, edges, len(edges) - 1

    def _step_of(self, slices: _Placed) -> Integers:
        step: Integers = np.clip(last_before(self._edges, slices.start), 0, self._steps - 1)
        return step

    def _by_place(self, values: Callable[[_Placed], Integers]) -> Integers:
        found = np.zeros(len(self._places), np.int64)
        for slices in self._slices.in_blocks():
            np.add.at(found, slices.place, values(slices))
        return found

    def _events_by_place(self) -> Integers:
        found = np.zeros(len(self._places), np.int64)
        for rows in rows_in_order(self._slices.event):  # which keeps the slices of an event together
            places = distinct_pairs(self._slices.place[rows], self._slices.event[rows])[0]
            found += np.bincount(places, minlength=len(found))
        return found

    def _excess_in(self, chosen: Flags) -> Integers:
        """By place: what it takes in some of the steps, beyond what as many of the others have."""
        ns = self._by_place(lambda slices: slices.ns)
        chosen_ns = self._by_place(lambda slices: slices.ns * chosen[self._step_of(slices)])
        some = int(np.count_nonzero(chosen))
        excess: Integers = chosen_ns - (ns - chosen_ns) * some // (len(chosen) - some)
        return np.maximum(excess, 0)

    def costs(self, is_slow: Flags) -> Costs:
        ns, profiler_ns = self._by_place(lambda slices: slices.ns), self._by_place(lambda slices: slices.profiler_ns)
        columns = (ns, self._events_by_place(), profiler_ns, self._excess_in(is_slow))
        figures = zip(*(values.tolist() for values in columns), strict=True)
        costs = add_to({}, zip(self._places, (Cost(*row) for row in figures), strict=True))
        return {place: cost._replace(peak=(cost.own_ns / self._steps, self._rank)) for place, cost in costs.items()}

    def surplus(self) -> tuple[Place, int] | None:
        """In a step in which this rank hardly communicates, it is the last. Gives what takes longer in such a step."""
        ns = np.zeros(self._steps, np.int64)
        for slices in self._slices.in_blocks():
            np.add.at(ns, self._step_of(slices), slices.ns * (self._parts[slices.place] == PART["communication"]))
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
        order, times = np.argsort(start, kind="stable"), Tally()
        starts, is_of_host = start[order], np.isin(self._parts, _OF_THE_HOST)
        for slices in self._slices.in_blocks():
            stretch = look_up(order, last_before(starts, slices.start))
            rows = np.flatnonzero((slices.start < look_up(end, stretch, EARLIEST)) & is_of_host[slices.place])
            times.add(label[stretch[rows]], slices.place[rows], slices.ns[rows])
        for own, place, _, ns in times.rows():
            found[own][self._places[place]] += ns
        return found
