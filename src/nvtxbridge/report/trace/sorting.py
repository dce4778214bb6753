"""Sorts a column that may be long, a block at a time."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import Integers, extent, unique
from nvtxbridge.report.trace.storage import blocks, collected

_SAMPLES = 64  # of each block, to choose spans of keys that have about a block of rows each


class _Span(NamedTuple):
    """Of the keys in a block."""

    rows: slice
    least: int
    most: int


def is_in_order(values: Integers) -> bool:
    earlier, later = values[:-1], values[1:]
    return all((earlier[rows] <= later[rows]).all() for rows in blocks(len(later)))


def rows_in_order(keys: Integers, ties: Integers | None = None) -> Iterator[Integers]:
    """A stable argsort, about a block at a time. Of equal keys, the one with the greater value in `ties` comes first.

    Events are nearly in order. So each span of keys is collected from the few blocks that reach into it."""

    def order(rows: Integers | slice) -> Integers:
        return np.argsort(keys[rows], kind="stable") if ties is None else np.lexsort((-ties[rows], keys[rows]))

    if len(keys) <= storage.BLOCK:
        yield order(slice(None))
        return
    step, spans, samples = storage.BLOCK // _SAMPLES + 1, [], []
    for some in blocks(len(keys)):
        spans.append(_Span(some, *extent(keys[some])))
        samples.append(keys[some][::step].copy())
    bounds = unique(np.sort(np.concatenate(samples))[:: storage.BLOCK // step]).tolist()
    below, top = min(span.least for span in spans) - 1, max(span.most for span in spans)
    for low, high in itertools.pairwise([below, *bounds, top]):
        if near := [span.rows for span in spans if span.least <= high and span.most > low]:
            rows = np.concatenate([np.flatnonzero((keys[at] > low) & (keys[at] <= high)) + at.start for at in near])
            yield rows[order(rows)]
            storage.release()


def order_of(keys: Integers, ties: Integers | None = None) -> Integers:
    order: Integers = collected(rows_in_order(keys, ties))
    return order


def in_order(keys: Integers, *columns: Integers) -> Iterator[list[Integers]]:
    """Blocks of the keys and the columns, in the order of the keys."""
    for rows in blocks(len(keys)) if is_in_order(keys) else rows_in_order(keys):
        yield [values[rows] for values in (keys, *columns)]
