"""Writes small nsys exports, for timings and faults that a real run cannot be made to have."""

import contextlib
import itertools
import json
import lzma
import sqlite3
from pathlib import Path

from nvtxbridge._kinds import KINDS
from nvtxbridge.report import load

_WORK = "start, end, globalPid, correlationId, deviceId, streamId"
_TABLES = {
    "StringIds": "id INTEGER PRIMARY KEY, value",
    "NVTX_EVENTS": "start, end, eventType, category, text, globalTid, endGlobalTid, textId, domainId, uint64Value, "
    "jsonText",
    "CUPTI_ACTIVITY_KIND_RUNTIME": "start, end, globalTid, correlationId, nameId, returnValue",
    "CUPTI_ACTIVITY_KIND_KERNEL": f"{_WORK}, mangledName, demangledName, shortName, graphNodeId",
    "CUPTI_ACTIVITY_KIND_MEMCPY": f"{_WORK}, copyKind, bytes, srcKind",
    "CUDA_GRAPH_NODE_EVENTS": "start, globalTid, graphNodeId, originalGraphNodeId",
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": _WORK,
    "DIAGNOSTIC_EVENT": "timestamp, severity, globalPid, text",
    "TARGET_INFO_GPU": "id, busLocation, uuid",
    "TARGET_INFO_CUDA_DEVICE": "gpuId, cudaId, pid",
    "TARGET_INFO_SESSION_START_TIME": "utcEpochNs",
    "TARGET_INFO_SYSTEM_ENV": "name, value",
    "ThreadNames": "nameId, globalTid",
    "VULKAN_WORKLOAD": "start, end",
    "OPENGL_WORKLOAD": "start, end",
}
PROCESS = 7 << 24
FIRST_CATEGORY = 0x4E42000


class Export:
    TABLES = _TABLES

    def __init__(self):
        self.rows = {table: [] for table in self.TABLES}
        self.process = PROCESS
        self._strings, self._domains, self._correlations = {}, {"": 0}, itertools.count(1)

    def string(self, text):
        return self._strings.setdefault(text, len(self._strings) + 1)

    def as_process(self, pid, rank=None, ranks=0, gpus=()):
        """What follows belongs to that process. `gpus` has the physical GPU behind each of its devices."""
        self.process = pid << 24
        if rank is not None:
            self.string(f"nvtxbridge.rank\x1f{pid}\x1frank {rank} of {ranks}")
        self.rows["TARGET_INFO_CUDA_DEVICE"] += [(gpu, device, pid) for device, gpu in enumerate(gpus)]
        self.rows["TARGET_INFO_GPU"] = [(gpu, f"0000:{gpu:02}:00.0", f"uuid of {gpu}") for gpu in range(16)]

    def say(self, text, time=1, severity=2, of_process=True):
        self.rows["DIAGNOSTIC_EVENT"].append((time, severity, self.process if of_process else 1 << 48, text))

    def range(self, name, start, end, kind=None, domain="", thread=1, span=False, ends_on=None, payload=None):
        """With a kind it is the bridge's. Others have plain text."""
        domain = "nvtxbridge" if kind else domain
        if domain not in self._domains:
            self._domains[domain] = len(self._domains)
            self.rows["NVTX_EVENTS"].append(
                (0, None, 75, None, domain, self.process, None, None, self._domains[domain], None)
            )
        category, text, text_id = (
            (FIRST_CATEGORY + KINDS[kind].number, None, self.string(name)) if kind else (None, name, None)
        )
        threads = (self.process + thread, ends_on and self.process + ends_on)
        row = (start, end, 60 if span else 59, category, text, *threads, text_id, self._domains[domain], None)
        self.rows["NVTX_EVENTS"].append((*row, json.dumps(payload)) if payload else row)

    def call(self, name, time, thread=1, status=0, length=1):
        row = (
            time,
            time + length,
            self.process + thread,
            correlation := next(self._correlations),
            self.string(name),
            status,
        )
        self.rows["CUPTI_ACTIVITY_KIND_RUNTIME"].append(row)
        return correlation

    def _run(self, symbol, start, ns, correlation, node=None, device=0, stream=1):
        row = (start, start + ns, self.process, correlation, device, stream, *[self.string(symbol)] * 3, node)
        self.rows["CUPTI_ACTIVITY_KIND_KERNEL"].append(row)

    def kernel(self, symbol, launched, ns, thread=1, start=None, **place):
        self._run(
            symbol, launched if start is None else start, ns, self.call("cudaLaunchKernel", launched, thread), **place
        )

    def copy(self, launched, ns, size, direction=1, thread=1, start=None, device=0, stream=1, is_pageable=False):
        start, correlation = launched if start is None else start, self.call("cudaMemcpy", launched, thread)
        row = (start, start + ns, self.process, correlation, device, stream, direction, size, int(not is_pageable))
        self.rows["CUPTI_ACTIVITY_KIND_MEMCPY"].append(row)

    def capture(self, graph, *times):
        self.rows["CUDA_GRAPH_NODE_EVENTS"] += [
            (time, self.process + 1, graph << 32 | place, None) for place, time in enumerate(times)
        ]

    def instantiate(self, executable, graph, size, time):
        self.call("cudaGraphInstantiate_v12000", time)
        self.rows["CUDA_GRAPH_NODE_EVENTS"] += [
            (time, self.process + 1, executable << 32 | place, graph << 32 | place) for place in range(size)
        ]

    def replay(self, executable, time, *symbols, ns=10):
        correlation = self.call("cudaGraphLaunch_v10000", time)
        for place, symbol in enumerate(symbols):
            self._run(symbol, time + place * ns, ns, correlation, executable << 32 | place)

    def write(self, file="made.sqlite"):
        Path(file).unlink(missing_ok=True)
        self.rows["StringIds"] = [(number, text) for text, number in self._strings.items()]
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            for table, rows in self.rows.items():
                if rows:  # as nsys does
                    database.execute(f"CREATE TABLE {table} ({self.TABLES[table]})")
                    width = self.TABLES[table].count(",") + 1
                    filled = ((*row, *[None] * (width - len(row))) for row in rows)
                    database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", filled)
        return Path(file)

    def load(self, **options):
        return load(self.write(), **options)


def repeated(fixture, kernels):
    """A real export, with its ranges, marks, calls and GPU work repeated until it has that many kernels."""
    file, data = Path(f"{kernels}-{fixture.name.removesuffix('.xz')}"), fixture.read_bytes()
    file.write_bytes(lzma.decompress(data) if fixture.suffix == ".xz" else data)
    tables = ["NVTX_EVENTS", *(f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "RUNTIME", "MEMCPY", "MEMSET"))]
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        ((have,),) = database.execute(f"SELECT count(*) FROM {tables[1]}")
        ((length, ids),) = database.execute(f'SELECT max("end") + 1000000000, max(correlationId) FROM {tables[2]}')
        database.execute("DELETE FROM ANALYSIS_DETAILS")
        steps = {"start": length, "end": length, "correlationId": ids}
        for table in tables:
            names = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(f'"{name}" + :n * {steps[name]}' if name in steps else f'"{name}"' for name in names)
            only_ranges = "WHERE eventType IN (34, 59)" if table == "NVTX_EVENTS" else ""
            if names:
                database.execute(f"CREATE TEMP TABLE once AS SELECT * FROM {table} {only_ranges}")
                copies = ({"n": n} for n in range(1, -(-kernels // have)))
                database.executemany(f"INSERT INTO {table} SELECT {values} FROM once", copies)
                database.execute("DROP TABLE once")
    return file
