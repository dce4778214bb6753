"""What the times of exchanges tell about which belong together.

The members of a collective leave it at about one moment. So the time from one end to the next is the same in all of
them, whatever their clocks read."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nvtxbridge.report.trace.arrays import Integers

_FEWEST, _WIDEST = 8, 64
_CLEARLY = 2
_LATENCY_NS = 20_000


def shift(first: Integers, other: Integers, expected: int | None) -> int | None:
    """Takes two members' ends. Gives the place among the first one's at which the other's begin, if that is clear."""
    if len(other) > len(first):
        found = shift(other, first, expected and -expected)
        return found and -found
    if len(other) <= _FEWEST:
        return expected
    width = min(max(len(other) // 3, _FEWEST // 2), _WIDEST)
    middle = (len(other) - 1 - width) // 2
    errors = np.abs(sliding_window_view(np.diff(first), width) - np.diff(other)[middle : middle + width]).sum(axis=1)
    best, second = np.argsort(errors, kind="stable")[:2].tolist()
    if _CLEARLY * errors[best] < errors[second]:
        return int(best) - middle
    is_possible = expected is not None and 0 <= middle + expected < len(errors)
    return expected if is_possible and errors[middle + (expected or 0)] <= _CLEARLY * errors[best] else None


def _disagreement(moments: Integers) -> Integers:
    """Takes a row for each member."""
    found: Integers = np.abs(np.diff(moments[1:] - moments[0]))
    return found


def _is_negligible(error_ns: float, ns: Integers) -> bool:
    return bool(error_ns <= ns.mean() / _CLEARLY + _LATENCY_NS)


def end_together(end: Integers, ns: Integers) -> bool:
    """At least as far as it matters beside their lengths."""
    return min(end.shape) < 2 or _is_negligible(_disagreement(end).mean(), ns)


def agree_on_clocks(channels: list[tuple[Integers, Integers]]) -> list[bool]:
    """Takes the ends and lengths of channels with the same members. Each tells how their clocks differ.

    One that contradicts the steadiest is really several subgroups, which only keep pace with each other."""
    telling = [end for end, _ in channels if end.shape[1] > _FEWEST]
    if len(telling) < 2:
        return [True] * len(channels)
    steadiest = min(telling, key=lambda end: _disagreement(end).mean())
    clocks = np.median(steadiest - steadiest[0], axis=1)
    return [
        end.shape[1] <= _FEWEST or _is_negligible(np.ptp(np.median(end - end[0], axis=1) - clocks), ns)
        for end, ns in channels
    ]


def are_meetings(end: Integers, ns: Integers) -> bool:
    """Ranks drift apart while they work. Only waiting for each other brings them together again."""
    if end.shape[1] <= _FEWEST:
        return False
    return bool(2 * _CLEARLY * np.median(_disagreement(end)) + 1000 < np.median(_disagreement(end - ns)))
