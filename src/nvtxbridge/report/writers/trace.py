"""A timeline in Chrome's trace format, for Perfetto. It is written as it is read, a batch at a time."""

import gzip
import itertools
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from nvtxbridge._messages import Error
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.process import OUTSIDE, Source
from nvtxbridge.report.model.timeline import DeviceWork, Ranges, Samples


def _microseconds(ns: int) -> str:
    return f"{'-' if ns < 0 else ''}{abs(ns) // 1000}.{abs(ns) % 1000:03}"


def _title(what: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}})


class _ProcessWriter:
    def __init__(self, source: Source, ids: Iterator[int], shift_ns: int, at: str | None) -> None:
        self._source, self._ids, self._shift, self._at = source, ids, shift_ns, at
        self._pid = next(ids)
        self._tracks: dict[object, int] = {}
        self._span_ids = itertools.count()
        # When the kernel that --at names first ran on the GPU, and when it was first launched.
        self.first_start: dict[type, int] = {}

    def events(self) -> Iterator[str]:
        source = self._source
        rank = "" if source.rank is None else f"rank {source.rank}: "
        yield _title("process", self._pid, 0, f"{rank}{source.program or 'process'} (pid {source.pid})")
        for batch in source.timeline():
            if isinstance(batch, Samples):
                yield from self._samples(batch)
                continue
            if self._at is not None:
                self._note_first_start(batch)
            yield from self._ranges(batch) if isinstance(batch, Ranges) else self._device_work(batch)

    def _note_first_start(self, batch: Ranges | DeviceWork) -> None:
        matches = np.isin(batch.key, [index for index, key in enumerate(batch.keys) if key.name == self._at])
        if isinstance(batch, DeviceWork):
            matches |= np.isin(batch.symbol, [number for number, name in batch.symbols.items() if name == self._at])
            matches &= batch.category in ("kernel", "graph")
        if matches.any():
            start = int(batch.start[matches].min()) + self._shift
            self.first_start[type(batch)] = min(start, self.first_start.get(type(batch), start))

    def _ranges(self, batch: Ranges) -> Iterator[str]:
        # Thread ids repeat between hosts, and Perfetto takes equal ids for one thread.
        if batch.thread not in self._tracks:
            yield self._new_track(batch.thread, f"thread {batch.thread}")
        place = f'"pid":{self._pid},"tid":{self._tracks[batch.thread]}'
        heads = {
            index: f'{{"name":{json.dumps(batch.keys[index].name)},"cat":"{batch.keys[index].kind}",{place}'
            for index in np.unique(batch.key).tolist()
        }
        order = np.lexsort((-batch.duration, batch.start))
        columns = (batch.key, batch.start + self._shift, batch.duration, batch.bytes)
        for key, start, duration, size in zip(*(column[order].tolist() for column in columns), strict=True):
            head = f'{heads[key]},"ts":{_microseconds(start)}' + (f',"args":{{"bytes":{size}}}' if size else "")
            if batch.keys[key].kind == "mark":
                yield f'{head},"ph":"i","s":"t"}}'
            elif batch.overlapping:
                span = f'"id2":{{"local":{next(self._span_ids)}}}'
                yield f'{head},"ph":"b",{span}}}'
                yield f'{heads[key]},"ts":{_microseconds(start + duration)},"ph":"e",{span}}}'
            else:
                yield f'{head},"ph":"X","dur":{_microseconds(duration)}}}'

    def _new_track(self, track: object, title: str) -> str:
        self._tracks[track] = next(self._ids)
        return _title("thread", self._pid, self._tracks[track], title)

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
            details = {"range": around.name, batch.category: own_name} | ({"bytes": size} if size else {})
            yield (
                f'{{"name":{json.dumps(name)},"cat":"gpu {batch.category}","pid":{self._pid},'
                f'"tid":{self._tracks[device, stream]},"ts":{_microseconds(start)},"ph":"X",'
                f'"dur":{_microseconds(duration)},"args":{json.dumps(details)}}}'
            )

    def _samples(self, batch: Samples) -> Iterator[str]:
        head = f'{{"name":{json.dumps(batch.name)},"ph":"C","pid":{self._pid}'
        for time, value in zip((batch.time + self._shift).tolist(), batch.value.tolist(), strict=True):
            yield f'{head},"ts":{_microseconds(time)},"args":{{"value":{value!r}}}}}'


def _read_foreign(file: Path) -> list[dict[str, Any]]:
    try:
        data = file.read_bytes()
        content = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).strip()
        if content.startswith(b"[") and not content.endswith(b"]"):  # the format lets a writer leave it open
            content = content.rstrip(b",") + b"]"
        document = json.loads(content, parse_constant=lambda _: None)
        events = document.get("traceEvents") if isinstance(document, dict) else document
        if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
            raise ValueError("it has no list of events")
        if not [float(event["ts"]) for event in events if "ts" in event and event.get("ph") != "M"]:
            raise ValueError("none of its events has a time")
        return events
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror or error}") from error
    except (ValueError, TypeError, EOFError, RecursionError, OverflowError, zlib.error) as error:
        raise Error(f"{file} is not a trace in Chrome's format: {error}") from error


def _merged(events: list[dict[str, Any]], title: str, start_ns: int, ids: Iterator[int]) -> Iterator[str]:
    first = min(float(event["ts"]) for event in events if "ts" in event and event.get("ph") != "M")
    numbers: dict[str, int] = {}
    for event in events:
        moved = dict(event)
        process = str(event.get("pid", 0))
        for field, what, track in (("pid", "process", process), ("tid", "thread", f"{process}/{event.get('tid', 0)}")):
            is_new = track not in numbers
            moved[field] = numbers[track] = next(ids) if is_new else numbers[track]
            if is_new:  # the trace's own titles come later, and win
                name = f"{title}: {process}" if field == "pid" else str(event.get("tid", 0))
                yield _title(what, moved["pid"], numbers[track], name)
        if "ts" in event and event.get("ph") != "M":
            moved["ts"] = round(float(event["ts"]) - first + start_ns / 1000, 3)
        yield json.dumps(moved)


def _events(report: Report, merge: Path | None, at: str | None) -> Iterator[str]:
    foreign = _read_foreign(merge) if merge else []
    sources = [source for source in report.sources if source.format != "ncu"]
    if report.sources and not sources:
        raise Error("Nsight Compute's reports have no timeline; use a recording or a report of Nsight Systems")
    origin = min((source.origin_ns for source in sources), default=0)
    ids = itertools.count(1)
    starts: dict[type, list[int]] = {DeviceWork: [], Ranges: []}
    for source in sorted(sources, key=lambda source: source.rank or 0):
        writer = _ProcessWriter(source, ids, min(source.origin_ns - origin, 1 << 61), at)
        yield from writer.events()
        for sort, start in writer.first_start.items():
            starts[sort].append(start)
    if merge:
        if not (found := starts[DeviceWork] or starts[Ranges]):
            raise Error(f"no launch of {at} is on the timeline; `nvtxbridge report` lists the names")
        yield from _merged(foreign, merge.name, min(found), ids)


def write(report: Report, out: TextIO, merge: str | os.PathLike[str] | None = None, at: str | None = None) -> None:
    if (merge is None) != (at is None):
        raise Error("--merge FILE and --at KERNEL go together")
    events = _events(report, None if merge is None else Path(merge), at)
    first = next(events, "")  # faults in the arguments show before anything is written
    out.write('{"displayTimeUnit":"ns","traceEvents":[\n' + first)
    out.writelines(f",\n{event}" for event in events)
    out.write("\n]}\n")
