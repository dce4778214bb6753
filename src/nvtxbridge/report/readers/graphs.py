"""Follows each replayed node of a CUDA graph back to the moment at which it was captured.

A node's id is its graph's number and, in the low 32 bits, its place in that graph. Cloning, embedding and
instantiating a graph copy its nodes, and nsys records each copy's original."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import distinct, groups, pick, position_in
from nvtxbridge.report.readers.nesting import inside_any
from nvtxbridge.report.readers.nsys_tables import Calls, Nodes

_PLACE_BITS = 32
_NEVER = np.iinfo(np.int64).max


class Replays(NamedTuple):
    """Executions of nodes."""

    node: Integers
    launched: Integers
    symbol: Integers


class _Graph(NamedTuple):
    number: int
    first: int
    """The index of its first node."""
    size: int
    finished: int
    """When its last node was made."""


class Graphs:
    """The graphs of one process. `nodes` has each node once, by id, with the time and thread of its making."""

    def __init__(self, events: Nodes, instantiations: Calls) -> None:
        events = pick(events, np.lexsort((events.time, events.id)))
        ids, index = distinct(events.id)
        self.nodes = pick(events, np.searchsorted(events.id, ids))
        self.has_doubtful_updates = False
        copies = np.flatnonzero(events.original > 0)
        self._is_copy = np.zeros(len(ids), bool)
        self._is_copy[index[copies]] = True
        # The last entry stands for a node that nsys did not see being made.
        self._source = np.append(np.arange(len(ids)), -1)
        self._source[index[copies]] = position_in(ids, events.original[copies])
        self._first_copied = np.full(len(ids) + 1, _NEVER)
        np.minimum.at(self._first_copied, self._source[index[copies]], events.time[copies])
        self._instantiations = pick(instantiations, np.argsort(instantiations.start))
        self._root = self._source
        for _ in range(_PLACE_BITS):  # each round doubles the length of chain that is followed
            self._root, before = self._root[self._root], self._root
            if np.array_equal(self._root, before):
                break

    def _graphs(self, rows: Integers) -> Iterator[_Graph]:
        for number, members in groups(self.nodes.id[rows] >> _PLACE_BITS):
            yield _Graph(number, int(rows[members[0]]), len(members), int(self.nodes.time[rows[members]].max()))

    def _find_flattened(self, ids: Integers) -> Integers:
        """Instantiation copies each child graph, and then moves those nodes into the parent. nsys records the copies,
        but not their new ids. So such a node is known only if all the copies have one original."""
        calls, found = self._instantiations, np.full(len(ids), -1)
        call = np.searchsorted(calls.start, self.nodes.time, side="right") - 1
        copies = np.flatnonzero(self._is_copy & (self.nodes.time <= np.append(calls.end, -1)[call]))
        for number, rows in groups(ids >> _PLACE_BITS):
            own = copies[self.nodes.id[copies] >> _PLACE_BITS == number]
            inner = np.setdiff1d(copies[call[copies] == call[own[0]]], own) if len(own) else own
            if len(distinct(self._root[inner])[0]) == 1:
                found[rows] = inner[0]
        return found

    def _match_updates(self, updates: list[int], last_launch: dict[int, int]) -> Iterator[tuple[_Graph, int, _Graph]]:
        """nsys records no argument of cudaGraphExecUpdate. But its source is a graph that was made and not used since,
        and its target is a graph with as many nodes that is launched later. Gives the target, the time and the source.
        """
        time, calls = self.nodes.time, self._instantiations
        instantiated = inside_any(time, time, calls.start, calls.end)
        made, targets = (
            collections.deque(sorted(self._graphs(np.flatnonzero(rows)), key=lambda graph: graph.finished))
            for rows in (~instantiated, instantiated & self._is_copy)
        )
        alive: dict[int, list[_Graph]] = collections.defaultdict(list)
        for moment in updates:
            while targets and targets[0].finished < moment:
                alive[targets[0].size].append(targets.popleft())
            sources = collections.defaultdict(list)
            while made and made[0].finished < moment:
                if self._first_copied[(graph := made.popleft()).first] > moment:
                    sources[graph.size].append(graph)
            for size, candidates in sources.items():
                alive[size] = [graph for graph in alive[size] if last_launch.get(graph.number, moment) > moment]
                if len(alive[size]) == len(candidates) == 1:
                    yield alive[size][0], moment, candidates[0]
                elif alive[size]:
                    self.has_doubtful_updates = True

    def _follow_updates(self, replays: Replays, node: Integers, updates: list[int]) -> Integers:
        launches = dict(groups(replays.node >> _PLACE_BITS))
        last_launch = {number: int(replays.launched[rows].max()) for number, rows in launches.items()}
        history = collections.defaultdict(list)
        for target, moment, source in self._match_updates(updates, last_launch):
            history[target].append((moment, source.first))
        node = node.copy()
        for target, changes in history.items():
            moments, firsts = np.array(changes).T
            rows = launches[target.number]
            change, place = np.searchsorted(moments, replays.launched[rows]) - 1, node[rows] - target.first
            changed = (change >= 0) & (place >= 0) & (place < target.size)
            node[rows[changed]] = (firsts[change] + place)[changed]
        return node

    def captures(self, replays: Replays, updates: list[int]) -> Integers:
        """For each execution, the index of the node that the program made, or -1."""
        node = position_in(self.nodes.id, replays.node)
        if len(unknown := np.flatnonzero(node < 0)):
            node[unknown] = self._find_flattened(replays.node[unknown])
        if updates:
            node = self._follow_updates(replays, node, updates)
        # A node that now runs another kernel was changed in a way that could not be followed.
        newest_first = np.argsort(replays.launched, kind="stable")[::-1]
        first_symbol = np.zeros(len(self._root), np.int64)
        first_symbol[node[newest_first]] = replays.symbol[newest_first]
        return np.where(replays.symbol == first_symbol[node], self._root[node], -1)
