"""What is known of the host code in a gap: the ranges on either side, and what a look at the stack found."""

import numpy as np

from nvtxbridge.report.model.totals_by_part import SAMPLE_NS
from nvtxbridge.report.trace.arrays import (
    NONE,
    Integers,
    distinct,
    distinct_pairs,
    first_from,
    groups,
    last_before,
    look_up,
    sums,
    unique,
)
from nvtxbridge.report.trace.tables import Trace

_MOST_NS_OF_A_SAMPLE = 4 * SAMPLE_NS  # beyond its own stretch; chance does not make samples rarer than this


def neighbours(
    trace: Trace, thread: int, start: Integers, end: Integers, around: Integers
) -> tuple[Integers, Integers]:
    """The paths of the range that ran before each piece, and of the one that begins next."""
    ranges, stack = trace.ranges, trace.stacks.get(thread, slice(0, 0))
    own_after, own_before = last_before(ranges.start[stack], start), first_from(ranges.start[stack], end)
    after, before = (np.where(rows == NONE, NONE, rows + stack.start) for rows in (own_after, own_before))
    climbing = np.flatnonzero((after != NONE) & (after != around))
    while len(
        climbing := climbing[
            (ranges.parent[after[climbing]] != around[climbing]) & (ranges.parent[after[climbing]] != NONE)
        ]
    ):
        after[climbing] = ranges.parent[after[climbing]]
    return trace.path_of(np.where(after == around, NONE, after)), trace.path_of(before)


def _in_proportion(ns: Integers, styles: Integers, named_ns: int) -> tuple[Integers, Integers, Integers]:
    """Lays the pieces end to end, and cuts them where one style's share of `named_ns` ends."""
    found, counts = np.unique(styles, return_counts=True)
    ends, bounds = np.cumsum(ns), (np.cumsum(counts) / len(styles) * named_ns).round().astype(np.int64)
    cuts = unique(np.append(ends, bounds))
    return (
        np.searchsorted(ends, cuts),
        np.diff(cuts, prepend=0),
        np.append(found, [NONE])[np.searchsorted(bounds, cuts)],
    )


def shares(trace: Trace, thread: int, start: Integers, ns: Integers, place: Integers) -> tuple[Integers, ...]:
    """Divides pieces among the samples. Gives each share's piece, its time, and its sample's style or NONE.

    Samples are rare, so all stretches at one place share theirs. Only those of about the same length do, since a far
    longer one runs other code."""
    taken, begins = trace.stack_samples, trace.ranges.start[trace.stacks.get(thread, slice(0, 0))]
    piece = last_before(start, taken.start - 1)
    is_inside = (piece != NONE) & (taken.start <= look_up(start + ns, piece))
    piece, styles = piece[is_inside], taken.style[is_inside]
    rows = np.flatnonzero(np.isin(place, place[piece]))
    pool, is_sampled = np.zeros(len(ns), np.int64), np.zeros(len(ns), bool)
    is_sampled[piece] = True
    for _, own in groups(place[rows]):
        own = rows[own]
        found, stretch = distinct(last_before(begins, start[own] + ns[own] // 2))
        lengths = np.maximum(sums(stretch, ns[own], len(found)), 1)
        pool[own] = np.log2(lengths / np.percentile(lengths, 50, method="lower")).round()[stretch]
        is_sampled[own] = np.isin(stretch, stretch[is_sampled[own]])
    pool = distinct_pairs(place, pool)[2]
    is_pooled = np.isin(pool, pool[piece])
    rows, others = np.flatnonzero(is_pooled), np.flatnonzero(~is_pooled)
    parts = [(others, ns[others], np.full(len(others), NONE))]
    for (_, own), (_, samples) in zip(groups(pool[rows]), groups(pool[piece]), strict=True):
        own = rows[own]
        supported_ns = max(ns[own][is_sampled[own]].sum(), len(samples) * _MOST_NS_OF_A_SAMPLE)
        index, own_ns, style = _in_proportion(ns[own], styles[samples], min(ns[own].sum(), supported_ns))
        parts.append((own[index], own_ns, style))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))
