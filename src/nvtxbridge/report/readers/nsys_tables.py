"""The tables of Nsight Systems' SQLite export, as arrays. The tables that hold the environment are never read."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nvtxbridge._messages import Error, decode
from nvtxbridge.report.readers import categories
from nvtxbridge.report.readers.nesting import Intervals
from nvtxbridge.report.model.timeline import Integers, Samples

MARK, PUSH_POP, START_END, CATEGORY_NAME = 34, 59, 60, 33
NEWEST_SCHEMA = 3
THREAD_BITS = 24
# A range's code: its string's id (negative for plain text), its category among the bridge's, and these two bits.
IS_MARK, IS_SPAN, CODE_BITS = 1, 2, 12
_ROWS_AT_ONCE = 1 << 18
_GPU_TABLES = {
    "kernel": ("CUPTI_ACTIVITY_KIND_KERNEL", "shortName", "0"),
    "graph": ("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", "-1", "0"),
    "copy": ("CUPTI_ACTIVITY_KIND_MEMCPY", "copyKind", "bytes"),
    "fill": ("CUPTI_ACTIVITY_KIND_MEMSET", "-1", "bytes"),
}


class GpuWork(NamedTuple):
    start: Integers
    end: Integers
    process: Integers
    correlation: Integers
    device: Integers
    stream: Integers
    symbol: Integers
    bytes: Integers


class Export:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.text_factory = bytes  # labels need not be UTF-8
        self._tables = {decode(name) for (name,) in database.execute("SELECT name FROM sqlite_master")}
        self.is_from_nsys = bool(self._tables & {"StringIds", "NVTX_EVENTS"})
        self._texts: dict[int, bytes] = {}

    def rows(self, table: str, query: str, *values: object) -> list[Any]:
        """nsys leaves out a table that would be empty."""
        return self._database.execute(query, values).fetchall() if table in self._tables else []

    def check(self, shown_as: Path) -> None:
        if not self.is_from_nsys:
            raise Error(f"{shown_as} is an SQLite database, but not an export of Nsight Systems")
        query = "SELECT value FROM META_DATA_EXPORT WHERE name = 'EXPORT_SCHEMA_VERSION_MAJOR'"
        for (major,) in self.rows("META_DATA_EXPORT", query):
            if int(major) > NEWEST_SCHEMA:
                raise Error(f"{shown_as} has export schema {int(major)}; this nvtxbridge reads up to {NEWEST_SCHEMA}")

    def _batches(self, table: str, columns: list[str], where: str = "1") -> Iterator[list[Integers]]:
        """SQLite joins each column into text that NumPy parses: several times faster than a tuple per row."""
        joined = ", ".join(f"group_concat({column})" for column in columns)
        query = f"SELECT {joined} FROM {table} WHERE rowid >= ?1 AND rowid < ?1 + {_ROWS_AT_ONCE} AND {where}"
        extent = self.rows(table, f"SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})")
        firsts = [row for low, high in extent if high is not None for row in range(low, high + 1, _ROWS_AT_ONCE)]
        # SQLite works on the next batch, without the GIL, while NumPy parses this one.
        reader = ThreadPoolExecutor(1)
        try:
            for texts in reader.map(lambda first: self.rows(table, query, first)[0], firsts):
                if texts[0] is not None:
                    yield [np.fromstring(text, np.int64, sep=",") for text in texts]
        finally:
            reader.shutdown(cancel_futures=True)

    def _columns(self, table: str, columns: list[str]) -> list[Integers]:
        batches = [
            [np.empty(0, np.int64)] * len(columns),
            *self._batches(table, [f"coalesce({c}, -1)" for c in columns]),
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def string(self, number: int) -> bytes:
        if number < 0:
            return self._texts.get(-number, b"")
        found = self.rows("StringIds", "SELECT value FROM StringIds WHERE id = ?", number)
        return bytes(found[0][0]) if found else b""

    def notes(self, topic: str) -> dict[bytes, bytes]:
        """What the bridge left as registered strings."""
        query = "SELECT value FROM StringIds WHERE value LIKE ?"
        parts = [note.split(b"\x1f", 2) for (note,) in self.rows("StringIds", query, f"nvtxbridge.{topic}\x1f%")]
        return {part[1]: part[2] for part in parts if len(part) == 3}

    def read_names(self) -> tuple[dict[tuple[int, int], str], bool]:
        """The bridge's categories by process and number, and whether any range has plain text."""
        query = f"""SELECT DISTINCT eventType = {CATEGORY_NAME}, text,
                           CASE WHEN eventType = {CATEGORY_NAME} THEN globalTid >> {THREAD_BITS} END, category
                    FROM NVTX_EVENTS WHERE text IS NOT NULL AND eventType IN (?, ?, ?, ?)"""
        named = {}
        texts: dict[bytes, None] = {}
        for is_category, text, process, category in self.rows(
            "NVTX_EVENTS", query, CATEGORY_NAME, MARK, PUSH_POP, START_END
        ):
            if not is_category:
                texts[text] = None
            elif categories.RANK <= (category or 0) < categories.FIRST + categories.COUNT:
                named[process, category] = decode(text)
        self._texts = dict(enumerate(texts, 1))
        self._database.execute("CREATE TEMP TABLE plain (text TEXT PRIMARY KEY, id INTEGER) WITHOUT ROWID")
        self._database.executemany("INSERT INTO plain VALUES (CAST(?2 AS TEXT), ?1)", self._texts.items())
        return named, bool(texts)

    def ranges_by_thread(self, from_bridge: bool, has_plain_text: bool) -> dict[int, list[Intervals]]:
        """A range that was still open when the capture ended has an end before its start."""
        plain = "-(SELECT id FROM plain WHERE plain.text = NVTX_EVENTS.text), " if has_plain_text else ""
        category = f"(category - {categories.FIRST}) * 4" if from_bridge else "0"
        flags = f"CASE eventType WHEN {PUSH_POP} THEN 0 WHEN {MARK} THEN {IS_MARK} ELSE {IS_SPAN} END"
        code = f"coalesce(textId, {plain}-{len(self._texts) + 1}) * {1 << CODE_BITS} + {category} + {flags}"
        ours = f"category BETWEEN {categories.FIRST} AND {categories.FIRST + categories.COUNT - 1}"
        where = (
            f"{ours if from_bridge else 'coalesce(domainId, 0) = 0'} AND eventType IN ({PUSH_POP}, {MARK}, {START_END})"
        )
        # Thread ids have 15 digits, and their differences few.
        base = sum(
            int(first or 0) for (first,) in self.rows("NVTX_EVENTS", "SELECT globalTid FROM NVTX_EVENTS LIMIT 1")
        )
        columns = [
            "start",
            f'coalesce(max("end" - start, 0), -(eventType != {MARK}))',
            code,
            "coalesce(uint64Value, 0)",
            f"coalesce(globalTid, 0) - {base}",
        ]
        threads: dict[int, list[Intervals]] = {}
        for start, duration, codes, payload, thread in self._batches("NVTX_EVENTS", columns, where):
            batch = Intervals(start, start + duration, codes, payload if from_bridge else payload * 0)
            order = np.argsort(thread, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(thread[order])) + 1):
                threads.setdefault(base + int(thread[rows[0]]), []).append(batch.pick(rows))
        return threads

    def gpu_work(self) -> dict[str, GpuWork]:
        common = ["start", '"end"', f"globalPid >> {THREAD_BITS}", "correlationId", "deviceId", "streamId"]
        return {
            category: GpuWork(*self._columns(table, [*common, symbol, size]))
            for category, (table, symbol, size) in _GPU_TABLES.items()
            if table in self._tables
        }

    def api_calls(self) -> list[Integers]:
        """The start, thread and correlation id of each call into CUDA."""
        return self._columns("CUPTI_ACTIVITY_KIND_RUNTIME", ["start", "globalTid", "correlationId"])

    def symbols(self, category: str, numbers: Integers) -> dict[int, str]:
        if category == "kernel":
            return {number: decode(self.string(number)) for number in np.unique(numbers).tolist()}
        copies = self.rows("ENUM_CUDA_MEMCPY_OPER", "SELECT id, label FROM ENUM_CUDA_MEMCPY_OPER")
        return {number: f"copy {decode(label)}" for number, label in copies if category == "copy"}

    def samples(self) -> dict[int, list[Samples]]:
        """NVTX counters, by process."""
        query = f"""SELECT e.globalTid >> {THREAD_BITS}, t.nameId, group_concat(e.timestamp), group_concat(d.doubleVal)
                    FROM GENERIC_EVENT_DATA d JOIN GENERIC_EVENTS e USING (genericEventId)
                         JOIN GENERIC_EVENT_TYPES t USING (typeId)
                    WHERE d.fieldIdx = 0 AND abs(d.doubleVal) < 1e308 AND e.globalTid IS NOT NULL GROUP BY 1, 2"""
        found: dict[int, list[Samples]] = {}
        with contextlib.suppress(sqlite3.OperationalError):  # older exports lay these tables out differently
            for process, name, times, values in self.rows("GENERIC_EVENT_DATA", query):
                columns = np.fromstring(times, np.int64, sep=","), np.fromstring(values, np.float64, sep=",")
                found.setdefault(process, []).append(Samples(decode(self.string(name)), *columns))
        return found

    def origin_ns(self) -> int:
        table = "TARGET_INFO_SESSION_START_TIME"
        return next((int(time or 0) for (time,) in self.rows(table, f"SELECT utcEpochNs FROM {table}")), 0)

    def program(self, process: int) -> str:
        names = self.rows("PROCESSES", "SELECT name FROM PROCESSES WHERE globalPid = ?", process << THREAD_BITS)
        return next((re.sub(".*/", "", decode(name)) for (name,) in names if name), "")


def _connect(file: Path) -> "contextlib.closing[sqlite3.Connection]":
    # immutable: no lock and no journal, so that a read-only folder serves too.
    address = f"{file.resolve().as_uri()}?mode=ro&immutable=1"
    return contextlib.closing(sqlite3.connect(address, uri=True, check_same_thread=False))


def is_other_database(file: Path) -> bool:
    """False for a damaged one, which may have been an export."""
    with contextlib.suppress(sqlite3.Error), _connect(file) as database:
        return not Export(database).is_from_nsys
    return False


@contextlib.contextmanager
def opened(file: Path, shown_as: Path) -> Iterator[Export]:
    try:
        with _connect(file) as database:
            export = Export(database)
            export.check(shown_as)
            yield export
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise Error(f"{shown_as} is cut off, damaged or of an unknown version: {error}") from error
