"""The array algorithms of the nsys reader, against plain Python."""

import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvtxbridge.report.model.histogram import bucket_of
from nvtxbridge.report.readers import durations, elapsed, nesting

SPANS = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 8)).map(lambda pair: (pair[0], sum(pair))), max_size=9)


def in_order(rows):
    ranges = nesting.Intervals(*np.array(rows, np.int64).reshape(-1, 4).T.copy())
    nesting.put_in_order(ranges)
    return ranges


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
            rows.append((start, time, ord(name), 0))
    random.Random(seed).shuffle(rows)
    ranges, paths = in_order(rows), [""]

    def place(parent, code):
        paths.append(paths[max(parent, 0)] + chr(code))
        return len(paths) - 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "BLOCK", block)
        parent, path = nesting.nest(ranges, place)
    assert {start: paths[index] for start, index in zip(ranges.start, path, strict=True)} == expected
    owners = nesting.innermost(ranges, parent, np.array(list(launches), np.int64))
    assert [ranges.start[owner] if owner >= 0 else None for owner in owners] == list(launches.values())


@settings(max_examples=300)
@given(SPANS)
def test_crossing_ranges_are_found_also_where_times_are_equal(spans):
    start, end, _, _ = in_order([(*span, 0, 0) for span in spans])
    pairs = list(zip(start.tolist(), end.tolist(), strict=True))
    expected = [any(a < c < b < d or c < a < d < b for c, d in pairs) for a, b in pairs]
    assert nesting.crossing(start, end, np.ones(len(start), bool)).tolist() == expected


@given(SPANS, st.integers(0, 10), st.integers(10, 20))
def test_overlapping_time_counts_once(spans, low, high):
    start, end = np.array(spans, np.int64).reshape(-1, 2).T
    moments = set(itertools.chain.from_iterable(itertools.starmap(range, spans)))
    assert elapsed.covered(start, end, low, high) == len(moments & set(range(low, high)))


@given(st.lists(st.one_of(st.integers(0, 70), st.integers(0, 1 << 50))))
def test_buckets_are_the_histograms(values):
    assert durations.buckets_of(np.array(values, np.int64)).tolist() == list(map(bucket_of, values))
