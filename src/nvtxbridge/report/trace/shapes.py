"""For `--by shape`: gives each range the shape of its main operator, as a part of its site."""

import collections

import numpy as np

from nvtxbridge.report.model.keys import with_shape
from nvtxbridge.report.model.workloads import UNKNOWN
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import NONE, distinct_pairs, largest_in
from nvtxbridge.report.trace.call_paths import PathTable
from nvtxbridge.report.trace.tables import Trace

MOST = 64
"""The shapes of one name that get rows of their own. They are those with the most work."""


def split(trace: Trace) -> None:
    operations, ranges, loads = trace.operations, trace.ranges, trace.workloads
    if not (trace.by_shape and len(operations) and len(operations := operations[operations.parent != NONE])):
        return
    rank = np.zeros(max(loads) + 1, np.int64)
    sizes = {size: place for place, size in enumerate(sorted({own[:2] for own in loads.values()}))}
    rank[list(loads)] = [sizes[own[:2]] for own in loads.values()]
    main = operations[largest_in(operations.parent, rank[operations.style])]
    styles, codes, pair = distinct_pairs(ranges.style[main.parent], main.style)
    found = [(trace.styles[style], loads[code]) for style, code in zip(styles.tolist(), codes.tolist(), strict=True)]
    weights = collections.defaultdict[object, collections.Counter[str]](collections.Counter)
    for (style, own), times in zip(found, np.bincount(pair).tolist(), strict=True):
        weights[style.key][own.title] += times * (own.flops or own.bytes)
    kept = {key: dict(titles.most_common(MOST)) for key, titles in weights.items()}
    first = max(trace.styles) + 1
    for code, (style, own) in enumerate(found, first):
        title = own.title if own.title in kept[style.key] else UNKNOWN.title
        trace.styles[code] = style._replace(site=with_shape(style.site, title))
    ranges.style[main.parent] = first + pair
    trace.paths = PathTable()
    nesting.find_parents(trace)
