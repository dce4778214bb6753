"""Cuts the time of the counted steps into slices, each of which has one part and one place."""

# ruff: noqa: RUF009 (`column` returns a dataclass field)

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.trace import busy as device
from nvtxbridge.report.trace import host_code, idle
from nvtxbridge.report.trace.arrays import NONE, Growing, Integers, Table, column, distinct_pairs, joined, look_up
from nvtxbridge.report.trace.busy import PART, Busy, Gaps
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace

_WITHOUT_PLACES = ("compute", "communication")


@dataclass
class _Coded(Table):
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


def _of_work(work: Busy, exposed_ns: Integers, first: int) -> _Coded:
    unknown, zeros = np.full(len(work), NONE), np.zeros(len(work), np.int64)
    figures = (work.start, exposed_ns, zeros, first + np.arange(len(work)))
    return _Coded(*figures, work.part, work.path, work.transfer, unknown, unknown, unknown)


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

    def slices(self) -> _Coded:
        unknown, zeros = np.full(len(self._ns), NONE), np.zeros(len(self._ns), np.int64)
        figures = (self._edges[:-1], self._ns, self._profiler_ns, np.arange(len(self._ns)))
        return _Coded(*figures, zeros + self._part, unknown, zeros, unknown, unknown, unknown)


def _of_busy_time(trace: Trace, edges: Integers, busy: Busy) -> Iterator[_Coded]:
    without_places, count = {PART[part]: _ByStep(edges, part) for part in _WITHOUT_PLACES}, 0
    for some, exposed_ns in device.exposed(busy, int(edges[0]), int(edges[-1]), len(trace.work) > 0):
        has_place = np.ones(len(some), bool)
        for part, by_step in without_places.items():
            by_step.add(some.start[rows := some.part == part], exposed_ns[rows])
            has_place &= ~rows
        yield (slices := _of_work(some[has_place], exposed_ns[has_place], count))
        count += len(slices)
    yield from (by_step.slices() for by_step in without_places.values())


def _of_pieces(trace: Trace, thread: int, pieces: idle.Pieces) -> _Coded:
    after, before, unknown = np.full((3, len(pieces)), NONE)
    is_host = pieces.part == PART["host"]
    start, ns = pieces.start[is_host], pieces.ns[is_host]
    after[is_host], before[is_host] = host_code.neighbours(trace, thread, start, start + ns, pieces.around[is_host])
    figures = (pieces.start, pieces.ns, pieces.profiler_ns, pieces.event)
    return _Coded(*figures, pieces.part, pieces.path, pieces.transfer, after, before, unknown)


def _among_samples(trace: Trace, thread: int, host: _Coded) -> _Coded:
    place = distinct_pairs(host.path, distinct_pairs(host.after, host.before)[2])[2]
    rows, share_ns, sample = host_code.shares(trace, thread, host.start, host.ns, place)
    host = host[rows]
    host.profiler_ns = (host.profiler_ns * (share_ns / np.maximum(host.ns, 1))).astype(np.int64)
    host.ns, host.sample = share_ns, sample
    return host


def _of_idle_time(trace: Trace, thread: int, edges: Integers, busy: Busy) -> Iterator[_Coded]:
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
class Slices(Table):
    """Stretches of time, each with the number of its place. Those of one wait, gap or copy have one `event`."""

    start: Integers = column()
    ns: Integers = column()
    profiler_ns: Integers = column()
    event: Integers = column()
    place: Integers = column()


def cut(trace: Trace, thread: int, edges: Integers, busy: Busy) -> tuple[Slices, list[tuple[int, ...]]]:
    """Also gives the codes of each place, in order."""
    placed, numbers = Growing(Slices()), dict[tuple[int, ...], int]()
    for slices in itertools.chain(_of_busy_time(trace, edges, busy), _of_idle_time(trace, thread, edges, busy)):
        slices = slices.where(slices.ns > 0)
        codes = (slices.part, slices.path, slices.transfer, slices.after, slices.before, slices.sample)
        group = functools.reduce(lambda one, other: distinct_pairs(one, other)[2], codes)
        example = np.empty(int(group.max(initial=NONE)) + 1, np.int64)
        example[group] = np.arange(len(slices))
        own = zip(*(values[example].tolist() for values in codes), strict=True)
        place = np.array([numbers.setdefault(each, len(numbers)) for each in own], np.int32)[group]
        placed.append(Slices(slices.start, slices.ns, slices.profiler_ns, slices.event, place))
    found, ordered = placed.finish(), sorted(numbers)
    found.place = by_block(np.argsort([numbers[each] for each in ordered]).astype(np.int32).take, found.place)
    return found, ordered
