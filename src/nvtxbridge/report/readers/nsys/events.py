"""The NVTX events of an export, read in one pass: ranges by process, and the names of domains and categories."""

import collections
import functools
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model import progress
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export, integers
from nvtxbridge.report.trace.arrays import Growing, Integers, distinct_pairs, occurring
from nvtxbridge.report.trace.tables import Ranges

CATEGORY_NAME, MARK, PUSH_POP, START_END, DOMAIN_NAME = 33, 34, 59, 60, 75
TABLE = "NVTX_EVENTS"
_BETWEEN_TEXTS = b"\xff\x1e\xff"


class Sort(NamedTuple):
    """What the events with one code have in common."""

    text: bytes
    category: int
    domain: int
    type: int
    changes_thread: bool


def _read_batch(optional: list[str], database: sqlite3.Connection, rows: str) -> Any:
    """Turning numbers into text is most of the cost. So what most rows share is spelled only where it differs, and two
    numbers stand for five: a message holds a string's id and a category, and a form holds the domain, the event's
    type and whether it ended on another thread."""
    payload, last_thread = optional
    sample = f"SELECT globalTid, domainId FROM {rows} LIMIT 1 OFFSET 1000"
    thread, domain = database.execute(sample).fetchone() or (0, 0)
    unusual = f"""eventType != {PUSH_POP} OR globalTid IS NOT :thread OR domainId IS NOT :domain
                  OR {payload} IS NOT NULL"""
    details = f"""printf('%d,%d,%d,%d', rowid, globalTid - :thread, {payload},
                         (ifnull(domainId, 0) << 16) + eventType * 2 + ifnull({last_thread} != globalTid, 0))"""
    query = f"""SELECT min(rowid), max(rowid), group_concat(start), group_concat(ifnull("end" - start, -1)),
                       group_concat(ifnull(textId, -1) << 32 | ifnull(category, 0)),
                       group_concat(CASE WHEN textId IS NULL THEN ' ' || ifnull(text, '') END, :between),
                       group_concat(CASE WHEN {unusual} THEN {details} END)
                FROM {rows}"""
    values = {"thread": thread or 0, "domain": domain or 0, "between": _BETWEEN_TEXTS}
    low, high, *texts = database.execute(query, values).fetchone()
    if low is None:
        return None
    starts, *others = texts
    rowids: Any = np.arange(low, high + 1)
    if len(rowids) != starts.count(b",") + 1:  # rows were deleted
        rowids = integers(database.execute(f"SELECT group_concat(rowid) FROM {rows}").fetchone()[0])
    return thread or 0, domain or 0, rowids, starts, *others


class Events:
    def __init__(self, export: Export) -> None:
        self.sorts: list[Sort] = []
        self.categories: dict[int, dict[int, bytes]] = {}
        self.domains: dict[int, dict[int, str]] = {}
        """Names, by process and number."""
        self._string = functools.cache(export.string)
        self._clock_origin, self._length = export.session()
        self._codes: dict[Sort, int] = {}
        optional = export.optional(TABLE, "uint64Value", "endGlobalTid")
        growing = collections.defaultdict[int, Growing[Ranges]](lambda: Growing(Ranges()))
        for batch in filter(None, export.batches(TABLE, functools.partial(_read_batch, optional))):
            for process, ranges in self._decode(*batch):
                growing[process].append(ranges)
        self.ranges = {process: table.finish() for process, table in growing.items()}
        """By process. Their styles are the codes of `sorts`."""

    def _decode(
        self, usual_thread: int, usual_domain: int, rowids: Integers, *texts: bytes
    ) -> Iterator[tuple[int, Ranges]]:
        progress.decoded(len(rowids))
        start, duration, message = map(integers, texts[:3])
        thread, payload = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
        form = np.full(len(start), (usual_domain << 16) + PUSH_POP * 2)
        unusual, *details = integers(texts[4]).reshape(-1, 4).T
        unusual = np.searchsorted(rowids, unusual)
        thread[unusual], payload[unusual], form[unusual] = details
        event_type = (form & 0xFFFF) >> 1
        duration[event_type == MARK] = 0
        values = payload if payload.any() else payload.astype(np.int8)  # most threads have none
        ranges = Ranges(start, start + duration, style=self._encode(message, form, texts[3]), value=values)
        self._fix_open_ranges(ranges, event_type)
        is_range = np.isin(event_type, (MARK, PUSH_POP, START_END))
        if not is_range.all():
            self._note_names(thread[~is_range] + usual_thread, ranges.style[~is_range])
            ranges, thread = ranges[is_range], thread[is_range]
        thread += usual_thread
        ranges.thread = (thread & ID_MASK).astype(np.int32)
        for process in occurring(processes := thread >> THREAD_BITS):
            yield process, ranges.where(processes == process)

    def _encode(self, message: Integers, form: Integers, plain: bytes | None) -> Integers:
        """Plain texts get negative ids here."""
        numbers: dict[bytes, int] = {}
        if plain:
            ids = [numbers.setdefault(text, len(numbers)) for text in plain.split(_BETWEEN_TEXTS)]
            message[message < 0] -= np.array(ids) << 32
        texts = [text[1:] for text in numbers]
        messages, forms, index = distinct_pairs(message, form)
        codes = []
        for packed, details in zip(messages.tolist(), forms.tolist(), strict=True):
            text = self._string(packed >> 32) if packed >= 0 else texts[~(packed >> 32)]
            sort = Sort(text, packed & 0xFFFFFFFF, details >> 16, (details & 0xFFFF) >> 1, bool(details & 1))
            if sort not in self._codes:
                self._codes[sort] = len(self.sorts)
                self.sorts.append(sort)
            codes.append(self._codes[sort])
        return np.array(codes, np.int32)[index]

    def _fix_open_ranges(self, ranges: Ranges, event_type: Integers) -> None:
        """nsys closes them itself, but with times from the system's clock rather than from the session's start."""
        if self._clock_origin > 0:
            rows = np.flatnonzero(ranges.end > max(self._length, self._clock_origin))
            ranges.start[rows[event_type[rows] == PUSH_POP]] -= self._clock_origin
            ranges.end[rows] = ranges.start[rows] - 1

    def _note_names(self, threads: Integers, codes: Integers) -> None:
        processes, codes, _ = distinct_pairs(threads >> THREAD_BITS, codes)
        for process, code in zip(processes.tolist(), codes.tolist(), strict=True):
            sort = self.sorts[code]
            if sort.type == CATEGORY_NAME:
                self.categories.setdefault(process, {})[sort.category] = sort.text
            elif sort.type == DOMAIN_NAME:
                self.domains.setdefault(process, {})[sort.domain] = decode(sort.text)
