"""The timeline of a recording."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nvtxbridge import _constants as c
from nvtxbridge.report.model import progress
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers.bridge import device_regions
from nvtxbridge.report.readers.recording import layout, records
from nvtxbridge.report.readers.recording.tree import Outline, Tree
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.trace.arrays import groups, joined, present
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Nesting, Ranges, Samples, Style, Trace

_EVENT = np.dtype([(name, f"<{code}") for name, code, _ in layout.EVENT.fields])


def _decode(events: NDArray[Any], header: Any, node_count: int) -> Ranges:
    """Takes a thread record and the records up to the next one. A range's style is its node's index in the tree."""
    node = events["node"].astype(np.int64)
    ticks, value = events["duration"].astype(np.uint64), np.zeros(len(events), np.uint64)
    is_event = node >= c.FIRST_NODE
    owner = np.maximum.accumulate(np.where(is_event, np.arange(len(node)), 0))
    for marker, column in ((c.DURATION_RECORD, ticks), (c.VALUE_RECORD, value)):
        column[owner[node == marker]] = events["value"][node == marker]
    keep = is_event & (node < c.FIRST_NODE + node_count)
    if header.timeline_end:  # other threads filled their chunks after the cut, but without the ranges around those
        keep &= events["value"] < np.uint64(header.timeline_end)
    since_origin = (events["value"][keep] - np.uint64(header.origin_ticks)).astype(np.int64)
    # Both ends are rounded, rather than the duration, so that a child never sticks out of its parent.
    start, end = (
        np.clip(np.rint(time * header.ns_per_tick), -(2.0**61), 2.0**61).astype(np.int64)
        for time in (since_origin, since_origin + ticks[keep].astype(np.float64))
    )
    thread = np.full(len(start), events["value"][:1].astype(np.int32)[0])
    values = value[keep].view(np.int64) if value.any() else np.zeros(len(start), np.int8)  # most ranges have none
    return Ranges(start, np.maximum(end, start), thread, (node[keep] - c.FIRST_NODE).astype(np.int32), values)


def _parts(file: layout.File, tree: Tree) -> Iterator[Ranges]:
    progress.expect(file.bytes_in(c.EVENT_CHUNK) // _EVENT.itemsize)
    yield Ranges()
    for chunk in file.chunks(c.EVENT_CHUNK):
        events = np.frombuffer(chunk, _EVENT, len(chunk) // _EVENT.itemsize)
        progress.decoded(len(events))
        for of_thread in np.split(events, np.flatnonzero(events["node"] == c.THREAD_RECORD))[1:]:
            yield _decode(of_thread, file.header, len(tree.keys))


def _style(tree: Tree, node: int) -> Style:
    key, nesting = tree.keys[node], Nesting.SPAN if tree.shared[node] else Nesting.CERTAIN
    return Style(key, tree.sites[node], nesting, tree.frameworks[key], tree.labels.get(key))


def of(file: layout.File, tree: Tree, process: Process) -> Trace:
    ranges, samples = joined(_parts(file, tree)), []
    if tree.counters and (is_sample := by_block(lambda style: np.isin(style, tree.counters), ranges.style)).any():
        counters, ranges = ranges[is_sample], ranges[~is_sample]
        values = np.nan_to_num(counters.value.astype(np.int64).view(np.float64), posinf=0, neginf=0)
        samples = [
            Samples(tree.keys[node].name, counters.start[rows], values[rows]) for node, rows in groups(counters.style)
        ]
    stored = layout.DEVICE_PASS.all_in(file.table(c.DEVICE_PASS_CHUNK, layout.DEVICE_PASS))
    passes = device_regions.passes(records.device_regions_of(file), stored)
    styles = {node: _style(tree, node) for node in present(ranges.style)}
    return Trace(process, ranges, styles, samples=samples, device_passes=passes)


def read(path: Path, request: Request) -> Iterator[Trace]:
    """The events alone. For a report's figures, `Reader` decides whether they are needed."""
    with layout.opened(path) as file:
        source = records.source_of(file)
        tree = Tree(file, Outline.of(file, file.table(c.NODE_CHUNK, layout.NODE)), source, request.skip_frames)
        source.marker = tree.marker
        trace = of(file, tree, Process(source))
    yield trace
