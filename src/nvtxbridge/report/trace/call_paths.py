"""The call paths of one process. A path is a name and a call site under one chain of parents, on one thread."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from nvtxbridge.report.model.keys import Frame, Key
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import ROOT, CallPath
from nvtxbridge.report.trace import storage
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, Tally, for_pairs, groups, look_up


def _identity(parent: int, frame: Frame, thread: int | None) -> tuple[object, ...]:
    return parent, frame, frame.site and frame.site.context, thread


class PathTable(list[CallPath]):
    def __init__(self) -> None:
        self._places: dict[tuple[object, ...], int] = {}

    def place(self, parent: int, frame: Frame, thread: int) -> int:
        """The path's index. It is added if it is new."""
        own_thread = self[parent].thread if parent != ROOT else None if thread == NONE else thread
        index = self._places.setdefault(_identity(parent, frame, own_thread), len(self))
        if index == len(self):
            self.append(CallPath(parent, frame.key, Totals(), frame.site, own_thread))
        return index

    def place_all(self, parent: Integers, code: Integers, thread: Integers, frame: Callable[[int], Frame]) -> Integers:
        """`place` for many rows, whose frames are given by codes."""
        found: Integers = storage.full(len(parent), NONE, np.int32)
        for number, rows in groups(thread):
            pairs = Tally()
            for some in storage.blocks(len(rows)):
                pairs.add(parent[rows[some]], code[rows[some]])
            # In the order of the pairs, so that the paths' order does not depend on the blocks.
            places = {(at, own): self.place(at, frame(own), number) for at, own, _ in pairs.rows()}
            for some in storage.blocks(len(rows)):
                found[rows[some]] = for_pairs(lambda *pair: places[pair], parent[rows[some]], code[rows[some]])  # noqa: B023
        return found

    def without_totals(self) -> "PathTable":
        blank = PathTable()
        blank += (CallPath(path.parent, path.key, Totals(), path.site, path.thread) for path in self)
        blank._places = dict(self._places)
        return blank

    def frame(self, path: int) -> Frame:
        return Frame(self[path].key, self[path].site)

    def chain(self, path: int) -> Iterator[CallPath]:
        """The path, and those around it."""
        while path != ROOT:
            yield self[path]
            path = self[path].parent

    def rename(self, keys: dict[Key, Key]) -> None:
        for path in self:
            path.key = keys.get(path.key, path.key)
        self._places = {
            _identity(path.parent, self.frame(index), path.thread): index for index, path in enumerate(self)
        }

    def are_inside(self, paths: Integers, test: Callable[[Key], bool]) -> Flags:
        """Whether each path is, or lies inside, a range that passes the test."""
        found: list[bool] = []
        for path in self:
            found.append((path.parent != ROOT and found[path.parent]) or test(path.key))
        within: Flags = look_up(np.array(found, bool), paths, False)
        return within

    def are_within(self, paths: Integers, kinds: Collection[str]) -> Flags:
        return self.are_inside(paths, lambda key: key.kind in kinds)
