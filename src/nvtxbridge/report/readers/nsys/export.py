"""Nsight Systems' SQLite export, as arrays. The environment that it holds is never read."""

import collections
import contextlib
import functools
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from nvtxbridge._messages import DAMAGED, Error, decode
from nvtxbridge.report.model.gpus import Gpu
from nvtxbridge.report.readers.bridge.facts import Facts
from nvtxbridge.report.trace.arrays import NO_ROWS, Integers
from nvtxbridge.report.trace.tables import Samples

NEWEST_SCHEMA = 3
THREAD_BITS = 24
"""A thread's global id, shifted right by these bits, is its process's. The bits themselves are its id."""
ID_MASK = (1 << THREAD_BITS) - 1
ROWS_AT_ONCE = 1 << 16
_READERS = min(os.cpu_count() or 1, 4)


def integers(text: bytes | None) -> Integers:
    return np.fromstring(text, np.int64, sep=",") if text else NO_ROWS


def _connect(file: Path) -> "contextlib.closing[sqlite3.Connection]":
    # immutable: no lock and no journal, so that a read-only folder serves too.
    database = sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
    database.text_factory = bytes  # labels need not be UTF-8
    return contextlib.closing(database)


def _differences(values: list[str], database: sqlite3.Connection, rows: str) -> tuple[list[int], list[bytes]] | None:
    found = database.execute(f"SELECT {', '.join(values)} FROM {rows} LIMIT 1").fetchone()
    if not found:
        return None
    firsts = list(map(int, found))
    differences = (f"group_concat({value} - {first})" for value, first in zip(values, firsts, strict=True))
    return firsts, database.execute(f"SELECT {', '.join(differences)} FROM {rows}").fetchone()


