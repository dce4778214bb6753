"""Gives each piece of a process's GPU work to a call path, and adds up the paths' GPU figures.

Work belongs to the innermost range around the call that launched it. A replayed node belongs to the ranges of its
capture, repeated under the range around the graph's launch."""

import functools
from collections.abc import Callable

import numpy as np

from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, TRANSFER, Key
from nvtxbridge.report.model.process import Process, roll_up_gpu_time
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers import naming
from nvtxbridge.report.readers.arrays import NO_ROWS, Flags, distinct, groups, pick, position_in, sums
from nvtxbridge.report.readers.call_paths import Forest, Frame, PathTable
from nvtxbridge.report.readers.durations import spreads
from nvtxbridge.report.readers.graphs import Graphs, Replays
from nvtxbridge.report.readers.nesting import locate
from nvtxbridge.report.readers.nsys_profile import Profile
from nvtxbridge.report.readers.nsys_tables import COPY, FILL, GRAPH, KERNEL, THREAD_BITS, Calls

THREAD_MASK = (1 << THREAD_BITS) - 1


class GpuWork:
    def __init__(self, profile: Profile, number: int, table: PathTable, result: Process) -> None:
        self._profile, self._table, self._result = profile, table, result
        self._own_calls = profile.calls.thread >> THREAD_BITS == number
        self.forest = Forest()
        self.work = pick(profile.work, profile.work.process == number)
        self.thread, self.launched = self._find_launches()
        self.owner = np.full(len(self.launched), -1)
        """The range of each piece of work, as an index into the forest."""
        nodes = pick(profile.nodes, profile.nodes.thread >> THREAD_BITS == number)
        self._graphs = Graphs(nodes, self._calls_named("cu(da)?GraphInstantiate"))
        self._made_in = np.full(len(self._graphs.nodes.id) + 1, -1)
        self._by_thread = [dict(groups(threads)) for threads in (self.thread, self._graphs.nodes.thread)]
        self._has_no_capture = np.zeros(len(self.launched), bool)

    def _calls_named(self, pattern: str) -> Calls:
        return pick(self._profile.calls, self._own_calls & self._profile.calls_named(pattern))

    def _find_launches(self) -> tuple[Integers, Integers]:
        """The thread (or -1) and the time of the call behind each piece of work. Ids count per process."""
        calls, own = self._profile.calls, np.flatnonzero(self._own_calls)
        own = own[np.argsort(calls.correlation[own], kind="stable")]
        call = position_in(calls.correlation[own], self.work.correlation)
        thread, start = (np.append(column[own], -1)[call] for column in (calls.thread, calls.start))
        return thread, np.where(call >= 0, start, self.work.start)

    def add_thread(self, thread: int, parent: Integers, path: Integers, at: Callable[[Integers], Integers]) -> None:
        """Takes one thread's ranges. `at` gives the innermost of them at each moment."""
        launches, nodes = (rows.get(thread, NO_ROWS) for rows in self._by_thread)
        if len(self.launched):
            index = np.append(np.arange(len(path)) + self.forest.size, -1)
            self.forest.add(index[parent], path)
            self.owner[launches] = index[at(self.launched[launches])]
            self._made_in[nodes] = index[at(self._graphs.nodes.time[nodes])]

    def give_to_compilations(self, ranges: Integers, start: Integers, end: Integers, marked: list[int]) -> None:
        """A compiler may time kernels on threads of its own, which have no ranges, while its caller waits."""
        rows = np.flatnonzero((self.thread >= 0) & ~np.isin(self.thread, marked))
        order = np.argsort(start)
        last = np.searchsorted(start[order], self.launched[rows], side="right") - 1
        still_open = last + 1 - np.searchsorted(np.sort(end), self.launched[rows], side="right")
        reach = np.maximum.accumulate(end[order])
        longest = np.maximum.accumulate(np.where(end[order] == reach, np.arange(len(reach)), 0))
        self.owner[rows[still_open == 1]] = ranges[order][longest[last[still_open == 1]]]

    def kokkos_only(self) -> tuple[bool, set[Key]]:
        """Whether Kokkos launched a kernel, and the ranges that launched someone else's."""
        kernels = self.work.sort == KERNEL
        symbols = [number for number, symbol in self._profile.symbols.items() if symbol.is_kokkos]
        is_kokkos = np.isin(self.work.symbol, symbols) & kernels
        others = distinct(self.forest.path[self.owner[kernels & ~is_kokkos]])[0].tolist()
        return bool(is_kokkos.any()), {self._table.paths[path].key for path in others if path >= 0}

    def replay_graphs(self) -> None:
        rows = np.flatnonzero(self.work.node > 0)
        if not len(rows):
            return
        updates = self._calls_named("cu(da)?GraphExecUpdate")
        replays = Replays(self.work.node[rows], self.launched[rows], self.work.symbol[rows])
        node = self._graphs.captures(replays, sorted(updates.start[updates.status == 0].tolist()))
        was_seen = np.append(self._graphs.nodes.time >= 0, False)[node]
        self._has_no_capture[rows] = ~was_seen
        if self._profile.began_late and not was_seen.all():
            self._result.notes.append(
                "a CUDA graph was captured before the collection began, so its kernels have their own symbols' names."
            )
        if self._graphs.has_doubtful_updates:
            self._result.notes.append(
                "several CUDA graphs of one size were updated, and nsys does not record from which capture. "
                "Their kernels count under the ranges of an earlier capture, or by symbol if that has changed."
            )
        rows, captured = rows[was_seen], self._made_in[node[was_seen]]
        self._repeat_captures(rows[captured >= 0], captured[captured >= 0])

    def _repeat_captures(self, rows: Integers, captured: Integers) -> None:
        """Adds one range for each launch and each range of the capture."""
        parent, path, size = self.forest.parent, self.forest.path, self.forest.size
        launches, launch = distinct(self.work.correlation[rows])
        around, thread = np.empty(len(launches), np.int64), np.empty(len(launches), np.int64)
        around[launch], thread[launch] = self.owner[rows], self.thread[rows]
        asked = launch * size + captured
        pairs = level = distinct(asked)[0]
        while len(level := level[parent[level % size] >= 0]):
            level = distinct(level - level % size + parent[level % size])[0]
            pairs = np.append(pairs, level)
        pairs = distinct(pairs)[0]
        launch, source = np.divmod(pairs, size)
        above = np.where(parent[source] >= 0, np.searchsorted(pairs, launch * size + parent[source]), -1)
        is_needed = locate(path[around[launch]], path[source], self._is_new_to).astype(bool)
        result, result_path = around[launch], path[around[launch]]
        level = np.flatnonzero(above < 0)
        while len(level):
            new = level[is_needed[level]]
            for number, members in groups(thread[launch[new]]):
                part, place = new[members], functools.partial(self._repeat_path, number & THREAD_MASK)
                result_path[part] = locate(result_path[part], path[source[part]], place)
            result[new] = self.forest.add(result[new], result_path[new])
            is_done = np.zeros(len(pairs) + 1, bool)
            is_done[level] = True
            level = np.flatnonzero(is_done[above])
            result[level], result_path[level] = result[above[level]], result_path[above[level]]
        self.owner[rows] = result[np.searchsorted(pairs, asked)]

    def _is_new_to(self, launching: int, captured: int) -> int:
        """A range around both the capture and the launch counts once. A replay is no part of a compilation."""
        paths = self._table.paths
        while launching >= 0 and paths[launching].key != paths[captured].key:
            launching = paths[launching].parent
        return launching < 0 and paths[captured].key.kind != "compile"

    def _repeat_path(self, thread: int, parent: int, captured: int) -> int:
        return self._table.place(parent, self._table.frame(captured), thread)

    def own_key(self, sort: int, symbol: int) -> Key:
        if sort == KERNEL:
            return self._profile.kernel_names[symbol].key
        direction = self._profile.directions.get(symbol, "")
        return Key("fill" if sort == FILL else f"copy {direction}".strip(), TRANSFER)

    def _place_unnamed(self, sort: int, parent: int, symbol: int) -> int:
        key = self.own_key(sort, symbol)
        if sort == KERNEL:
            self._result.labels[key] = self._profile.kernel_names[symbol].label
        return self._table.place(parent, Frame(key))

    def _with_own_names(self, counted: Flags) -> Integers:
        """The owners, after giving a range of its own to each piece of work that no range names."""
        owner, path, sort = self.owner.copy(), self.forest.path[self.owner], self.work.sort
        names_kernels = self._table.within(naming.NAMING_KINDS)[path] & ~self._has_no_capture
        names_copies = self._table.within(naming.NAMING_KINDS | {"copy"})[path]
        outside = np.flatnonzero(counted & (owner < 0))
        for thread, members in groups(self.thread[outside]):
            path[outside[members]] = self._table.place(-1, Frame(OUTSIDE), thread & THREAD_MASK if thread > 0 else None)
        owner[outside] = self.forest.add(owner[outside], path[outside])
        for chosen, is_named in ((KERNEL, names_kernels), (COPY, names_copies), (FILL, names_copies)):
            rows = np.flatnonzero(counted & (sort == chosen) & ~is_named)
            place = functools.partial(self._place_unnamed, chosen)
            owner[rows] = self.forest.add(owner[rows], locate(path[rows], self.work.symbol[rows], place))
        return owner

    def add_up(self, counted: Flags) -> None:
        owner, work = self._with_own_names(counted)[counted], pick(self.work, counted)
        paths, path, duration = self._table.paths, self.forest.path[owner], work.end - work.start
        kernel_time = np.where(work.sort <= GRAPH, duration, 0)
        own = (sums(path, column, len(paths)).tolist() for column in (kernel_time, duration - kernel_time, work.bytes))
        for entry, kernels, copies, size in zip(paths, *own, strict=True):
            entry.totals.gpu_ns, entry.totals.gpu_copy_ns, entry.totals.gpu_count = kernels, copies, 0
            if entry.key.kind == TRANSFER:
                entry.totals.bytes = size
        roll_up_gpu_time(paths)
        self._count_runs(owner, work.start, kernel_time)
        self._result.source.untraced_graph_ns = int(duration[work.sort == GRAPH].sum())

    def _count_runs(self, owner: Integers, start: Integers, kernel_time: Integers) -> None:
        """A range ran on the GPU once if it launched any work, however much."""
        never = np.iinfo(np.int64).max
        time, first = np.zeros(self.forest.size, np.int64), np.full(self.forest.size, never)
        while len(owner):
            np.add.at(time, owner, kernel_time)
            np.minimum.at(first, owner, start)
            owner = self.forest.parent[owner]
            owner, start, kernel_time = (column[owner >= 0] for column in (owner, start, kernel_time))
        paths, path = self._table.paths, self.forest.path[:-1]
        for index, runs in enumerate(np.bincount(path[first < never]).tolist()):
            paths[index].totals.gpu_count = runs
            if paths[index].key == OUTSIDE or paths[index].key.kind in (SYMBOL, TRANSFER):
                paths[index].totals.count = runs
        for spread in spreads(path[time > 0], first[time > 0], time[time > 0]):
            totals = paths[spread.path].totals
            totals.gpu_first = (self._profile.origin_ns + spread.first_start, spread.first_ns)
            totals.gpu_durations = spread.histogram
