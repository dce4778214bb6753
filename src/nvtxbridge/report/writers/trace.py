"""A timeline in Chrome's trace format, for Perfetto. It is written as it is read, a batch at a time."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from nvtxbridge._messages import Error, warn
from nvtxbridge.report.model.process import OUTSIDE, Site, Source
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.timeline import DeviceWork, Ranges, Samples
from nvtxbridge.report.model.units import duration as spelled
from nvtxbridge.report.writers.chrome import Foreign, microseconds, title
from nvtxbridge.report.writers.passes import Placer

_TOO_LONG = 100


def _place(sites: Sequence[Site | None], index: int) -> dict[str, object]:
    site = sites[index] if sites else None
    return site._asdict() if site else {}


class _ProcessWriter:
    def __init__(self, source: Source, ids: Iterator[int], shift_ns: int, at: str | None) -> None:
        self._source, self._ids, self._shift, self._at = source, ids, shift_ns, at
        self._pid = next(ids)
        self._tracks: dict[object, int] = {}
        self._span_ids = itertools.count()
        # The start and duration of the first run of the kernel that --at names, and of its first launch.
        self.first_run: dict[type, tuple[int, int]] = {}

    def events(self) -> Iterator[str]:
        source = self._source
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
        placer = Placer(source.passes() if source.passes else [])
        for batch in source.timeline():
            if isinstance(batch, Samples):
                yield from self._samples(batch)
                continue
            if self._at is not None:
                self._note_first_start(batch)
            placer.add(batch)
            yield from self._ranges(batch) if isinstance(batch, Ranges) else self._device_work(batch)
        yield from self._passes(placer)

    def _passes(self, placer: Placer) -> Iterator[str]:
        for each, is_placed in placer.placed():
            region = each.region
            runner = f"block {each.block} warp {each.warp}" if region.every else f"host thread {each.warp}"
            track = f"inside kernels: {runner}" if is_placed else f"inside kernels, at an unknown time: {runner}"
            if track not in self._tracks:
                yield self._new_track(track, track)
            details = {"kernel": region.kernel.name, "cycles": each.cycles, **_place([region.site], 0)}
            yield (
                f'{{"name":{json.dumps(region.name)},"cat":"device region","pid":{self._pid},'
                f'"tid":{self._tracks[track]},"ts":{microseconds(each.start_ns + self._shift)},"ph":"X",'
                f'"dur":{microseconds(each.duration_ns)},"args":{json.dumps(details)}}}'
            )

    def _note_first_start(self, batch: Ranges | DeviceWork) -> None:
        matches = np.isin(batch.key, [index for index, key in enumerate(batch.keys) if key.name == self._at])
        if isinstance(batch, DeviceWork):
            names = (*batch.symbols.items(), *batch.names.items())
            matches |= np.isin(batch.symbol, [number for number, name in names if name == self._at])
            matches &= batch.category in ("kernel", "graph")
        if matches.any():
            index = np.flatnonzero(matches)[batch.start[matches].argmin()]
            run = (int(batch.start[index]) + self._shift, int(batch.duration[index]))
            self.first_run[type(batch)] = min(run, self.first_run.get(type(batch), run))

    def _ranges(self, batch: Ranges) -> Iterator[str]:
        # Thread ids repeat between hosts, and Perfetto takes equal ids for one thread.
        if batch.thread not in self._tracks:
            yield self._new_track(batch.thread, f"thread {batch.thread}")
        place = f'"pid":{self._pid},"tid":{self._tracks[batch.thread]}'
        heads = {
            index: f'{{"name":{json.dumps(batch.keys[index].name)},"cat":"{batch.keys[index].kind}",{place}'
            for index in np.unique(batch.key).tolist()
        }
        sites = {index: json.dumps(_place(batch.sites, index))[1:-1] for index in heads}
        order = np.lexsort((-batch.duration, batch.start))
        columns = (batch.key, batch.start + self._shift, batch.duration, batch.bytes)
        for key, start, duration, size in zip(*(column[order].tolist() for column in columns), strict=True):
            details = f'"bytes":{size},{sites[key]}'.rstrip(",") if size else sites[key]
            head = f'{heads[key]},"ts":{microseconds(start)}' + (f',"args":{{{details}}}' if details else "")
            if batch.keys[key].kind == "mark":
                yield f'{head},"ph":"i","s":"t"}}'
            elif batch.overlapping:
                span = f'"id2":{{"local":{next(self._span_ids)}}}'
                yield f'{head},"ph":"b",{span}}}'
                yield f'{heads[key]},"ts":{microseconds(start + duration)},"ph":"e",{span}}}'
            else:
                yield f'{head},"ph":"X","dur":{microseconds(duration)}}}'

    def _new_track(self, track: object, name: str) -> str:
        self._tracks[track] = next(self._ids)
        return title("thread", self._pid, self._tracks[track], name)

    def _device_work(self, batch: DeviceWork) -> Iterator[str]:
        columns = (
            batch.key,
            batch.symbol,
            batch.start + self._shift,
            batch.duration,
            batch.device,
            batch.stream,
            batch.bytes,
        )
        for key, symbol, start, duration, device, stream, size in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            if (device, stream) not in self._tracks:
                yield self._new_track((device, stream), f"GPU {device} stream {stream}")
            own_name, around = batch.symbols.get(symbol, batch.category), batch.keys[key]
            # Work that only a region encloses, such as NCCL's, is better known by its own name.
            name = own_name if around == OUTSIDE or around.kind == "region" else around.name
            details: dict[str, object] = {"range": around.name, batch.category: own_name} | (
                {"bytes": size} if size else {}
            )
            details |= _place(batch.sites, key)
            yield (
                f'{{"name":{json.dumps(name)},"cat":"gpu {batch.category}","pid":{self._pid},'
                f'"tid":{self._tracks[device, stream]},"ts":{microseconds(start)},"ph":"X",'
                f'"dur":{microseconds(duration)},"args":{json.dumps(details)}}}'
            )

    def _samples(self, batch: Samples) -> Iterator[str]:
        head = f'{{"name":{json.dumps(batch.name)},"ph":"C","pid":{self._pid}'
        for time, value in zip((batch.time + self._shift).tolist(), batch.value.tolist(), strict=True):
            yield f'{head},"ts":{microseconds(time)},"args":{{"value":{value!r}}}}}'


def _events(report: Report, merge: Path | None, at: str | None, unit: str | None) -> Iterator[str]:
    foreign = Foreign(merge, unit or "us") if merge else None
    sources = [source for source in report.sources if source.format != "ncu"]
    if report.sources and not sources:
        raise Error("Nsight Compute's reports have no timeline; use a recording or a report of Nsight Systems")
    origin = min((source.origin_ns for source in sources), default=0)
    ids = itertools.count(1)
    starts: dict[type, list[tuple[int, int]]] = {DeviceWork: [], Ranges: []}
    for source in sorted(sources, key=lambda source: source.rank or 0):
        writer = _ProcessWriter(source, ids, min(source.origin_ns - origin, 1 << 61), at)
        yield from writer.events()
        for sort, run in writer.first_run.items():
            starts[sort].append(run)
    if foreign:
        if not (found := starts[DeviceWork] or starts[Ranges]):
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
    merge: str | os.PathLike[str] | None = None,
    at: str | None = None,
    merge_unit: str | None = None,
) -> None:
    if (merge is None) != (at is None) or (merge_unit and merge is None):
        raise Error("--merge FILE and --at KERNEL go together")
    events = _events(report, None if merge is None else Path(merge), at, merge_unit)
    first = next(events, "")  # faults in the arguments show before anything is written
    out.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps({"notes": report.notes})},"traceEvents":[\n{first}')
    out.writelines(f",\n{event}" for event in events)
    out.write("\n]}\n")
