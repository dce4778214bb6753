"""Adds processes up into a report."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import inside, memory
from nvtxbridge.report.model import notes as says
from nvtxbridge.report.model.keys import OUTSIDE, SAMPLE, UNNAMED, Key, Site
from nvtxbridge.report.model.paths import MergedPath
from nvtxbridge.report.model.process import ROOT, CallPath, Counter, Elapsed, Gap, Memory, Process, Source
from nvtxbridge.report.model.report import Names, Report
from nvtxbridge.report.model.summary import renamed

_MOST_UNSETTLED = 1 << 15
_MOST_SAMPLES = 1 << 12


def _with_window(source: Source, window: Source) -> Source:
    """The time between two windows of one process is no part of its wall time."""
    times = [each.elapsed for each in (source, window) if each.elapsed]
    return dataclasses.replace(
        source,
        origin_ns=min(source.origin_ns, window.origin_ns),
        elapsed=Elapsed(*map(sum, zip(*times, strict=True))) if times else None,
        steps=source.steps + window.steps,
        gpu_busy_ns=dict(collections.Counter(source.gpu_busy_ns) + collections.Counter(window.gpu_busy_ns)),
    )


def _in_backward_node(site: Site, parent: MergedPath) -> Site:
    """A compiled kernel of PyTorch's own modules has no line. Its backward node has that of the forward call."""
    if not (parent.site and parent.key.is_backward_node and site.context.is_compiled):
        return site
    around = parent.site.context
    return parent.site.within(site.context._replace(callers=around.callers, own=around.own))


