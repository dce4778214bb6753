"""Array operations that the nsys reader uses in several places."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.model.timeline import Integers

Flags = NDArray[np.bool_]
Columns = TypeVar("Columns", bound=tuple[Any, ...])
NO_ROWS: Integers = np.empty(0, np.int64)


def pick(columns: Columns, rows: slice | NDArray[Any]) -> Columns:
    """Some rows of a named tuple of arrays."""
    return type(columns)(*(column[rows] for column in columns))


def joined(parts: list[Columns]) -> Columns:
    """Empties the list, so that only one column at a time exists twice."""
    sort, columns = type(parts[0]), [list(pieces) for pieces in zip(*parts, strict=True)]
    parts.clear()
    return sort(*(np.concatenate(columns.pop(0)) for _ in range(len(columns))))


def distinct(values: Integers) -> tuple[Integers, Integers]:
    """As np.unique with return_inverse, which is several times slower where few values repeat often."""
    if not len(values):
        return NO_ROWS, NO_ROWS
    low, high = int(values.min()), int(values.max())
    if high - low <= 2 * len(values):
        offsets = values - low
        occurs = np.zeros(high - low + 1, bool)
        occurs[offsets] = True
        return np.flatnonzero(occurs) + low, (np.cumsum(occurs) - 1)[offsets]
    ordered = np.sort(values)
    found = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return found, np.searchsorted(found, values)


def distinct_pairs(first: Integers, second: Integers) -> tuple[list[tuple[int, int]], Integers]:
    """The pairs that occur, and which of them each row has."""
    firsts, first_index = distinct(first)
    seconds, second_index = distinct(second)
    pairs, index = distinct(first_index * len(seconds) + second_index)
    left, right = np.divmod(pairs, max(len(seconds), 1))
    return list(zip(firsts[left].tolist(), seconds[right].tolist(), strict=True)), index


def groups(values: Integers) -> list[tuple[int, Integers]]:
    """Each value with the rows that have it, in order."""
    found, index = distinct(values)
    order = np.argsort(index.astype(np.min_scalar_type(len(found))), kind="stable")  # a narrow type sorts by radix
    return list(zip(found.tolist(), np.split(order, np.cumsum(np.bincount(index))[:-1]), strict=False))


def position_in(ordered: Integers, values: Integers) -> Integers:
    """Where each value first stands in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(values), -1)
    found = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[found] == values, found, -1)


def sums(group: Integers, values: Integers, size: int) -> Integers:
    result = np.zeros(size, np.int64)
    np.add.at(result, group, values)
    return result
