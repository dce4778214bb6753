"""Finds NCCL's exchanges. Each kernel is one, and the calls that it carries out tell its communicator and its size."""

import bisect
import collections
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.communication import Channel, Proof
from nvtxbridge.report.trace import exchanges
from nvtxbridge.report.trace.arrays import NONE, Integers
from nvtxbridge.report.trace.exchanges import Exchanges, Found, Links, Stretches
from nvtxbridge.report.trace.tables import Action, Messages, Trace, Work

_OPERATION = re.compile(r"nccl\w*?Kernel_([A-Za-z]+)")
_SEND_RECEIVE, _ALL_TO_ALL = "ncclSendRecv", "ncclAlltoAll"


class _Call(NamedTuple):
    name: int
    action: int
    communicator: int
    peer: int
    bytes: int


class _Meaning(NamedTuple):
    operation: int
    bytes: int
    channels: tuple[int, ...]


def _calls_of(table: Messages) -> list[_Call]:
    return list(map(_Call._make, zip(*(getattr(table, name).tolist() for name in _Call._fields), strict=True)))


def _launching_ranges(table: Messages) -> Iterator[tuple[int, int, int, tuple[_Call, ...]]]:
    """Each with its thread, start, end and calls. The calls of a group are launched by its outermost end."""
    depth, waiting = collections.Counter[int](), collections.defaultdict[int, list[_Call]](list)
    table = table[np.argsort(table.start, kind="stable")]
    places = zip(table.thread.tolist(), table.start.tolist(), table.end.tolist(), strict=True)
    for (thread, start, end), call in zip(places, _calls_of(table), strict=True):
        if call.action == Action.BEGIN_GROUP:
            depth[thread] += 1
        elif call.action == Action.END_GROUP:
            depth[thread] = max(depth[thread] - 1, 0)
        else:
            waiting[thread].append(call)
        if not depth[thread]:
            yield thread, start, end, tuple(waiting.pop(thread, ()))


def _calls_behind(table: Messages, kernels: Work) -> list[tuple[tuple[_Call, ...], int]]:
    """For each kernel: its calls, and the number of GPUs that share those."""
    if (table.request != NONE).all():  # PyTorch's profiler describes the kernel itself
        known = dict(zip(table.request.tolist(), _calls_of(table), strict=True))
        return [((known[each],) if each in known else (), 1) for each in kernels.correlation.tolist()]
    ranges = sorted(_launching_ranges(table))
    starts, found, devices = [each[:2] for each in ranges], list[int](), collections.defaultdict(set)
    for thread, moment, device in zip(
        *(a.tolist() for a in (kernels.made_on, kernels.made, kernels.device)), strict=True
    ):
        row = bisect.bisect(starts, (thread, moment)) - 1
        found.append(row if row != NONE and ranges[row][0] == thread and moment <= ranges[row][2] else NONE)
        devices[found[-1]].add(device)
    return [((), 1) if row == NONE else (ranges[row][3], len(devices[row])) for row in found]


def _meaning(trace: Trace, found: Found, symbol: int, calls: tuple[_Call, ...], devices: int) -> _Meaning:
    named = _OPERATION.match(trace.work_names[symbol].key.name)
    name = f"nccl{named[1]}" if named else "nccl"
    sends, receives = ([call for call in calls if call.action == action] for action in (Action.SEND, Action.RECEIVE))
    if calls:
        name = _SEND_RECEIVE if sends or receives else trace.message_names[calls[0].name]
    sizes = [call.bytes for call in sends or calls]
    size = sum(sizes) // devices if sizes and NONE not in sizes else NONE
    if len(codes := {call.communicator for call in calls}) != 1 or NONE in codes:
        channels = [Channel((None, name), proof=Proof.ENDS)]
    else:
        own = trace.communicators[codes.pop()]
        peers = {call.peer for call in sends} & {call.peer for call in receives}
        if len(peers) == own.size > 1:
            name, size = _ALL_TO_ALL, size if size == NONE else size // own.size
        if name != _SEND_RECEIVE:
            channels = [Channel((own.identity, name), own.size)]
        elif own.rank is None or devices > 1 or any(call.peer == NONE for call in calls):
            channels = [Channel((own.identity, name), proof=Proof.ENDS)]
        else:
            channels = [exchanges.between(own.identity, own.rank, call.peer) for call in sends]
            channels += [exchanges.between(own.identity, call.peer, own.rank) for call in receives]
    return _Meaning(found.operation(exchanges.collective(name)), size, tuple(map(found.channel, channels)))


def find(trace: Trace, found: Found) -> None:
    work = trace.work
    if not len(rows := np.flatnonzero(trace.is_work_communication)):
        return
    kernels = work[rows[np.lexsort((work.start[rows], work.launched[rows]))]]
    meaning = functools.cache(functools.partial(_meaning, trace, found))
    behind = _calls_behind(trace.nccl_calls, kernels)
    meanings = [meaning(symbol, *calls) for symbol, calls in zip(kernels.name.tolist(), behind, strict=True)]
    operation, size, channels = zip(*meanings, strict=True)
    rows = np.arange(len(kernels))
    linked: Integers = np.repeat(rows, list(map(len, channels)))
    found.add(
        Exchanges(kernels.launched, np.array(operation), np.array(size), trace.path_of(kernels.owner), kernels.device),
        Stretches(kernels.start, kernels.end, rows),
        Links(linked, np.array([channel for own in channels for channel in own])),
    )
