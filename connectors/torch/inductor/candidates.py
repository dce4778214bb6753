"""Sets of the operations in Dynamo's graph that a piece of generated code may come from. A set is an int with a bit for
each operation. Evidence only ever removes candidates, and what is reported holds for all that remain."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from . import operators, stacks
from .traced import Graph, Line, Operation

_Item = TypeVar("_Item")


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def singles(candidates: int) -> Iterator[int]:
    while candidates:
        yield (lowest := candidates & -candidates)
        candidates ^= lowest


def narrowed(first: int, *others: int) -> int:
    """Applies each of the others in turn, unless it would leave nothing."""
    for other in others:
        first = first & other or first
    return first


def _shared_start(sequences: Iterable[Sequence[_Item]]) -> list[_Item]:
    columns = zip(*sequences, strict=False)
    return [column[0] for column in itertools.takewhile(lambda column: len(set(column)) == 1, columns)]


class Candidates:
    def __init__(self, graph: Graph) -> None:
        self._operations = graph.operations
        self.all = (1 << len(graph.operations)) - 1
        self.by_name = self._by(lambda operation: operation.name)
        self.by_operator = self._by(lambda operation: operation.operator.strip("_"))
        self._by_rank: dict[int, int] = self._by(lambda operation: operators.rank(operation.operator))
        self.products = self._by_rank.get(operators.PRODUCT, 0)
        self.by_expression = self._by(lambda operation: stacks.expression(operation.stack))
        self.by_statement = self._by(lambda operation: operation.stack and stacks.statement(*operation.stack[0][2:]))
        self._by_checkpoint = self._by(lambda operation: operation.checkpoint)
        self.readers = [union(1 << index for index in readers) for readers in graph.readers]
        self.parameter_readers = list(map(operator.mul, self.readers, graph.are_parameters))
        # Neighbours that have no order among themselves stand or fall together.
        self._first, self._last = list(range(len(graph.operations))), list(range(len(graph.operations)))
        for is_unordered, run in itertools.groupby(self._first[:], lambda index: graph.operations[index].is_unordered):
            indices = list(run)
            for index in indices if is_unordered else ():
                self._first[index], self._last[index] = indices[0], indices[-1]

    def _by(self, key: Callable[[Operation], Hashable]) -> dict[Any, int]:
        found: dict[Any, int] = collections.defaultdict(int)
        for index, operation in enumerate(self._operations):
            found[key(operation)] |= 1 << index
        return dict(found)

    def members(self, candidates: int) -> Iterator[Operation]:
        return (self._operations[single.bit_length() - 1] for single in singles(candidates))

    def rank(self, candidates: int) -> int:
        """The highest."""
        return max(rank for rank, members in self._by_rank.items() if members & candidates)

    def from_first(self, candidates: int) -> int:
        """All operations but those before the first candidate."""
        return self.all & -(1 << self._first[(candidates & -candidates).bit_length() - 1])

    def up_to_last(self, candidates: int) -> int:
        return (2 << self._last[candidates.bit_length() - 1]) - 1

    def checkpoints_of(self, candidates: int) -> int:
        """All that is outside any checkpoint counts as one more."""
        return union(members for members in self._by_checkpoint.values() if members & candidates)

    def like(self, library_call: str) -> int:
        """The operations that are known to make such a call."""
        for word in ("attention", "conv"):
            if word in library_call:
                return union(members for name, members in self.by_operator.items() if word in name)
        return self.products if operators.rank(library_call) == operators.PRODUCT else 0

    def windows(self, sequence: Sequence[int]) -> list[int]:
        """For items that follow the order of the operations: what the others leave for each. An item that is out of
        order says nothing, and neither do those that it has overtaken."""
        for _ in range(2):
            after = list(itertools.accumulate(map(self.from_first, sequence), operator.and_))
            before = list(itertools.accumulate(map(self.up_to_last, reversed(sequence)), operator.and_))[::-1]
            windows = list(map(operator.and_, after, before))
            sequence = [own if own & window else self.all for own, window in zip(sequence, windows, strict=True)]
        return windows

    def in_order(self, sequence: Sequence[int]) -> list[int]:
        """Removes the candidates with which the items could not be in order, or none if no order is possible."""
        found = list(sequence)
        for bound, indices in ((self.from_first, range(len(found))), (self.up_to_last, range(len(found))[::-1])):
            allowed = self.all
            for index in indices:
                found[index] &= allowed
                if not found[index]:
                    return list(sequence)
                allowed = bound(found[index])
        return found

    def lines(self, candidates: int) -> list[Line]:
        """The frames that all candidates have, innermost first. They may be one line in several calls of its function,
        or several lines in one call."""
        every = {operation.lines for operation in self.members(candidates)}
        return _shared_start(every) or _shared_start(lines[::-1] for lines in every)[::-1]

    def module(self, candidates: int) -> str | None:
        """The innermost one that holds all candidates."""
        shared = _shared_start({operation.modules for operation in self.members(candidates)})
        return shared[-1] if shared else None
