"""A timeline in Chrome's trace format, for Perfetto. It is written a process at a time."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from nvtxbridge._messages import Error, warn
from nvtxbridge.report.model.keys import OUTSIDE, Site
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.units import duration as spelled
from nvtxbridge.report.trace.arrays import NONE, Integers
from nvtxbridge.report.trace.tables import Nesting, Ranges, Samples, Trace, Work
from nvtxbridge.report.writers.chrome import Foreign, microseconds, title
from nvtxbridge.report.writers.device_passes import Placer

_TOO_LONG = 100
_ROWS_AT_ONCE = 1 << 16
_SORTS = ("kernel", "graph", "copy", "fill")


def _place(site: Site | None) -> dict[str, object]:
    return site._asdict() if site else {}


def _rows(*columns: Integers) -> Iterator[tuple[int, ...]]:
    for first in range(0, len(columns[0]), _ROWS_AT_ONCE):
        yield from zip(*(values[first : first + _ROWS_AT_ONCE].tolist() for values in columns), strict=True)


def _first(events: Ranges | Work, shift: int) -> list[tuple[int, int]]:
    """Its start and duration, if there is any event."""
    first = events[np.argsort(events.start)[:1]]
    return list(zip((first.start + shift).tolist(), (first.end - first.start).tolist(), strict=True))


def _ranges_named(trace: Trace, name: str) -> Ranges:
    return trace.ranges[trace.ranges_where(lambda style: style.key.name == name) & trace.counts(trace.ranges.start)]


def _kernels_named(trace: Trace, name: str) -> Work:
    matches = trace.work_owned_by(lambda key: key.name == name)
    matches |= trace.work_where(lambda own: name in (own.short, own.key.name))
    return trace.work[matches & trace.work.computes & trace.is_work_counted]


class _ProcessWriter:
    def __init__(self, trace: Trace, ids: Iterator[int], shift_ns: int) -> None:
        self._trace, self._ids, self._shift = trace, ids, shift_ns
        self._pid = next(ids)
        self._tracks: dict[object, int] = {}

    def events(self) -> Iterator[str]:
        source = self._trace.process.source
        rank = "" if source.rank is None else f"rank {source.rank}: "
        yield title("process", self._pid, 0, f"{rank}{source.program or 'process'} (pid {source.pid})")
        if source.timeline_end_ns is not None:
            marker = {
                "name": "the timeline was cut here; totals go on",
                "ph": "i",
                "s": "p",
                "pid": self._pid,
                "tid": 0,
            }
            yield json.dumps(marker | {"ts": (source.timeline_end_ns + self._shift) / 1000})
        yield from self._ranges()
        yield from self._device_work()
        for samples in self._trace.samples:
            yield from self._samples(samples)
        yield from self._passes()

    def _passes(self) -> Iterator[str]:
        for each, is_placed in Placer(self._trace).placed():
            region = each.region
            runner = f"block {each.block} warp {each.warp}" if region.every else f"host thread {each.warp}"
            track = f"inside kernels: {runner}" if is_placed else f"inside kernels, at an unknown time: {runner}"
            if track not in self._tracks:
                yield self._new_track(track, track)
            details = {"kernel": region.kernel.name, "cycles": each.cycles, **_place(region.site)}
            yield (
                f'{{"name":{json.dumps(region.name)},"cat":"device region","pid":{self._pid},'
                f'"tid":{self._tracks[track]},"ts":{microseconds(each.start_ns + self._shift)},"ph":"X",'
                f'"dur":{microseconds(each.duration_ns)},"args":{json.dumps(details)}}}'
            )

    def _ranges(self) -> Iterator[str]:
        trace, ranges, span_ids = self._trace, self._trace.ranges, itertools.count()
        names = {code: f'{{"name":{json.dumps(s.key.name)},"cat":"{s.key.kind}"' for code, s in trace.styles.items()}
        sites = {code: json.dumps(_place(style.site))[1:-1] for code, style in trace.styles.items()}
        overlaps = ranges.is_loose | trace.ranges_where(lambda style: style.nesting >= Nesting.SPAN)
        for start, end, thread, code, value, may_overlap in _rows(
            ranges.start, ranges.end, ranges.thread, ranges.style, ranges.value, overlaps.view(np.int8)
        ):
            if not trace.cutoff <= start < trace.until:
                continue
            # Thread ids repeat between hosts, and Perfetto takes equal ids for one thread.
            if thread not in self._tracks:
                yield self._new_track(thread, f"thread {thread}")
            name, kind = f'{names[code]},"pid":{self._pid},"tid":{self._tracks[thread]}', trace.styles[code].key.kind
            details = f'"bytes":{value},{sites[code]}'.rstrip(",") if value and kind == "copy" else sites[code]
            head = f'{name},"ts":{microseconds(start + self._shift)}' + (f',"args":{{{details}}}' if details else "")
            if kind == "mark":
                yield f'{head},"ph":"i","s":"t"}}'
            elif may_overlap:
                span = f'"id2":{{"local":{next(span_ids)}}}'
                yield f'{head},"ph":"b",{span}}}'
                yield f'{name},"ts":{microseconds(end + self._shift)},"ph":"e",{span}}}'
            else:
                yield f'{head},"ph":"X","dur":{microseconds(end - start)}}}'

    def _new_track(self, track: object, name: str) -> str:
        self._tracks[track] = next(self._ids)
        return title("thread", self._pid, self._tracks[track], name)

    def _device_work(self) -> Iterator[str]:
        trace = self._trace
        work = trace.work[trace.is_work_counted]
        for start, end, device, stream, code, size, path in _rows(
            work.start, work.end, work.device, work.stream, work.name, work.bytes, trace.path_of(work.owner)
        ):
            if (device, stream) not in self._tracks:
                yield self._new_track((device, stream), f"GPU {device} stream {stream}")
            own, sort = trace.work_names[code], _SORTS[trace.work_names[code].sort]
            around, site = (OUTSIDE, None) if path == NONE else trace.paths.frame(path)
            # Work that only a region encloses, such as NCCL's, is better known by its own name.
            name = own.short if around == OUTSIDE or around.kind == "region" else around.name
            details = {"range": around.name, sort: own.short} | ({"bytes": size} if size else {}) | _place(site)
            yield (
                f'{{"name":{json.dumps(name)},"cat":"gpu {sort}","pid":{self._pid},'
                f'"tid":{self._tracks[device, stream]},"ts":{microseconds(start + self._shift)},"ph":"X",'
                f'"dur":{microseconds(end - start)},"args":{json.dumps(details)}}}'
            )

    def _samples(self, samples: Samples) -> Iterator[str]:
        head = f'{{"name":{json.dumps(samples.name)},"ph":"C","pid":{self._pid}'
        kept = self._trace.counts(samples.time)
        for time, value in zip((samples.time[kept] + self._shift).tolist(), samples.value[kept].tolist(), strict=True):
            yield f'{head},"ts":{microseconds(time)},"args":{{"value":{value!r}}}}}'


def _events(
    report: Report, traces: Iterable[Trace], merge: Path | None, at: str | None, unit: str | None
) -> Iterator[str]:
    foreign = Foreign(merge, unit or "us") if merge else None
    sources = [source for source in report.sources if source.format != "ncu"]
    if report.sources and not sources:
        raise Error("Nsight Compute's reports have no timeline; use a recording or a report of Nsight Systems")
    origin = min((source.origin_ns for source in sources), default=0)
    ids = itertools.count(1)
    runs, launches = [], []
    for trace in traces:
        shift = min(trace.process.source.origin_ns - origin, 1 << 61)
        yield from _ProcessWriter(trace, ids, shift).events()
        if at is not None:
            runs += _first(_kernels_named(trace, at), shift)
            launches += _first(_ranges_named(trace, at), shift)
    if foreign:
        if not (found := runs or launches):
            raise Error(f"no launch of {at} is on the timeline; `nvtxbridge report` lists the names")
        start, length = min(found)
        if unit is None and foreign.length_ns > _TOO_LONG * length:
            warn(
                f"{merge} lasts {spelled(foreign.length_ns)} if its times are microseconds, as the format says, but "
                f"{at} took {spelled(length)}. If they are nanoseconds, add --merge-unit ns"
            )
        yield from foreign.moved_to(start, ids)


def write(
    report: Report,
    out: TextIO,
    traces: Iterable[Trace],
    merge: str | os.PathLike[str] | None = None,
    at: str | None = None,
    merge_unit: str | None = None,
) -> None:
    if (merge is None) != (at is None) or (merge_unit and merge is None):
        raise Error("--merge FILE and --at KERNEL go together")
    events = _events(report, traces, None if merge is None else Path(merge), at, merge_unit)
    first = next(events, "")  # faults in the arguments show before anything is written
    out.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps({"notes": report.notes})},"traceEvents":[\n{first}')
    out.writelines(f",\n{event}" for event in events)
    out.write("\n]}\n")
