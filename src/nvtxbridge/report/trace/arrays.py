"""Tables of columns, and the operations on them that NumPy lacks."""

import collections
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.storage import blocks, by_block, collected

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
        if isinstance(rows, slice):
            return type(self)(*(values[rows] for values in self._columns()))
        if rows.dtype == bool and 4 * np.count_nonzero(rows) < len(rows):
            rows = rows_where(rows)  # or each column would scan the flags again
        return type(self)(*(taken(values, rows) if len(values) else values for values in self._columns()))

    def where(self: _Table, chosen: Flags) -> _Table:
        """table[chosen], but with no copy of the columns if all rows are chosen."""
        return self[slice(None) if chosen.all() else chosen]

    def in_blocks(self: _Table) -> Iterator[_Table]:
        return (self[rows] for rows in blocks(len(self)))

    def reorder(self, order: Integers) -> None:
        """Only one column at a time exists twice."""
        for name, values in vars(self).items():
            if len(values):
                setattr(self, name, taken(values, order))

    def store(self) -> None:
        """Moves its long columns out of memory."""
        for name, values in vars(self).items() if len(self) > storage.BLOCK else ():
            setattr(self, name, storage.stored(values))


class Growing(Generic[_Table]):
    """A table that is made part by part."""

    def __init__(self, empty: _Table) -> None:
        self._sort, self._columns = type(empty), [storage.Column() for _ in empty._columns()]
        self.append(empty)

    def append(self, part: _Table) -> None:
        for own, values in zip(self._columns, part._columns(), strict=True):
            own.append(values)

    def finish(self) -> _Table:
        return self._sort(*(own.finish() for own in self._columns))


def joined(parts: Iterable[_Table]) -> _Table:
    """There must be at least one."""
    parts = iter(parts)
    table = Growing(next(parts))
    for part in parts:
        table.append(part)
    return table.finish()


def taken(values: NDArray[Any], rows: Integers | Flags) -> Any:
    """values[rows], for a column that may be long."""
    if (length := max(len(values), len(rows))) <= storage.BLOCK or not len(rows):
        return values[rows]
    if rows.dtype == bool:
        return by_block(operator.getitem, values, rows)
    # Even a few rows may lie all over the column, so they are taken in as many parts as that has blocks.
    return collected(
        values[rows[at.start * len(rows) // length : at.stop * len(rows) // length]] for at in blocks(length)
    )


def rows_where(chosen: NDArray[Any]) -> Integers:
    """As np.flatnonzero, for a column that may be long."""
    if len(chosen) <= storage.BLOCK:
        return np.flatnonzero(chosen)
    rows: Integers = collected(np.flatnonzero(chosen[some]) + some.start for some in blocks(len(chosen)))
    return rows


def look_up(values: NDArray[Any], rows: Integers, default: int = NONE) -> Any:
    """values[rows], with the default wherever a row is NONE."""
    if not len(values):
        return storage.full(len(rows), default, values.dtype)
    if len(rows) > storage.BLOCK:
        return by_block(lambda some: look_up(values, some, default), rows)
    found = values[rows]
    found[rows == NONE] = default
    return found


class Running:
    """A ufunc's `accumulate`, which goes on from one block to the next."""

    def __init__(self, operation: np.ufunc, first: int) -> None:
        self._operation, self.last = operation, first

    def with_last(self, values: Integers) -> Integers:
        """It begins with the result so far, and so is one longer than the values."""
        found: Integers = self._operation.accumulate(np.append(self.last, values))
        self.last = int(found[-1])
        return found

    def __call__(self, values: Integers) -> Integers:
        return self.with_last(values)[1:]


def running_max(values: Integers) -> Integers:
    found: Integers = by_block(Running(np.maximum, EARLIEST), values)
    return found


def extent(values: Integers) -> tuple[int, int]:
    """The least and the greatest, or LATEST and EARLIEST if there is none."""
    found = [(int(values[rows].min()), int(values[rows].max())) for rows in blocks(len(values)) if len(values)]
    return min((low for low, _ in found), default=LATEST), max((high for _, high in found), default=EARLIEST)


def first_known(*choices: Integers) -> Integers:
    """For each row, the first choice that is not NONE."""
    return np.select([rows != NONE for rows in choices], choices, NONE)


def present(values: Integers) -> list[int]:
    """Those of some small numbers, none of them negative, that occur."""
    if len(values) > storage.BLOCK:
        return sorted({value for rows in blocks(len(values)) for value in present(values[rows])})
    occurs = np.zeros(int(values.max(initial=0)) + 1, bool)
    occurs[values] = True
    return np.flatnonzero(occurs).tolist()  # type: ignore[no-any-return, unused-ignore]


def occurring(values: Integers) -> list[int]:
    """The same for any numbers that seldom change from one row to the next, such as threads and devices."""
    found = set(values[:1].tolist())
    for rows in blocks(len(values) - 1) if found else ():
        found.update(np.unique(values[1:][rows][values[1:][rows] != values[:-1][rows]]).tolist())
    return sorted(found)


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
    return by_block(results.take, codes)


def for_pairs(function: Callable[[int, int], int], first: Integers, second: Integers) -> Integers:
    """function(first, second) for each row. It is called once for each pair that occurs."""
    firsts, seconds, index = distinct_pairs(first, second)
    return np.array(list(map(function, firsts.tolist(), seconds.tolist())), np.int64)[index]


class Tally:
    """Counts the rows that have each pair of codes, and adds their values up, over any number of blocks."""

    def __init__(self) -> None:
        self._parts: list[list[Integers]] = []

    @staticmethod
    def _reduced(first: Integers, second: Integers, *values: Integers) -> list[Integers]:
        firsts, seconds, pair = distinct_pairs(first, second)
        return [firsts, seconds, *(sums(pair, own, len(firsts)) for own in values)]

    def add(self, first: Integers, second: Integers, *values: Integers) -> None:
        self._parts.append(self._reduced(first, second, np.ones(len(first), np.int64), *values))

    def rows(self) -> Iterator[tuple[int, ...]]:
        """Each pair with its count and its sums, in the order of the pairs."""
        columns = self._parts[0] if self._parts else []
        if len(self._parts) > 1:
            columns = self._reduced(*map(np.concatenate, zip(*self._parts, strict=True)))
        return zip(*(values.tolist() for values in columns), strict=True)


def groups(values: Integers) -> list[tuple[int, Integers]]:
    """Each value with the rows that have it, in order."""
    if len(values) > storage.BLOCK:
        columns = collections.defaultdict[int, storage.Column](storage.Column)
        for some in blocks(len(values)):
            for value, rows in groups(values[some]):
                columns[value].append(rows + some.start)
        return [(value, columns[value].finish()) for value in sorted(columns)]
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
    rows: Integers = by_block(lambda some: np.searchsorted(ordered, some, side="right") - 1, values)
    return rows


def first_from(ordered: Integers, values: Integers) -> Integers:
    """For each value, the first row of a sorted array that is not below it, or NONE."""
    rows = np.searchsorted(ordered, values)
    return np.where(rows < len(ordered), rows, NONE)


def sums(group: Integers, values: Integers, size: int) -> Integers:
    result = np.zeros(size, np.int64)
    np.add.at(result, group, values.astype(np.int64, copy=False))  # it is many times slower if the types differ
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
