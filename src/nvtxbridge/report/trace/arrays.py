"""Tables of columns, and the operations on them that NumPy lacks."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
Rows = slice | Integers | Flags
_Meaning = TypeVar("_Meaning")
_Table = TypeVar("_Table", bound="Table")

NONE = -1
"""In a column that names a row of some table: no row."""
EARLIEST, LATEST = int(np.iinfo(np.int64).min), int(np.iinfo(np.int64).max)
NO_ROWS: Integers = np.empty(0, np.int64)


def column() -> Any:
    """A column that is empty unless it is given, or until a pass fills it in."""
    return dataclasses.field(default_factory=lambda: NO_ROWS)


class Table:
    """A dataclass of columns. `table[rows]` has some of its rows, and shares their memory if `rows` is a slice."""

    def _columns(self) -> list[NDArray[Any]]:
        return list(vars(self).values())

    def __len__(self) -> int:
        return len(self._columns()[0])

    def __getitem__(self: _Table, rows: Rows) -> _Table:
        if not isinstance(rows, slice) and rows.dtype == bool and 4 * np.count_nonzero(rows) < len(rows):
            rows = np.flatnonzero(rows)  # or each column would scan the flags again
        return type(self)(*(values[rows] if len(values) else values for values in self._columns()))

    def where(self: _Table, chosen: Flags) -> _Table:
        """table[chosen], but with no copy of the columns if all rows are chosen."""
        return self[slice(None) if chosen.all() else chosen]

    def reorder(self, order: Integers) -> None:
        """In place, so that only one column at a time exists twice."""
        for values in filter(len, self._columns()):
            values[:] = values[order]


def joined(parts: list[_Table]) -> _Table:
    """Empties the list, so that only one column at a time exists twice."""
    sort = type(parts[0])
    columns = [list(pieces) for pieces in zip(*(part._columns() for part in parts), strict=True)]
    parts.clear()
    return sort(*(np.concatenate(columns.pop(0)) for _ in range(len(columns))))


def look_up(values: NDArray[Any], rows: Integers, default: int = NONE) -> Any:
    """values[rows], with the default wherever a row is NONE."""
    if not len(values):
        return np.full(len(rows), default, values.dtype)
    found = values[rows]
    found[rows == NONE] = default
    return found


def first_known(*choices: Integers) -> Integers:
    """For each row, the first choice that is not NONE."""
    return np.select([rows != NONE for rows in choices], choices, NONE)


def present(values: Integers) -> list[int]:
    """Those of some small numbers, none of them negative, that occur."""
    occurs = np.zeros(int(values.max(initial=0)) + 1, bool)
    occurs[values] = True
    return np.flatnonzero(occurs).tolist()  # type: ignore[no-any-return, unused-ignore]


def unique(values: Integers) -> Integers:
    """As np.unique, whose hashing is far slower for many values that are nearly in order."""
    ordered = np.sort(values, kind="stable")
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(values) else ordered


def distinct(values: Integers) -> tuple[Integers, Integers]:
    """As np.unique with return_inverse, which is several times slower where few values repeat often."""
    if not len(values):
        return NO_ROWS, NO_ROWS
    low, high = int(values.min()), int(values.max())
    if high - low <= 2 * len(values):
        offsets = np.subtract(values, low, dtype=np.int64)
        occurs = np.zeros(high - low + 1, bool)
        occurs[offsets] = True
        return np.flatnonzero(occurs) + low, (np.cumsum(occurs) - 1)[offsets]
    ordered = np.sort(values)
    found = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return found, np.searchsorted(found, values)


def distinct_pairs(first: Integers, second: Integers) -> tuple[Integers, Integers, Integers]:
    """The two halves of each pair that occurs, and which pair each row has."""
    firsts, first_index = distinct(first)
    seconds, second_index = distinct(second)
    cells, index = distinct(first_index * len(seconds) + second_index)  # the cells of a matrix, row after row
    row, place = np.divmod(cells, max(len(seconds), 1))
    return firsts[row], seconds[place], index


def for_codes(function: Callable[[_Meaning], int], meanings: dict[int, _Meaning], codes: Integers, dtype: Any) -> Any:
    """function(meanings[code]) for each row. It is called once for each meaning."""
    results = np.zeros(max(meanings, default=0) + 1, dtype)
    results[list(meanings)] = list(map(function, meanings.values()))
    return results[codes]


def for_pairs(function: Callable[[int, int], int], first: Integers, second: Integers) -> Integers:
    """function(first, second) for each row. It is called once for each pair that occurs."""
    firsts, seconds, index = distinct_pairs(first, second)
    return np.array(list(map(function, firsts.tolist(), seconds.tolist())), np.int64)[index]


def groups(values: Integers) -> list[tuple[int, Integers]]:
    """Each value with the rows that have it, in order."""
    found, index = distinct(values)
    order = np.argsort(index.astype(np.min_scalar_type(len(found))), kind="stable")  # a narrow type sorts by radix
    return list(zip(found.tolist(), np.split(order, np.cumsum(np.bincount(index))[:-1]), strict=False))


def position_in(ordered: Integers, values: Integers) -> Integers:
    """Where each value first stands in a sorted array, or NONE."""
    if not len(ordered):
        return np.full(len(values), NONE)
    found = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return np.where(ordered[found] == values, found, NONE)


def last_before(ordered: Integers, values: Integers) -> Integers:
    """For each value, the last row of a sorted array that is not above it, or NONE."""
    rows: Any = np.searchsorted(ordered, values, side="right")
    return rows - 1  # type: ignore[no-any-return]


def sums(group: Integers, values: Integers, size: int) -> Integers:
    result = np.zeros(size, np.int64)
    np.add.at(result, group, values)
    return result


def largest_in(group: Integers, values: Integers) -> Integers:
    """The place of each group's largest member, in the order of the groups."""
    order = np.lexsort((-values, group))
    firsts: Integers = order[np.diff(group[order], prepend=NONE) != 0]
    return firsts


def components(size: int, first: Integers, second: Integers) -> Integers:
    """For each of `size` rows, the lowest one that a chain of these pairs joins it to."""
    root = np.arange(size)
    while (differs := root[first] != root[second]).any():
        first, second = root[first[differs]], root[second[differs]]
        np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(above := root[root], root):
            root = above
    return root
