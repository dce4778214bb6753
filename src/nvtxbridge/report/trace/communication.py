"""Reduces a process's exchanges to their totals and to a sample of bounded size, which is matched with other ranks'."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model import communication as model
from nvtxbridge.report.model.communication import Figures, Member, Party, Sample, Use
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.steps import Costs, Place, Steps, add_to, grouped
from nvtxbridge.report.trace import busy as device
from nvtxbridge.report.trace import host_exchanges, mpi, nccl
from nvtxbridge.report.trace.arrays import EARLIEST, NONE, Flags, Integers, groups, last_before, look_up, present, sums
from nvtxbridge.report.trace.boundaries import Boundaries
from nvtxbridge.report.trace.busy import PART
from nvtxbridge.report.trace.exchanges import Found
from nvtxbridge.report.trace.intervals import time_within, union, without
from nvtxbridge.report.trace.parts import Division
from nvtxbridge.report.trace.tables import Trace

JOB_SAMPLE, LEAST_SAMPLE, MOST_SAMPLE = 1 << 19, 1 << 11, 1 << 15
"""The links that all ranks keep together, and the limits for one of them."""
_GOLDEN = 0.6180339887498949
_LEAST_PLACE = 0.005  # of a step


@dataclass
class _Times:
    """Of each exchange."""

    end: Integers
    ns: Integers
    exposed_ns: Integers
    hidden_tail_ns: Integers


def _exposed(start: Integers, end: Integers, hiding: tuple[Integers, Integers]) -> tuple[Integers, Integers]:
    """Takes stretches in the order of their starts. Gives the time of each that neither an earlier one nor a hiding
    interval covers, and the last such moment."""
    start = np.maximum(start, np.append(EARLIEST, np.maximum.accumulate(end)[:-1]))
    end, (low, high) = np.maximum(end, start), union(*hiding)
    around = last_before(low, end - 1)
    last = np.where(look_up(high, around, EARLIEST) >= end, look_up(low, around), end)
    return end - start - time_within(start, end, low, high), last


def _times(found: Found, busy: device.Busy, on_gpu: bool) -> _Times:
    """Only computation hides a kernel of NCCL. A call on the host is hidden by all that the device does."""
    size, stretches = len(found.exchanges), found.stretches[np.argsort(found.stretches.start, kind="stable")]
    exposed_ns, last = stretches.end - stretches.start, stretches.end.copy()
    is_seen = np.array([operation.part == "communication" for operation in found.operations])
    is_seen = is_seen[found.exchanges.operation[stretches.exchange]]
    devices = found.exchanges.device[stretches.exchange]
    for number, rows in groups(devices[is_seen]):
        rows = np.flatnonzero(is_seen)[rows]
        hides = busy.part == PART["compute"] if number != NONE else (busy.part != PART["communication"]) | on_gpu
        hiding = busy.start[hides], busy.end[hides]
        if not on_gpu:  # a collective's own range may lie inside an operator
            hiding = without(hiding, (busy.start[~hides], busy.end[~hides]))
        exposed_ns[rows], last[rows] = _exposed(stretches.start[rows], stretches.end[rows], hiding)
    end, last_exposed = np.full((2, size), EARLIEST)
    np.maximum.at(end, stretches.exchange, stretches.end)
    np.maximum.at(last_exposed, stretches.exchange, last)
    ns, exposed_ns = (sums(stretches.exchange, v, size) for v in (stretches.end - stretches.start, exposed_ns))
    return _Times(end, ns, exposed_ns, end - last_exposed)


def _sampled(trace: Trace, begun: Integers, step: Integers, first: int, links: Integers) -> Flags:
    """All ranks choose the same steps, which follow no period of the program. Ranks whose collection began late
    cannot know those, and take the first."""
    most = np.clip(JOB_SAMPLE // max(trace.process.source.ranks, 1), LEAST_SAMPLE, MOST_SAMPLE)
    turn = np.zeros(len(step)) if trace.began_late else (step + first) * _GOLDEN % 1
    order = np.lexsort((begun, np.where(step == NONE, 1, turn)))
    chosen = np.zeros(len(step), bool)
    chosen[order[np.cumsum(np.maximum(links[order], 1)) <= most]] = True
    return chosen


def _figures(found: Found, times: _Times, rows: Integers) -> Figures:
    sizes = found.exchanges.bytes[rows]
    size = None if (sizes == NONE).any() else int(sizes.sum())
    return Figures(len(rows), size, int(times.ns[rows].sum()), int(times.exposed_ns[rows].sum()))


class _Reducer:
    def __init__(self, whole: Trace, window: Trace, found: Found, edges: Boundaries, division: Division) -> None:
        self._trace, self._found, self._exchanges = whole, found, found.exchanges
        self._times = _times(found, division.busy, len(whole.work) > 0)
        begun = found.exchanges.begun
        is_steady = window.counts(begun) & (begun >= edges.host[0]) & (begun < edges.host[-1])
        self._step, self._is_counted = np.where(is_steady, last_before(edges.host, begun), NONE), whole.counts(begun)
        self._times.exposed_ns *= is_steady
        is_unseen = np.array([operation.part != "communication" for operation in found.operations])
        rows = np.flatnonzero(is_unseen[found.exchanges.operation] & is_steady)
        self._places = division.places_within(begun[rows], self._times.end[rows], found.exchanges.operation[rows])

    def _use(self, code: int, operation: model.Operation, rows: Integers) -> Use:
        steady, paths = rows[self._step[rows] != NONE], self._exchanges.path
        costs = sums(paths[steady] + 1, self._times.exposed_ns[steady] + 1, len(self._trace.paths) + 1)
        frame = None if (path := int(costs.argmax()) - 1) == NONE else self._trace.paths.frame(path)
        figures = (_figures(self._found, self._times, some) for some in (rows[self._is_counted[rows]], steady))
        return Use(operation, next(figures), next(figures), frame, self._places.get(code, {}))

    def member(self, number: int | None, rows: Integers, first: int) -> Member:
        found, times, operations = self._found, self._times, list(self._found.operations)
        place = np.full(len(found.exchanges), NONE)
        place[rows] = np.arange(len(rows))
        links = found.links[place[found.links.exchange] != NONE]
        numbers, lengths = np.zeros(len(links), np.int32), [0] * len(found.channels)
        for channel, own in groups(links.channel):
            if channel != NONE:
                numbers[own], lengths[channel] = np.arange(len(own)), len(own)
        counts = np.bincount(place[links.exchange], minlength=len(rows))
        kept = rows[_sampled(self._trace, self._exchanges.begun[rows], self._step[rows], first, counts)]
        place[:] = NONE
        place[kept] = np.arange(len(kept))
        by_operation = groups(self._exchanges.operation[rows])
        use = np.searchsorted([code for code, _ in by_operation], self._exchanges.operation[kept]).astype(np.int32)
        figures = (times.end, times.ns, times.exposed_ns, times.hidden_tail_ns, self._exchanges.bytes)
        is_kept = place[links.exchange] != NONE
        return Member(
            number,
            self._trace.began_late,
            [self._use(code, operations[code], rows[own]) for code, own in by_operation],
            list(found.channels),
            lengths,
            Sample._make((use, *(v[kept] for v in figures), self._step[kept].astype(np.int32), self._is_counted[kept])),
            model.Links(*(v[is_kept].astype(np.int32) for v in (place[links.exchange], links.channel, numbers))),
        )

    def members(self, first: int) -> Iterator[Member]:
        """The host's exchanges go with the first GPU's."""
        devices = self._exchanges.device
        numbers = present(devices[devices != NONE])
        for number, rows in groups(np.where(devices == NONE, numbers[0] if numbers else NONE, devices)):
            gpu = self._trace.gpus.get(number)
            yield self.member(None if number == NONE else gpu.number if gpu else number, rows, first)


def _largest(steps: Steps, kept: set[Place]) -> Costs:
    costs: Costs = {place: cost for place, cost in steps.parts.items() if place in kept}
    for part in PART:
        others = grouped({place: cost for place, cost in steps.of(part).items() if place not in kept})
        add_to(
            costs,
            ((place if cost.ns >= _LEAST_PLACE * steps.total_ns else Place(part), cost) for place, cost in others),
        )
    return costs


def summarize(
    whole: Trace, window: Trace, edges: Boundaries, steps: Steps, division: Division, folded: dict[Key, Key]
) -> Party | None:
    """`window` is the trace of the counted steps. None for a process that has nothing to do with other ranks."""
    found = Found()
    nccl.find(whole, found)
    mpi.find(whole, found, edges.host)
    host_exchanges.find(window, found, edges.thread, folded)
    if not len(found.exchanges):
        return None
    members = list(_Reducer(whole, window, found, edges, division).members(steps.first))
    kept = {place for member in members for use in member.uses for place in use.places}
    return Party(members, steps.marker, steps.counted, steps.total_ns, _largest(steps, kept), division.surplus())
