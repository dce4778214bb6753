"""Follows each replayed node of a CUDA graph back to the node that the program made.

A node's id is its graph's number and, in the low 32 bits, its place in that graph. Cloning, embedding and
instantiating a graph copy its nodes, and the profiler records each copy's original."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.trace.arrays import LATEST, NONE, Integers, distinct, groups, last_before, look_up, position_in
from nvtxbridge.report.trace.intervals import inside_any
from nvtxbridge.report.trace.sorting import rows_in_order
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Calls, Nodes, Work

PLACE_BITS = 32


class _Graph(NamedTuple):
    number: int
    first: int
    """The row of its first node."""
    size: int
    finished: int
    """When its last node was made."""


class _Update(NamedTuple):
    moment: int
    source: int
    """The row of the first node of the graph that it copies, or NONE if the update is in doubt."""


class GraphNodes:
    """The graphs of one process. `nodes` has each node once, by id, with the time and thread of its making."""

    def __init__(self, events: Nodes, instantiations: Calls) -> None:
        events = events[np.lexsort((events.time, events.id))]
        ids, row = distinct(events.id)
        self.nodes = events[np.searchsorted(events.id, ids)]
        self.has_doubtful_updates = False
        self._instantiations = instantiations[np.argsort(instantiations.start)]

        copies = np.flatnonzero(events.original > 0)
        originals = position_in(ids, events.original[copies])  # NONE for one that was made before the collection
        self._is_copy = np.zeros(len(ids), bool)
        self._is_copy[row[copies]] = True
        self._first_copied = np.full(len(ids), LATEST)
        np.minimum.at(self._first_copied, originals[originals != NONE], events.time[copies][originals != NONE])
        # From before the collection, there are the nodes but no calls. A graph of copies was instantiated.
        self._is_early_copy = (self.nodes.time < 0) & np.isin(ids >> PLACE_BITS, ids[self._is_copy] >> PLACE_BITS)
        self._root = np.arange(len(ids))
        self._root[row[copies]] = originals
        for _ in range(PLACE_BITS):  # each round doubles the length of chain that is followed
            self._root, before = look_up(self._root, self._root), self._root
            if np.array_equal(self._root, before):
                break

    def _graphs(self, rows: Integers) -> "collections.deque[_Graph]":
        """In the order in which they were finished."""
        graphs = (
            _Graph(number, int(rows[members[0]]), len(members), int(self.nodes.time[rows[members]].max()))
            for number, members in groups(self.nodes.id[rows] >> PLACE_BITS)
        )
        return collections.deque(sorted(graphs, key=lambda graph: graph.finished))

    def _find_flattened(self, ids: Integers) -> Integers:
        """Instantiation copies each child graph, and then moves those nodes into the parent. nsys records the copies,
        but not their new ids. So such a node is known only if all the copies have one original."""
        calls, found = self._instantiations, np.full(len(ids), NONE)
        call = last_before(calls.start, self.nodes.time)
        copies = np.flatnonzero(self._is_copy & (call != NONE) & (self.nodes.time <= look_up(calls.end, call)))
        for number, rows in groups(ids >> PLACE_BITS):
            own = copies[self.nodes.id[copies] >> PLACE_BITS == number]
            inner = np.setdiff1d(copies[call[copies] == call[own[0]]], own) if len(own) else own
            if len(distinct(self._root[inner])[0]) == 1:
                found[rows] = inner[0]
        return found

    def _match_updates(self, moments: list[int], last_launch: dict[int, int]) -> Iterator[tuple[_Graph, _Update]]:
        """nsys records no argument of cudaGraphExecUpdate. But its source is a graph that was made and not used since,
        and its target is a graph with as many nodes that is launched later."""
        time, calls = self.nodes.time, self._instantiations
        instantiated = inside_any(time, time, calls.start, calls.end) | self._is_early_copy
        made, targets = (self._graphs(np.flatnonzero(rows)) for rows in (~instantiated, instantiated & self._is_copy))
        alive: dict[int, list[_Graph]] = collections.defaultdict(list)
        for moment in moments:
            while targets and targets[0].finished < moment:
                alive[targets[0].size].append(targets.popleft())
            sources = collections.defaultdict(list)
            while made and made[0].finished < moment:
                if self._first_copied[(graph := made.popleft()).first] > moment:
                    sources[graph.size].append(graph)
            for size, candidates in sources.items():
                alive[size] = [graph for graph in alive[size] if last_launch.get(graph.number, moment) > moment]
                is_certain = len(alive[size]) == len(candidates) == 1
                for target in alive[size]:
                    self.has_doubtful_updates |= not is_certain
                    yield target, _Update(moment, candidates[0].first if is_certain else NONE)

    def _early_updates(self) -> list[int]:
        """A graph that was made before the collection, and never instantiated, has served to update another."""
        is_unused = (self.nodes.time < 0) & ~self._is_early_copy & (self._first_copied == LATEST)
        return [graph.finished + 1 for graph in self._graphs(np.flatnonzero(is_unused))]

    def _follow_updates(self, replays: Work, node: Integers, moments: list[int]) -> Integers:
        launches = dict(groups(replays.node >> PLACE_BITS))
        last_launch = {number: int(replays.launched[rows].max()) for number, rows in launches.items()}
        history = collections.defaultdict(list)
        for target, update in self._match_updates(moments, last_launch):
            history[target].append(update)
        node = node.copy()
        for target, updates in history.items():
            times, sources = np.array(updates).T
            rows = launches[target.number]
            update_row, place = np.searchsorted(times, replays.launched[rows]) - 1, node[rows] - target.first
            changed = (update_row != NONE) & (place >= 0) & (place < target.size)
            source = sources[update_row]
            node[rows[changed]] = np.where(source == NONE, NONE, source + place)[changed]
        return node

    def originals(self, replays: Work, updates: list[int]) -> Integers:
        """For each replay of a node, the row of the node that the program made, or NONE."""
        node: Integers = by_block(lambda ids: position_in(self.nodes.id, ids), replays.node)
        if len(unknown := np.flatnonzero(node == NONE)):
            node[unknown] = self._find_flattened(replays.node[unknown])
        if updates := self._early_updates() + updates:
            node = self._follow_updates(replays, node, updates)
        # A node that now runs another kernel was changed in a way that could not be followed.
        first_name = np.full(len(self.nodes), NONE)
        for rows in rows_in_order(replays.launched):
            newest_first = rows[look_up(first_name, node[rows], 0) == NONE][::-1]
            first_name[node[newest_first]] = replays.name[newest_first]

        def root_of(own: Integers, name: Integers) -> Integers:
            return np.where(name == look_up(first_name, own), look_up(self._root, own), NONE)

        roots: Integers = by_block(root_of, node, replays.name)
        return roots