class Builder:
    """Takes processes one at a time, so that memory grows with names and ranks but not with events."""

    def __init__(self, by: str = "name", keep_repeats: bool = True) -> None:
        self._by, self._keep_repeats = by, keep_repeats
        self._paths: list[MergedPath] = []
        self._places: dict[tuple[Any, ...], int] = {}
        self._unsettled = 0
        self._names = Names()
        self._counters: dict[str, Counter] = {}
        self._memory: dict[str, Memory] = {}
        self._device_regions: list[inside.DeviceRegion] = []
        self._instructions = inside.Counters([], [])
        self._gaps: list[Gap] = []
        self._longest_ns = -1
        self._metadata: dict[str, str] = {}
        self._notes: dict[str, list[str]] = {}
        self._losses: dict[str, list[str]] = {}
        self._sources: list[Source] = []
        self._windows: dict[str, tuple[int, list[Gap]]] = {}
        """By a process's identity: its place among the sources, and its gaps so far."""
        self._repeats: dict[int, Builder] = {}
        self._from_bridge = False
        self._samples: list[CallPath] = []

    def add(self, process: Process) -> None:
        source = process.source
        self._add_source(process)
        self._add_paths(source, process.paths, process.from_bridge)
        self.add_counters(process)
        for space in process.memory:
            space, known = space._replace(rank=source.rank), self._memory.get(space.space)
            self._memory[space.space] = memory.merged(known, space) if known else space
        if process.device_regions:
            self._device_regions = inside.summed([*self._device_regions, *process.device_regions], lambda key: key)
        self._names.labels.update(process.labels)
        self._names.frameworks.update(process.frameworks)
        self._names.domains.update(process.domains)
        for name, new in process.counters.items():
            old = self._counters.get(name, new._replace(samples=0))
            self._counters[name] = Counter(old.samples + new.samples, min(old.min, new.min), max(old.max, new.max))
        self._metadata = process.metadata | self._metadata
        for note in (*process.notes, *says.on_settings(source)):
            self._notes.setdefault(note, []).append(source.file)
        for loss in process.losses:
            self._losses.setdefault(loss, []).append(source.file)
        if self._keep_repeats and source.repeat is not None:
            self._repeats.setdefault(source.repeat, Builder(self._by, keep_repeats=False)).add(process)

    def add_counters(self, process: Process) -> None:
        """What Nsight Compute measured. Beside a timeline, its times would count the same launches once more."""
        if counted := process.instruction_counters:
            self._instructions.costs.extend(counted.costs)
            self._instructions.notes.extend(note for note in counted.notes if note not in self._instructions.notes)
        for key, metrics in process.weighted_metrics.items():
            self._names.add_metrics(key, metrics)
        for study in process.studies:
            self._names.studies.setdefault(study.kernel.mangled, []).append(study)

    def _add_source(self, process: Process) -> None:
        source, gaps = process.source, process.gaps
        if source.identity in self._windows:
            place, earlier_gaps = self._windows[source.identity]
            source = self._sources[place] = _with_window(self._sources[place], source)
            gaps = [*earlier_gaps, *gaps]
        else:
            place = len(self._sources)
            self._sources.append(source)
        if source.identity:
            self._windows[source.identity] = place, list(gaps)
        if source.elapsed and not source.is_helper and source.wall_ns > self._longest_ns:
            self._longest_ns, self._gaps = source.wall_ns, list(gaps)
            process.gaps = self._gaps  # they may be read only once, and the repeat needs them too

    def add_sum(self, source: Source, paths: list[CallPath]) -> None:
        """The paths of processes that were added without any. They share the role and settings of `source`."""
        self._add_paths(source, paths, from_bridge=True)
        if source.repeat in self._repeats:
            self._repeats[source.repeat].add_sum(source, paths)

    def _add_paths(self, source: Source, added: list[CallPath], from_bridge: bool) -> None:
        self._from_bridge |= from_bridge and any(path.key != OUTSIDE and path.key.kind not in UNNAMED for path in added)
        paths, places = self._paths, self._places
        rank, by_thread = source.rank, self._by == "thread"
        settings = (source.sampled, source.synced, source.is_helper)
        part: Any = {"rank": (rank,), "process": (rank, source.host, source.pid)}.get(self._by)
        found = {ROOT: ROOT}
        for index, path in enumerate(added):
            if path.key.kind == SAMPLE:
                if not source.is_helper and len(self._samples) < _MOST_SAMPLES:
                    self._samples.append(path)
                continue
            parent, key, totals, site = found[path.parent], path.key, path.totals, path.site
            if site and not site.file and parent != ROOT:
                site = _in_backward_node(site, paths[parent])
            if by_thread:
                part = (rank, source.host, source.pid, path.thread)
            # A range that never ended is kept apart, since what ran inside it does not count twice.
            instance = site.context if site else totals.symbols and tuple(totals.symbols)
            identity = (parent, key, site, instance, part, settings, not totals.count)
            if (place := places.get(identity)) is None:
                place = places[identity] = len(paths)
                paths.append(MergedPath(parent, key, site, part, source.is_helper))
                if key.kind in KERNEL_KINDS:
                    paths[place].sampled, paths[place].synced, _ = settings
            if path.ranks:
                paths[place].add_sum(totals, path.ranks)
            else:
                paths[place].add(totals, rank)
            found[index] = place
        self._unsettled += len(added)
        if self._unsettled > max(_MOST_UNSETTLED, 4 * len(paths)):
            self._settle(keep_ranks=True)

    def _settle(self, keep_ranks: bool) -> None:
        for path in self._paths:
            path.settle(keep_ranks)
        self._unsettled = 0

    def finish(
        self,
        notes: Sequence[str] = (),
        losses: Sequence[str] = (),
        families: Callable[[Report], dict[Key, Key]] | None = None,
    ) -> Report:
        """`families` gives the names under which to fold rows."""
        ranks = sorted({source.rank for source in self._sources if source.rank is not None})
        missing = sorted(set(range(max((source.ranks for source in self._sources), default=0))) - set(ranks))
        self._settle(keep_ranks=len(ranks) > 1)
        losses = [*losses, *says.with_files(self._losses)]
        report = Report(
            notes=[*losses, *notes, *says.with_files(self._notes), *says.on_inputs(self._sources, missing)],
            losses=losses,
            ranks=ranks,
            missing_ranks=missing,
            counters=self._counters,
            metadata=self._metadata,
            memory=list(self._memory.values()),
            measured_regions=self._device_regions,
            instruction_counters=self._instructions,
            gaps=self._gaps,
            repeats=[builder.finish() for _, builder in sorted(self._repeats.items())],
            samples=self._samples,
            by=self._by,
            sources=self._sources,
            from_bridge=self._from_bridge,
            paths=self._paths,
            names=self._names,
        )
        report = renamed(report, families(report) if families else {})
        report.notes += says.on_graphs(self._sources, report.device_ns)
        report.notes += says.on_device_regions(self._device_regions)
        if not report.has_gpu_times and any(row.kind in KERNEL_KINDS for row in report.rows):
            report.notes += says.on_launch_times(self._sources, bool(report.launches))
        return report