class Export:
    def __init__(self, file: Path, database: sqlite3.Connection) -> None:
        self._file, self._database = file, database
        self._tables = {decode(name) for (name,) in database.execute("SELECT name FROM sqlite_master")}
        self._columns: dict[str, set[str]] = {}
        self.is_from_nsys = bool(self._tables & {"StringIds", "NVTX_EVENTS"})

    def rows(self, table: str, query: str, *values: object) -> list[Any]:
        """nsys leaves out a table that would be empty."""
        return self._database.execute(query, values).fetchall() if table in self._tables else []

    def has(self, table: str, column: str) -> bool:
        """Columns come and go between the versions of nsys."""
        if table not in self._columns:
            self._columns[table] = {decode(name) for _, name, *_ in self.rows(table, f"PRAGMA table_info({table})")}
        return column in self._columns[table]

    def optional(self, table: str, *names: str) -> list[str]:
        """Each column's name, or NULL where there is no such column."""
        return [f'"{name}"' if self.has(table, name) else "NULL" for name in names]

    def select(self, table: str, *names: str) -> list[Any]:
        """For a small table. A column that is missing gives None."""
        return self.rows(table, f"SELECT {', '.join(self.optional(table, *names))} FROM {table}")

    def check(self, shown_as: Path) -> None:
        if not self.is_from_nsys:
            raise Error(f"{shown_as} is an SQLite database, but not an export of Nsight Systems")
        query = "SELECT value FROM META_DATA_EXPORT WHERE name = 'EXPORT_SCHEMA_VERSION_MAJOR'"
        for (major,) in self.rows("META_DATA_EXPORT", query):
            if int(major) > NEWEST_SCHEMA:
                raise Error(f"{shown_as} has export schema {int(major)}; this nvtxbridge reads up to {NEWEST_SCHEMA}")

    def rowids(self, table: str) -> range:
        """Some of them may have been deleted."""
        extent = self.rows(table, f"SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})")
        return next((range(low, high + 1) for low, high in extent if high is not None), range(0))

    def batches(self, table: str, read: Callable[[sqlite3.Connection, str], Any]) -> Iterator[Any]:
        """What `read` gives for each part of a table, in order. Its second argument is the part's FROM clause.

        SQLite works without the GIL, so threads read the next parts while NumPy is busy with this one."""

        def read_part(first: int) -> Any:
            with _connect(self._file) as database:
                return read(database, f"{table} WHERE rowid BETWEEN {first} AND {first + ROWS_AT_ONCE - 1}")

        firsts = self.rowids(table)[::ROWS_AT_ONCE]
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

    def distinct(self, table: str, *names: str) -> list[Any]:
        """The rows that these columns have, each once. A column that is missing gives None."""
        query = f"SELECT DISTINCT {', '.join(self.optional(table, *names))} FROM"
        parts = self.batches(table, lambda database, rows: database.execute(f"{query} {rows}").fetchall())
        return list(dict.fromkeys(row for part in parts for row in part))

    def computed(self, table: str, *expressions: str) -> Iterator[list[Any]]:
        """For each part of a table, an array of integers for each expression, with -1 for NULL.

        SQLite joins each column into text that NumPy parses: several times faster than a tuple per row. The cost is in
        the digits, so it spells only how far each value is from that of the part's first row."""
        values = [f"ifnull({expression}, -1)" for expression in expressions]
        for firsts, texts in filter(None, self.batches(table, functools.partial(_differences, values))):
            yield [integers(text) + first for first, text in zip(firsts, texts, strict=True)]

    def parts(self, table: str, *names: str) -> Iterator[list[Any]]:
        """The same for columns, of which any may be missing. An end is spelled by its distance from its start."""
        present = [name for name in names if self.has(table, name)]
        spelled = ['ifnull("end", -1) - start' if name == "end" else f'"{name}"' for name in present]
        for found in self.computed(table, *spelled or ["0"]):
            arrays = dict(zip(present, found, strict=False))
            if "end" in arrays:
                arrays["end"] += arrays["start"]
            yield [arrays[name] if name in arrays else np.full(len(found[0]), -1) for name in names]

    def columns(self, table: str, *names: str) -> list[Any]:
        """For a table that is not among the longest."""
        return list(map(np.concatenate, zip([NO_ROWS] * len(names), *self.parts(table, *names), strict=True)))

    def string(self, number: int) -> bytes:
        found = self.rows("StringIds", "SELECT value FROM StringIds WHERE id = ?", number)
        return bytes(found[0][0]) if found else b""

    def facts(self) -> Facts:
        query = "SELECT value FROM StringIds WHERE value GLOB 'nvtxbridge.*'"
        return Facts(string for (string,) in self.rows("StringIds", query))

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

    def gpu_ids(self) -> dict[int, dict[int, int]]:
        """nsys's own number of each GPU, by pid and by the number under which that process knows it."""
        by_pid: dict[int, dict[int, int]] = {}
        for pid, device, own_id in self.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId"):
            by_pid.setdefault(pid, {})[device] = own_id
        return by_pid

    def gpus(self) -> dict[int, dict[int, Gpu]]:
        """By pid, and by the number under which that process knows each. They get the numbers that nvidia-smi shows."""
        found = self.select("TARGET_INFO_GPU", "busLocation", "id", "uuid")
        physical = {
            own_id: Gpu(decode(uuid) if uuid else f"{self._file}:GPU {own_id}", number)
            for number, (_, own_id, uuid) in enumerate(sorted(found, key=lambda gpu: (gpu[0] or b"", gpu[1])))
        }
        return {
            pid: {device: physical.get(own) or Gpu(f"{self._file}:GPU {own}", own) for device, own in ids.items()}
            for pid, ids in self.gpu_ids().items()
        }

    def thread_names(self) -> dict[int, str]:
        query = "SELECT globalTid, value FROM ThreadNames JOIN StringIds ON id = nameId WHERE globalTid IS NOT NULL"
        return {thread: decode(name) for thread, name in self.rows("ThreadNames", query)}

    def host(self) -> str:
        query = "SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'"
        return next((decode(name or b"") for (name,) in self.rows("TARGET_INFO_SYSTEM_ENV", query)), "")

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
    except (sqlite3.Error, *DAMAGED) as error:
        raise Error(f"{shown_as} is cut off, damaged or of an unknown version: {error}") from error
