"""Nsight Systems' SQLite export, as arrays. The tables that hold the environment are never read."""

import collections
import contextlib
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nvtxbridge._messages import Error, decode
from nvtxbridge.report.model.timeline import Integers, Samples
from nvtxbridge.report.readers.arrays import NO_ROWS, distinct, joined
from nvtxbridge.report.readers.naming import Symbol

NEWEST_SCHEMA = 3
THREAD_BITS = 24
"""A thread's id, shifted right by these bits, is its process's."""
ROWS_AT_ONCE = 1 << 16
_READERS = min(os.cpu_count() or 1, 4)

KERNEL, GRAPH, COPY, FILL = range(4)
WORK_NAMES = ("kernel", "graph", "copy", "fill")
_WORK_TABLES = [f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET")]
_API = "CUPTI_ACTIVITY_KIND_RUNTIME"
_MPI_TABLES = [f"MPI_{name}_EVENTS" for name in ("P2P", "COLLECTIVES", "START_WAIT", "RMA", "OTHER")]


class Work(NamedTuple):
    """Kernels, whole graphs, copies and fills."""

    sort: Integers
    start: Integers
    end: Integers
    process: Integers
    correlation: Integers
    device: Integers
    stream: Integers
    symbol: Integers
    """A kernel's symbol, or a copy's direction."""
    bytes: Integers
    node: Integers
    """Above 0 for a node of a graph."""


class Calls(NamedTuple):
    """Calls into CUDA or MPI."""

    start: Integers
    end: Integers
    thread: Integers
    correlation: Integers
    name: Integers
    status: Integers


class Nodes(NamedTuple):
    """The moments at which graph nodes were made. A copy of a node names its original."""

    time: Integers
    thread: Integers
    id: Integers
    original: Integers


def integers(text: bytes | None) -> Integers:
    return np.fromstring(text, np.int64, sep=",") if text else NO_ROWS


def _connect(file: Path) -> "contextlib.closing[sqlite3.Connection]":
    # immutable: no lock and no journal, so that a read-only folder serves too.
    database = sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
    database.text_factory = bytes  # labels need not be UTF-8
    return contextlib.closing(database)


class Export:
    def __init__(self, file: Path, database: sqlite3.Connection) -> None:
        self._file, self._database = file, database
        self._tables = {decode(name) for (name,) in database.execute("SELECT name FROM sqlite_master")}
        self.is_from_nsys = bool(self._tables & {"StringIds", "NVTX_EVENTS"})
        self.has_gpu_work = not self._tables.isdisjoint(_WORK_TABLES)

    def rows(self, table: str, query: str, *values: object) -> list[Any]:
        """nsys leaves out a table that would be empty."""
        return self._database.execute(query, values).fetchall() if table in self._tables else []

    def optional(self, table: str, *names: str) -> list[str]:
        """Each column's name, or NULL where this version of nsys has no such column."""
        present = {decode(column[1]) for column in self.rows(table, f"PRAGMA table_info({table})")}
        return [f'"{name}"' if name in present else "NULL" for name in names]

    def check(self, shown_as: Path) -> None:
        if not self.is_from_nsys:
            raise Error(f"{shown_as} is an SQLite database, but not an export of Nsight Systems")
        query = "SELECT value FROM META_DATA_EXPORT WHERE name = 'EXPORT_SCHEMA_VERSION_MAJOR'"
        for (major,) in self.rows("META_DATA_EXPORT", query):
            if int(major) > NEWEST_SCHEMA:
                raise Error(f"{shown_as} has export schema {int(major)}; this nvtxbridge reads up to {NEWEST_SCHEMA}")

    def batches(self, table: str, read: Callable[[sqlite3.Connection, str], Any]) -> Iterator[Any]:
        """What `read` gives for each part of a table, in order. Its second argument is the part's FROM clause.

        SQLite works without the GIL, so threads read the next parts while NumPy is busy with this one."""

        def read_part(first: int) -> Any:
            with _connect(self._file) as database:
                return read(database, f"{table} WHERE rowid BETWEEN {first} AND {first + ROWS_AT_ONCE - 1}")

        extent = self.rows(table, f"SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})")
        firsts = [row for low, high in extent if high is not None for row in range(low, high + 1, ROWS_AT_ONCE)]
        if len(firsts) == 1:
            yield read(self._database, table)
            return
        ahead: collections.deque[Future[Any]] = collections.deque()
        with ThreadPoolExecutor(_READERS) as readers:
            for first in firsts:
                ahead.append(readers.submit(read_part, first))
                if len(ahead) > 2 * _READERS:
                    yield ahead.popleft().result()
            yield from (part.result() for part in ahead)

    def _columns(self, table: str, *names: str) -> list[Integers]:
        """SQLite joins each column into text that NumPy parses: several times faster than a tuple per row."""
        columns = self.optional(table, *names)
        texts = ", ".join(["count(*)", *(f"group_concat(ifnull({c}, -1))" for c in columns if c != "NULL")])
        parts = [[NO_ROWS] for _ in columns]
        for count, *found in self.batches(table, lambda db, rows: db.execute(f"SELECT {texts} FROM {rows}").fetchone()):
            for column, part in zip(columns, parts, strict=True):
                part.append(np.full(count, -1) if column == "NULL" else integers(found.pop(0)))
        return [np.concatenate(parts.pop(0)) for _ in columns]

    def string(self, number: int) -> bytes:
        found = self.rows("StringIds", "SELECT value FROM StringIds WHERE id = ?", number)
        return bytes(found[0][0]) if found else b""

    def strings(self, numbers: Integers) -> dict[int, str]:
        return {number: decode(self.string(number)) for number in distinct(numbers)[0].tolist()}

    def notes(self) -> dict[str, dict[bytes, bytes]]:
        """What the bridge left as registered strings, by topic and key."""
        found: dict[str, dict[bytes, bytes]] = collections.defaultdict(dict)
        for (note,) in self.rows("StringIds", "SELECT value FROM StringIds WHERE value GLOB 'nvtxbridge.*'"):
            if len(parts := note.removeprefix(b"nvtxbridge.").split(b"\x1f", 2)) == 3:
                found[decode(parts[0])][parts[1]] = parts[2]
        return found

    def work(self) -> tuple[Work, dict[int, Symbol]]:
        """All of the GPU's work, and the kernels' symbols by number."""
        parts, symbols = [], {}
        for sort, table in enumerate(_WORK_TABLES):
            forms = ["mangledName", "demangledName", "shortName"]
            # The fullest form that this export has tells kernels apart.
            fullest = [form for form in forms if not self._lacks(table, form)][:1] if sort == KERNEL else []
            names = ["start", "end", "globalPid", "correlationId", "deviceId", "streamId", *(fullest or ["copyKind"])]
            start, *columns = self._columns(table, *names, "bytes", "graphNodeId")
            part = Work(np.full(len(start), sort), start, *columns)
            parts.append(part._replace(process=part.process >> THREAD_BITS, bytes=np.maximum(part.bytes, 0)))
            for form in fullest:
                query = f"SELECT {form}, {', '.join(self.optional(table, *forms))} FROM {table} GROUP BY 1"
                symbols = {number: Symbol(*map(self.string, ids)) for number, *ids in self.rows(table, query)}
        return joined(parts), symbols

    def _lacks(self, table: str, column: str) -> bool:
        (name,) = self.optional(table, column)
        return name == "NULL" or bool(self.rows(table, f"SELECT 1 FROM {table} WHERE {name} IS NULL LIMIT 1"))

    def directions(self) -> dict[int, str]:
        found = self.rows("ENUM_CUDA_MEMCPY_OPER", "SELECT id, label FROM ENUM_CUDA_MEMCPY_OPER")
        return {number: decode(label) for number, label in found}

    def _calls(self, table: str) -> Calls:
        return Calls(*self._columns(table, "start", "end", "globalTid", "correlationId", "nameId", "returnValue"))

    def cuda_calls(self) -> Calls:
        return self._calls(_API)

    def mpi_calls(self) -> Calls | None:
        return None if self._tables.isdisjoint(_MPI_TABLES) else joined(list(map(self._calls, _MPI_TABLES)))

    def graph_nodes(self) -> Nodes:
        names = ("start", "globalTid", "graphNodeId", "originalGraphNodeId")
        return Nodes(*self._columns("CUDA_GRAPH_NODE_EVENTS", *names))

    def samples(self) -> dict[int, list[Samples]]:
        """NVTX counters, by process."""
        query = f"""SELECT e.globalTid >> {THREAD_BITS}, t.nameId, group_concat(e.timestamp), group_concat(d.doubleVal)
                    FROM GENERIC_EVENT_DATA d JOIN GENERIC_EVENTS e USING (genericEventId)
                         JOIN GENERIC_EVENT_TYPES t USING (typeId)
                    WHERE d.fieldIdx = 0 AND abs(d.doubleVal) < 1e308 AND e.globalTid IS NOT NULL GROUP BY 1, 2"""
        found: dict[int, list[Samples]] = {}
        with contextlib.suppress(sqlite3.OperationalError):  # older exports lay these tables out differently
            for process, name, times, values in self.rows("GENERIC_EVENT_DATA", query):
                columns = integers(times), np.fromstring(values, np.float64, sep=",")
                found.setdefault(process, []).append(Samples(decode(self.string(name)), *columns))
        return found

    def diagnostics(self) -> list[tuple[int | None, str]]:
        """nsys's own messages, each with its process."""
        query = f"SELECT DISTINCT globalPid >> {THREAD_BITS}, text FROM DIAGNOSTIC_EVENT"
        return [(process, decode(text)) for process, text in self.rows("DIAGNOSTIC_EVENT", query)]

    def began_late(self) -> bool:
        """Whether the program ran before the collection began, as with a capture range."""
        return bool(self.rows("DIAGNOSTIC_EVENT", "SELECT 1 FROM DIAGNOSTIC_EVENT WHERE timestamp < 0 LIMIT 1"))

    def lost_session_files(self) -> bool:
        """nsys keeps the program's output beside its events, and stores it even if it is empty."""
        query = "SELECT 1 FROM ANALYSIS_FILE WHERE filename LIKE '%stdout.log' AND contentId IS NULL"
        return bool(self.rows("ANALYSIS_FILE", query))

    def traced_forks(self) -> bool:
        query = "SELECT 1 FROM META_DATA_CAPTURE WHERE name = 'TRACE_AFTER_FORK_BEFORE_EXEC' AND value = 'true'"
        return bool(self.rows("META_DATA_CAPTURE", query))

    def traced_cuda(self) -> bool:
        query = "SELECT 1 FROM META_DATA_CAPTURE WHERE name = 'CAPTURE_EVENT_TYPE' AND value = 'Cuda'"
        return bool(self.rows("META_DATA_CAPTURE", query))

    def origin_ns(self) -> int:
        table = "TARGET_INFO_SESSION_START_TIME"
        return next((int(time or 0) for (time,) in self.rows(table, f"SELECT utcEpochNs FROM {table}")), 0)

    def session(self) -> tuple[int, int]:
        """When the collection began by the system's clock, and how long it took. Zeros if the export does not say."""
        query = "SELECT ifnull(startTime, 0), ifnull(duration, 0) FROM ANALYSIS_DETAILS"
        return next(iter(self.rows("ANALYSIS_DETAILS", query)), (0, 0))

    def programs(self) -> dict[int, str]:
        query = f"SELECT globalPid >> {THREAD_BITS}, name FROM PROCESSES WHERE name != '' ORDER BY rowid DESC"
        return {process: re.sub(".*/", "", decode(name)) for process, name in self.rows("PROCESSES", query)}


def is_other_database(file: Path) -> bool:
    """False for a damaged one, which may have been an export."""
    with contextlib.suppress(sqlite3.Error), _connect(file) as database:
        return not Export(file, database).is_from_nsys
    return False


@contextlib.contextmanager
def opened(file: Path, shown_as: Path) -> Iterator[Export]:
    try:
        with _connect(file) as database:
            export = Export(file, database)
            export.check(shown_as)
            yield export
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise Error(f"{shown_as} is cut off, damaged or of an unknown version: {error}") from error
