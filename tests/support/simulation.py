"""Random runs with several processes, threads, GPUs and streams, written as either profiler would."""

import collections
import gzip
import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from support.exports import Export

ORIGIN_NS = 1_700_000_000 * 10**9
REGIONS, OPERATORS = ("step", "forward", "solve", "output"), ("aten::mm", "aten::add", "aten::copy_", "aten::sort")


class Range(NamedTuple):
    name: str
    thread: int
    start: int
    end: int


class Work(NamedTuple):
    name: str | None
    """None for a copy."""
    thread: int
    launched: int
    start: int
    end: int
    device: int
    stream: int
    around: tuple[str, ...]


@dataclass
class Process:
    pid: int
    rank: int | None
    gpus: list[int]
    ranges: list[Range] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)

    @property
    def span(self):
        events = [*self.ranges, *self.work]
        starts = [*(event.start for event in events), *(piece.launched for piece in self.work)]
        return min(starts), max(event.end for event in events)


def _play(chance, process, thread, now, around, free_at, streams):
    """What one thread does inside the ranges `around`. Returns the time at which it is done."""
    for _ in range(chance.randint(1, 4)):
        now += chance.choice([1, 30, 400])
        if len(around) < 4 and chance.random() < 0.6:
            is_in_operator = bool(around) and around[-1] in OPERATORS
            name = chance.choice(OPERATORS if is_in_operator or chance.random() < 0.5 else REGIONS)
            end = _play(chance, process, thread, now, (*around, name), free_at, streams) + 1
            process.ranges.append(Range(name, thread, now, now := end))
        elif chance.random() < 0.8:
            _launch(chance, process, thread, now, around, free_at, streams)
            now += 2
    return now


def _launch(chance, process, thread, now, around, free_at, streams):
    place = chance.randrange(len(process.gpus)), chance.randrange(streams)
    start = max(now + chance.randint(0, 50), free_at[place])
    free_at[place] = end = start + chance.choice([100, 300, 2000])  # the host may run far ahead
    process.work.append(Work(chance.choice(["gemm", "relax", "scan", None]), thread, now, start, end, *place, around))


def simulate(seed, streams=None, threads=None):
    """Every process is a rank, and has some GPU work."""
    chance = random.Random(seed)
    streams, count = streams or chance.randint(1, 3), chance.randint(1, 4)
    processes = []
    for rank in range(count):
        process = Process(100 + rank, rank, chance.sample(range(3), 1 if streams == 1 else chance.randint(1, 2)))
        free_at = collections.Counter()
        _launch(chance, process, 1, 5000, (), free_at, streams)
        for thread in range(1, 1 + (threads or chance.randint(1, 3))):
            now = chance.randint(5010, 9000)
            for _ in range(4):
                now = _play(chance, process, thread, now, (), free_at, streams)
        processes.append(process)
    return processes


def as_export(processes, file="run.sqlite", shift=0, origin_ns=ORIGIN_NS):
    export, ranks = Export(), 1 + max(process.rank or 0 for process in processes)
    export.rows["TARGET_INFO_SESSION_START_TIME"].append((origin_ns,))
    for process in processes:
        export.as_process(process.pid, process.rank, ranks, process.gpus)
        for name, thread, start, end in process.ranges:
            export.range(name, start + shift, end + shift, "kernel" if name in OPERATORS else "region", thread=thread)
        for name, thread, launched, start, end, device, stream, _ in process.work:
            where = {"thread": thread, "start": start + shift, "device": device, "stream": stream}
            if name:
                export.kernel(name, launched + shift, end - start, **where)
            else:
                export.copy(launched + shift, end - start, 4096, **where)
    return export.write(file)


def event(category, name, start, end, thread=1, pid=7, **details):
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": thread, **times, "args": details}


def write_trace(file, events, **facts):
    with (gzip.open if str(file).endswith(".gz") else open)(file, "wt") as opened:
        json.dump({"schemaVersion": 1, "traceEvents": events, **facts}, opened)
    return Path(file)


def as_traces(processes, folder="traces"):
    Path(folder).mkdir()
    for process in processes:
        events = [
            event("cpu_op" if name in OPERATORS else "user_annotation", name, start, end, thread, process.pid)
            for name, thread, start, end in process.ranges
        ]
        for number, (name, thread, launched, start, end, device, stream, _) in enumerate(process.work):
            events.append(event("cuda_runtime", "cudaLaunch", launched, launched + 1, thread, correlation=number))
            what = ("kernel", name) if name else ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)")
            details = {"device": device, "stream": stream, "correlation": number} | ({} if name else {"bytes": 4096})
            events.append(event(*what, start, end, stream, device, **details))
        random.Random(0).shuffle(events)
        place = {"rank": process.rank, "world_size": len(processes)}
        write_trace(f"{folder}/{process.rank}.json.gz", events, distributedInfo=place, baseTimeNanoseconds=ORIGIN_NS)
    return Path(folder)
