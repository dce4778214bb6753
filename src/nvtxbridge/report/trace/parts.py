"""Divides the time of the counted steps into parts that add up to it."""

import collections
import functools
from collections.abc import Callable, Iterator

import numpy as np

from nvtxbridge.report.model.keys import OUTSIDE, TRANSFER, Frame, Key
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import PARTS, Cost, Costs, Place, add_to, alike, grouped
from nvtxbridge.report.trace import busy as device
from nvtxbridge.report.trace import stack_samples
from nvtxbridge.report.trace.arrays import (
    EARLIEST,
    NONE,
    Flags,
    Integers,
    Tally,
    distinct_pairs,
    last_before,
    look_up,
)
from nvtxbridge.report.trace.busy import PART, TRANSFERS
from nvtxbridge.report.trace.slices import Slices, cut
from nvtxbridge.report.trace.sorting import rows_in_order
from nvtxbridge.report.trace.tables import Trace

_OF_THE_HOST = [PART["host"], PART["launch"], PART["sync"]]
_LEAST_OF_A_STEP = 0.01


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


class Division:
    """`edges` has the first step's start and each step's end. `launches` are the kernels that only launch."""

    def __init__(self, trace: Trace, thread: int, edges: Integers, places: Places, launches: frozenset[Key]) -> None:
        low, high = int(edges[0]), int(edges[-1])
        on_gpu = len(trace.work) > 0
        self.busy = device.on_gpu(trace, low, high) if on_gpu else device.on_host(trace, thread, low, high, launches)
        stack_samples.keep_those_of_the_loop(trace, thread, low, high)
        self._slices, codes = cut(trace, thread, edges, self.busy)
        self._places = [places.of(*own) for own in codes]
        self._parts = np.array([part for part, *_ in codes], np.int8)
        self._rank, self._edges, self._steps = trace.process.source.rank, edges, len(edges) - 1

    def _step_of(self, slices: Slices) -> Integers:
        step: Integers = np.clip(last_before(self._edges, slices.start), 0, self._steps - 1)
        return step

    def _by_step(self) -> Iterator[tuple[Integers, Integers, Integers]]:
        """The place, the step and the time of each slice. What runs over belongs to the next step."""
        for slices in self._slices.in_blocks():
            step = self._step_of(slices)
            own_ns = np.clip(self._edges[step + 1] - slices.start, 0, slices.ns)
            yield slices.place, step, own_ns
            yield slices.place, step + 1, slices.ns - own_ns

    def _by_place(self, values: Callable[[Slices], Integers]) -> Integers:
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

    def time_in(self, wanted: Callable[[Place], bool]) -> Integers:
        """For each step: the time of some of the places."""
        is_wanted, found = np.array([wanted(place) for place in self._places]), np.zeros(self._steps + 1, np.int64)
        for codes, step, ns in self._by_step():
            np.add.at(found, step, ns * is_wanted[codes])
        return found[:-1]

    def in_steps(self, chosen: Integers) -> dict[Place, Integers]:
        """Each place's time in each of these steps, which count from 0. A part's small places are one."""
        columns = np.full(self._steps + 1, NONE, np.int16)
        columns[chosen] = np.arange(len(chosen))
        times = np.zeros((len(self._places), len(chosen)), np.int64)
        for codes, step, ns in self._by_step():
            rows = np.flatnonzero((columns[step] != NONE) & (ns > 0))
            np.add.at(times, (codes[rows], columns[step[rows]]), ns[rows])
        is_large = (times >= _LEAST_OF_A_STEP * np.maximum(times.sum(axis=0), 1)).any(axis=1)
        found: dict[Place, Integers] = {}
        for place, ns, keeps_place in zip(self._places, times, is_large.tolist(), strict=True):
            own = place if keeps_place else Place(place.part, transfer=place.transfer)
            found[own] = found.get(own, 0) + ns
        return found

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
