"""Adds processes up into a report."""

import collections
from collections.abc import Iterator
from dataclasses import replace

from nvtxbridge import _native
from nvtxbridge.report.model.report import Balance, Node, Report, Row
from nvtxbridge.report.model.process import OUTSIDE, CallPath, Counter, Key, Process, Source, Totals

_WORK = (_native.KERNEL_KINDS, ("region",))
_SAMPLED = "it was made with `every`, so kernels' counts and times cover only the launches that were marked."


def _spell_ranks(ranks: list[int]) -> str:
    """[0, 1, 2, 5] gives "0-2, 5"."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


class _RankTimes:
    def __init__(self) -> None:
        self._host: collections.Counter[int] = collections.Counter()
        self._gpu: collections.Counter[int] = collections.Counter()

    def add(self, rank: int, totals: Totals) -> None:
        self._host[rank] += totals.total_ns or 0
        self._gpu[rank] += totals.device_ns

    def balance(self, ranks: list[int]) -> Balance:
        clock, times = ("gpu", self._gpu) if self._gpu.total() else ("host", self._host)
        return Balance(clock, {rank: times[rank] for rank in ranks})


def _enclosing(paths: list[CallPath], parent: int) -> Iterator[Key]:
    """Without those that never ended, which have no time that could count twice."""
    while parent >= 0:
        parent, key, totals = paths[parent]
        if totals.count:
            yield key


class Builder:
    """Takes processes one at a time, so that memory grows with names and ranks but not with events."""

    def __init__(self) -> None:
        self._rows: dict[Key, Row] = {}
        self._by_rank: dict[Key, _RankTimes] = collections.defaultdict(_RankTimes)
        self._work: dict[tuple[str, ...], _RankTimes] = collections.defaultdict(_RankTimes)
        self._recursive: set[str] = set()
        self._metrics: dict[tuple[Key, str], tuple[float, int]] = {}
        self._tree = Node(key=Key("", ""))
        self._counters: dict[str, Counter] = {}
        self._metadata: dict[str, str] = {}
        self._notes: dict[str, list[str]] = {}
        self._sources: list[Source] = []
        self._from_bridge = False

    def add(self, process: Process) -> None:
        source = process.source
        self._sources.append(source)
        self._from_bridge |= process.from_bridge and any(path.key != OUTSIDE for path in process.paths)
        nodes: list[Node] = []
        for parent, key, totals in process.paths:
            siblings = (nodes[parent] if parent >= 0 else self._tree).children
            node = siblings.get(key) or siblings.setdefault(key, Node(key=key))
            node.add(totals)
            nodes.append(node)
            if totals.count or totals.device_ns:
                self._add_to_row(process, key, totals, list(_enclosing(process.paths, parent)))
        for key, metrics in process.weighted_metrics.items():
            for metric, (weighted, weight) in metrics.items():
                before = self._metrics.get((key, metric), (0.0, 0))
                self._metrics[key, metric] = (before[0] + weighted, before[1] + weight)
        for name, new in process.counters.items():
            old = self._counters.get(name, new._replace(samples=0))
            self._counters[name] = Counter(old.samples + new.samples, min(old.min, new.min), max(old.max, new.max))
        self._metadata = process.metadata | self._metadata
        for note in process.notes + [_SAMPLED] * source.sampled:
            self._notes.setdefault(note, []).append(source.file)

    def _add_to_row(self, process: Process, key: Key, totals: Totals, around: list[Key]) -> None:
        if key not in self._rows:
            framework = process.frameworks.get(key, "")
            self._rows[key] = Row(name=key.name, kind=key.kind, framework=framework, _label=process.labels.get(key))
        if key in around:  # the outer range has this GPU work already
            totals = replace(totals, gpu_ns=None, gpu_copy_ns=None)
            if totals.total_ns is None:  # ncu counts kernels, not ranges
                totals.count = 0
            else:
                self._recursive.add(key.name)
        self._rows[key].add(totals)
        if (rank := process.source.rank) is not None:
            self._by_rank[key].add(rank, totals)
            for kinds in _WORK:
                if key.kind in kinds and not any(outer.kind in kinds for outer in around):
                    self._work[kinds].add(rank, totals)

    def _measure_open_ranges(self) -> None:
        order = [self._tree]
        for node in order:
            order += node.children.values()
        for node in reversed(order):
            node._inner_ns = sum(child.extent_ns for child in node.children.values() if child.key.kind != "section")

    def _notes_on_inputs(self, missing: list[int]) -> Iterator[str]:
        for note, files in self._notes.items():
            others = len(set(files)) - 1
            yield f"{files[0]}{f' and {others} more' if others else ''}: {note}"
        if missing:
            yield f"No data from rank {_spell_ranks(missing)}: not profiled, no range marked, or the file is missing."
        runs = {source.run or source.file for source in self._sources if source.run or source.rank is None}
        formats = {source.format for source in self._sources}
        processes = collections.Counter(source.rank for source in self._sources if source.rank is not None)
        if len(runs) > 1:
            yield f"The figures add up {len(runs)} runs."
        elif repeated := sorted(rank for rank, count in processes.items() if count > 1):
            yield f"The figures add up several processes of rank {_spell_ranks(repeated)}."
        if self._recursive:
            names = ", ".join(sorted(self._recursive)[:3]) + ", ..." * (len(self._recursive) > 3)
            yield f"{names}: it runs inside itself, so its host total counts each level again; its self time does not."
        if len(formats) > 1:
            yield f"The figures add up inputs of different sorts: {', '.join(sorted(formats))}."

    def finish(self, notes: list[str]) -> Report:
        ranks = sorted({source.rank for source in self._sources if source.rank is not None})
        missing = sorted(set(range(max((source.ranks for source in self._sources), default=0))) - set(ranks))
        for (key, metric), (weighted, weight) in self._metrics.items():
            if weight:
                self._rows[key].metrics[metric] = weighted / weight
        work = None
        if len(ranks) > 1:
            for key, times in self._by_rank.items():
                self._rows[key].balance = times.balance(ranks)
            work = next((self._work[kinds].balance(ranks) for kinds in _WORK if kinds in self._work), None)
        self._measure_open_ranges()
        rows = sorted(self._rows.values(), key=lambda row: (-row.device_ns, -(row.total_ns or 0), row.name))
        notes = [*notes, *self._notes_on_inputs(missing)]
        has_device_times = any(row.gpu_ns is not None for row in rows) or all(source.synced for source in self._sources)
        if any(row.kind in _native.KERNEL_KINDS for row in rows) and not has_device_times:
            notes.append(
                "Host times only: for a kernel that runs asynchronously on a GPU, that is the time of its launch. "
                "For the kernel's own, use `nvtxbridge nsys` on the GPU, or --sync."
            )
        return Report(
            rows,
            notes,
            ranks,
            missing,
            self._counters,
            self._metadata,
            work,
            self._tree,
            self._sources,
            self._from_bridge,
        )
