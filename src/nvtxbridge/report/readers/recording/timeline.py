"""The timeline of a recording, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nvtxbridge import _constants as c
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.timeline import Batch, Integers, Ranges, Samples
from nvtxbridge.report.readers import counting
from nvtxbridge.report.readers.recording import layout
from nvtxbridge.report.readers.recording.tree import Outline, Tree

_EVENT = np.dtype([(name, f"<{code}") for name, code, _ in layout.EVENT.fields])


class Events(NamedTuple):
    """Some of one thread's events. Times are in ns from the origin."""

    thread: int
    node: Integers  # an index into the tree's nodes
    start: Integers
    end: Integers
    value: NDArray[np.uint64]


def _decode(records: NDArray[Any], header: Any, node_count: int) -> Events:
    """Takes a thread record and the records up to the next one."""
    node = records["node"].astype(np.int64)
    ticks, value = records["duration"].astype(np.uint64), np.zeros(len(records), np.uint64)
    is_event = node >= c.FIRST_NODE
    owner = np.maximum.accumulate(np.where(is_event, np.arange(len(node)), 0))
    for marker, column in ((c.DURATION_RECORD, ticks), (c.VALUE_RECORD, value)):
        column[owner[node == marker]] = records["value"][node == marker]
    keep = is_event & (node < c.FIRST_NODE + node_count)
    if header.timeline_end:  # other threads filled their chunks after the cut, but without the ranges around those
        keep &= records["value"] < np.uint64(header.timeline_end)
    since_origin = (records["value"][keep] - np.uint64(header.origin_ticks)).astype(np.int64)
    # Both ends are rounded, rather than the duration, so that a child never sticks out of its parent.
    start, end = (
        np.clip(np.rint(time * header.ns_per_tick), -(2.0**61), 2.0**61).astype(np.int64)
        for time in (since_origin, since_origin + ticks[keep].astype(np.float64))
    )
    return Events(int(records["value"][0]), node[keep] - c.FIRST_NODE, start, end, value[keep])


def events(file: layout.File, tree: Tree) -> Iterator[Events]:
    for chunk in file.chunks(c.EVENT_CHUNK):
        records = np.frombuffer(chunk, _EVENT, len(chunk) // _EVENT.itemsize)
        for of_thread in np.split(records, np.flatnonzero(records["node"] == c.THREAD_RECORD))[1:]:
            yield _decode(of_thread, file.header, len(tree.keys))


def _batches(some: Events, tree: Tree) -> Iterator[Batch]:
    thread, node, start, end, value = some
    present = np.unique(node).tolist()
    counters = [index for index in present if tree.is_counter(tree.keys[index])]
    for index in counters:
        samples = np.nan_to_num(value[node == index].view(np.float64), posinf=0, neginf=0)
        yield Samples(tree.keys[index].name, start[node == index], samples)
    is_range = ~np.isin(node, counters)
    is_span = np.isin(node, [index for index in present if tree.shared[index]])
    is_copy = np.isin(node, [index for index in present if tree.keys[index].kind == "copy"])
    sizes = value.astype(np.int64) * is_copy  # a task's range has its depth there
    for overlapping in (False, True):
        if (chosen := is_range & (is_span == overlapping)).any():
            key, first, duration, size = (column[chosen] for column in (node, start, end - start, sizes))
            yield Ranges(thread, tree.keys, key, first, duration, size, overlapping, tree.sites)


def _batches_from(cutoff: int, file: layout.File, tree: Tree) -> Iterator[Batch]:
    """With all the counters' samples, and only the ranges from the cutoff on."""
    is_counter = np.array([tree.is_counter(key) for key in tree.keys], bool)
    for thread, node, start, end, value in events(file, tree):
        kept = slice(None) if cutoff == counting.EARLIEST else is_counter[node] | (start >= cutoff)
        yield from _batches(Events(thread, node[kept], start[kept], end[kept], value[kept]), tree)


def read(path: Path, source: Source, since_ns: int | None) -> Iterator[Batch]:
    cutoff = counting.EARLIEST if since_ns is None else since_ns
    with layout.opened(path) as file:
        tree = Tree(file, Outline.of(file, file.table(c.NODE_CHUNK, layout.NODE)), source)
        yield from counting.with_counters_from(cutoff, _batches_from(cutoff, file, tree))
