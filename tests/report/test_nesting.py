"""The array algorithms of the passes, against plain Python."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvtxbridge.report.model.histogram import bucket_of
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.process import Process, Source
from nvtxbridge.report.trace import durations, intervals, nesting, order
from nvtxbridge.report.trace.tables import Ranges, Style, Trace

SPANS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8)).map(lambda pair: (pair[0], sum(pair))), max_size=9)


def in_order(rows):
    """Each row is a start, an end and a style, on thread 1."""
    start, end, style = np.array(rows, np.int64).reshape(-1, 3).T.copy()
    styles = {code: Style(Key(chr(code), "region")) for code in style.tolist()}
    ranges = Ranges(start, end, np.ones_like(start), style, np.zeros_like(start))
    order.by_thread(trace := Trace(Process(Source(file="", format="")), ranges, styles))
    return trace


@settings(max_examples=150)
@given(
    moves=st.lists(st.sampled_from(["a", "b", "pop", "launch"]), max_size=80),
    block=st.integers(1, 20),
    seed=st.integers(0, 9),
)
def test_nesting_in_blocks_matches_a_plain_stack(moves, block, seed):
    stack, rows, expected, launches = [], [], {}, {}
    for time, move in enumerate([*moves, *["pop"] * len(moves)]):
        if move == "launch":
            launches[time] = stack[-1][1] if stack else None
        elif move != "pop":
            stack.append((move, time))
            expected[time] = "".join(name for name, _ in stack)
        elif stack:
            name, start = stack.pop()
            rows.append((start, time, ord(name)))
    random.Random(seed).shuffle(rows)
    trace = in_order(rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "BLOCK", block)
        nesting.find_parents(trace)
    ranges = trace.ranges
    chains = ["".join(path.key.name for path in trace.paths.chain(index))[::-1] for index in ranges.path]
    assert dict(zip(ranges.start, chains, strict=True)) == expected
    moments = np.array(list(launches), np.int64)
    owners = nesting.innermost(trace, np.ones_like(moments), moments)
    assert [ranges.start[owner] if owner >= 0 else None for owner in owners] == list(launches.values())


@settings(max_examples=300)
@given(SPANS)
def test_crossing_ranges_are_found_also_where_times_are_equal(spans):
    ranges = in_order([(*span, 0) for span in spans]).ranges
    start, end = ranges.start, ranges.end
    pairs = list(zip(start.tolist(), end.tolist(), strict=True))
    expected = [any(a < c < b < d or c < a < d < b for c, d in pairs) for a, b in pairs]
    assert intervals.crossing(start, end, np.ones(len(start), bool)).tolist() == expected


@given(SPANS, st.integers(0, 10), st.integers(10, 20))
def test_overlapping_time_counts_once(spans, low, high):
    start, end = np.array(spans, np.int64).reshape(-1, 2).T
    moments = set(itertools.chain.from_iterable(itertools.starmap(range, spans)))
    assert intervals.covered(start, end, low, high) == len(moments & set(range(low, high)))
    before = intervals.time_within(np.array([0]), np.array([low]), start, end)
    assert before.tolist() == [len(moments & set(range(low)))]


@given(st.lists(st.one_of(st.integers(0, 70), st.integers(0, 1 << 50))))
def test_buckets_are_the_histograms(values):
    assert durations.buckets_of(np.array(values, np.int64)).tolist() == list(map(bucket_of, values))
