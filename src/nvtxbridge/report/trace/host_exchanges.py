"""Finds the exchanges that only ranges show: Gloo's, and the places at which a recording's ranks may wait unseen."""

from collections.abc import Callable, Mapping

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.communication import Channel, Operation, Proof
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.trace import exchanges, nesting
from nvtxbridge.report.trace.arrays import NONE, Integers, distinct, distinct_pairs, look_up
from nvtxbridge.report.trace.exchanges import Found
from nvtxbridge.report.trace.tables import Ranges, Trace

_ACTIVITIES = (*KERNEL_KINDS, "copy", "fence", "compile")
_WAIT = "nccl:wait"
_MESSAGES = ("gloo:send", "gloo:recv", "gloo:recvAnySource")

_Meaning = tuple[Operation, Channel | None]


def _add(
    found: Found, start: Integers, end: Integers, path: Integers, meanings: list[_Meaning], index: Integers
) -> None:
    operations = np.array([found.operation(operation) for operation, _ in meanings], np.int64)
    channels = np.array([found.channel(channel) for _, channel in meanings], np.int64)
    found.add_on_host(start, end, operations[index], channels[index], path)


def _add_ranges(found: Found, ranges: Ranges, meaning: Callable[[int], _Meaning]) -> None:
    """`meaning` takes a path."""
    ranges = ranges[np.argsort(ranges.start, kind="stable")]
    paths, index = distinct(ranges.path)
    _add(found, ranges.start, ranges.end, ranges.path, list(map(meaning, paths.tolist())), index)


def _place(trace: Trace, path: int, folded: Mapping[Key, Key]) -> tuple[object, ...]:
    """The same in all ranks."""
    key, site = trace.paths.frame(path)
    return folded.get(key, key), site and site[:2]


def _add_launches_of_nccl(trace: Trace, found: Found, ranges: Ranges, thread: int, folded: Mapping[Key, Key]) -> None:
    """With `sync`, a rank waits in the range that the connector puts around its next wait. Otherwise it does so in a
    later fence."""

    def of_launch(path: int) -> _Meaning:
        name = trace.paths[path].key.name
        return Operation(name), Channel((None, name), proof=Proof.ENDS) if name == _WAIT else None

    def of_fence(path: int) -> _Meaning:
        place = _place(trace, path, folded)
        return Operation(repr(place), "sync"), Channel(place, proof=Proof.ENDS)

    _add_ranges(found, ranges, of_launch)
    if not trace.process.source.synced:
        fences = trace.ranges[nesting.outermost_of(trace, ["fence"])]
        _add_ranges(found, fences[(fences.thread == thread) & trace.counts(fences.start)], of_fence)


def _add_gaps(trace: Trace, found: Found, thread: int, folded: Mapping[Key, Key]) -> None:
    """A call of MPI is unseen, and lies between two moments at which a range begins or ends."""
    own = trace.ranges[trace.stacks.get(thread, slice(0))]
    is_inner = trace.paths.are_within(look_up(trace.ranges.path, own.parent), _ACTIVITIES)
    own = own[~is_inner & ~own.is_loose & trace.counts(own.start)]
    moments = np.concatenate([own.end[::-1], own.start])  # where they are equal, inner ranges end first
    order = np.argsort(moments, kind="stable")
    moments, path, begins = moments[order], np.concatenate([own.path[::-1], own.path])[order], order >= len(own)
    rows = np.flatnonzero(~(begins & trace.paths.are_within(path, _ACTIVITIES))[:-1] & (moments[1:] < trace.until))
    side = 2 * path + begins
    after, before, index = distinct_pairs(side[rows], side[rows + 1])
    places = (
        tuple((_place(trace, code // 2, folded), code % 2) for code in sides)
        for sides in zip(after.tolist(), before.tolist(), strict=True)
    )
    meanings: list[_Meaning] = [(Operation(repr(each), "host"), Channel(each, proof=Proof.MEETING)) for each in places]
    _add(found, moments[rows], moments[rows + 1], np.full(len(rows), NONE), meanings, index)


def find(trace: Trace, found: Found, thread: int, folded: Mapping[Key, Key]) -> None:
    """Takes the trace of the counted steps, after the other libraries' exchanges have been found."""

    def of_gloo(path: int) -> _Meaning:
        name = trace.paths[path].key.name
        return exchanges.collective(name), Channel((None, _MESSAGES if name in _MESSAGES else name), proof=Proof.ENDS)

    if (of_any := trace.ranges_where(lambda style: style.is_collective_in_flight)).any():
        _add_ranges(found, trace.ranges[of_any], of_gloo)
    if len(found.exchanges) or trace.has_gpu_times or trace.process.source.rank is None:
        return
    if (launches := trace.ranges_where(lambda style: style.key.name.startswith(("c10d::", _WAIT)))).any():
        _add_launches_of_nccl(trace, found, trace.ranges[launches], thread, folded)
    else:
        _add_gaps(trace, found, thread, folded)
