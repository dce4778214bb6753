"""The call paths of one process, and the single ranges that belong to them."""

from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.process import CallPath, Totals
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags


class Frame(NamedTuple):
    """One step of a call path."""

    key: Key
    site: Site | None = None


class PathTable:
    def __init__(self) -> None:
        self.paths: list[CallPath] = []
        self._places: dict[tuple[int, Frame, int | None], int] = {}

    def place(self, parent: int, frame: Frame, thread: int | None = None) -> int:
        """Only a path without a parent needs its thread."""
        identity = (parent, frame, thread if parent < 0 else self.paths[parent].thread)
        if identity not in self._places:
            self._places[identity] = len(self.paths)
            self.paths.append(CallPath(parent, frame.key, Totals(), frame.site, identity[2]))
        return self._places[identity]

    def frame(self, path: int) -> Frame:
        return Frame(self.paths[path].key, self.paths[path].site)

    def rename(self, keys: dict[Key, Key]) -> None:
        for path in self.paths:
            path.key = keys.get(path.key, path.key)
        self._places = {(path.parent, self.frame(index), path.thread): index for index, path in enumerate(self.paths)}

    def within(self, kinds: frozenset[str]) -> Flags:
        """Whether each path is, or lies inside, a range of these kinds. The last entry stands for no path."""
        found = [False] * (len(self.paths) + 1)
        for index, path in enumerate(self.paths):
            found[index] = path.key.kind in kinds or found[path.parent]
        return np.array(found)


class Forest:
    """Single ranges, each with its parent and its path. The index -1 stands for no range, which has the path -1."""

    def __init__(self) -> None:
        self._parents, self._paths = [NO_ROWS], [NO_ROWS]
        self.size = 0
        self._joined: tuple[Integers, Integers] | None = None

    def add(self, parent: Integers, path: Integers) -> Integers:
        """Returns the new ranges' indices."""
        self._parents.append(parent)
        self._paths.append(path)
        self._joined = None
        self.size += len(path)
        return np.arange(self.size - len(path), self.size)

    def _join(self) -> tuple[Integers, Integers]:
        if self._joined is None:
            parent, path = (np.concatenate([*parts, [-1]]) for parts in (self._parents, self._paths))
            self._parents, self._paths, self._joined = [parent[:-1]], [path[:-1]], (parent, path)
        return self._joined

    @property
    def parent(self) -> Integers:
        return self._join()[0]

    @property
    def path(self) -> Integers:
        return self._join()[1]
