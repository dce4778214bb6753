"""The timeline of a recording, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nvtxbridge._native import COUNTER_KINDS
from nvtxbridge.report.model.process import Key
from nvtxbridge.report.readers.recording import (
    EVENT_CHUNK,
    FIRST_NODE,
    Header,
    Node,
    read_chunks,
    read_header,
    read_tree,
)
from nvtxbridge.report.model.timeline import Batch, Ranges, Samples

_EVENT = np.dtype([("value", "<u8"), ("node", "<u4"), ("duration", "<u4")])
_THREAD_RECORD, _DURATION_RECORD, _VALUE_RECORD = 0, 1, 2


def _batches(records: NDArray[Any], header: Header, nodes: list[Node], keys: list[Key]) -> Iterator[Batch]:
    """Takes a thread record and the records up to the next one."""
    node = records["node"].astype(np.int64)
    ticks, value = records["duration"].astype(np.uint64), np.zeros(len(records), np.uint64)
    is_event = node >= FIRST_NODE
    owner = np.maximum.accumulate(np.where(is_event, np.arange(len(node)), 0))
    for marker, column in ((_DURATION_RECORD, ticks), (_VALUE_RECORD, value)):
        column[owner[node == marker]] = records["value"][node == marker]
    keep = is_event & (node < FIRST_NODE + len(nodes))
    node, value = node[keep] - FIRST_NODE, value[keep]
    since_origin = (records["value"][keep] - np.uint64(header.origin_ticks)).astype(np.int64)
    # Both ends are rounded, rather than the duration, so that a child never sticks out of its parent.
    start, end = (
        np.clip(np.rint(time * header.ns_per_tick), -(2.0**61), 2.0**61).astype(np.int64)
        for time in (since_origin, since_origin + ticks[keep].astype(np.float64))
    )
    present = np.unique(node).tolist()
    counters = [index for index in present if keys[index].kind in COUNTER_KINDS]
    for index in counters:
        samples = np.nan_to_num(value[node == index].view(np.float64), posinf=0, neginf=0)
        yield Samples(keys[index].name, start[node == index], samples)
    is_range, is_span = ~np.isin(node, counters), np.isin(node, [index for index in present if nodes[index].shared])
    for overlapping in (False, True):
        if (chosen := is_range & (is_span == overlapping)).any():
            columns = (node, start, end - start, value.astype(np.int64))
            key, first, duration, copied = (column[chosen] for column in columns)
            yield Ranges(int(records["value"][0]), keys, key, first, duration, copied, overlapping)


def read(file: Path) -> Iterator[Batch]:
    with file.open("rb") as opened:
        header = read_header(file, opened)
        _, nodes = read_tree(file, opened, header)
        keys = [node.key for node in nodes]
        for chunk in read_chunks(file, opened, header, EVENT_CHUNK):
            records = np.frombuffer(chunk, _EVENT, len(chunk) // _EVENT.itemsize)
            for of_thread in np.split(records, np.flatnonzero(records["node"] == _THREAD_RECORD))[1:]:
                yield from _batches(of_thread, header, nodes, keys)
