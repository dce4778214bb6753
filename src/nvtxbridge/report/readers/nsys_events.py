"""The NVTX events of an export, read in one pass: ranges by thread, and the names of domains and categories."""

import functools
import sqlite3
from typing import Any, NamedTuple

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers.arrays import distinct_pairs, groups, pick
from nvtxbridge.report.readers.nesting import Intervals
from nvtxbridge.report.readers.nsys_tables import THREAD_BITS, Export, integers

CATEGORY_NAME, MARK, PUSH_POP, START_END, DOMAIN_NAME = 33, 34, 59, 60, 75
_TABLE = "NVTX_EVENTS"
_BETWEEN_TEXTS = b"\xff\x1e\xff"


class Style(NamedTuple):
    """What the events with one code have in common."""

    text: bytes
    category: int
    domain: int
    type: int
    changes_thread: bool


def _read_batch(optional: list[str], database: sqlite3.Connection, rows: str) -> Any:
    """Turning numbers into text is most of the cost. So what most rows share is spelled only where it differs."""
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
        self.styles: list[Style] = []
        self.threads: dict[int, list[Intervals]] = {}
        """A range that never ended has an end before its start."""
        self.categories: dict[int, dict[int, bytes]] = {}
        self.domains: dict[int, dict[int, str]] = {}
        """Names, by process and number."""
        self._string = functools.cache(export.string)
        self._clock_origin, self._length = export.session()
        self._codes: dict[Style, int] = {}
        optional = export.optional(_TABLE, "uint64Value", "endGlobalTid")
        for batch in filter(None, export.batches(_TABLE, functools.partial(_read_batch, optional))):
            self._add(*batch)

    def _add(self, usual_thread: int, usual_domain: int, rowids: Integers, *texts: bytes) -> None:
        start, duration, message = map(integers, texts[:3])
        thread, payload = np.zeros(len(start), np.int64), np.zeros(len(start), np.int64)
        form = np.full(len(start), (usual_domain << 16) + PUSH_POP * 2)
        unusual, *details = integers(texts[4]).reshape(-1, 4).T
        unusual = np.searchsorted(rowids, unusual)
        thread[unusual], payload[unusual], form[unusual] = details
        sort = (form & 0xFFFF) >> 1
        duration[sort == MARK] = 0
        ranges = Intervals(start, start + duration, self._encode(message, form, texts[3]), payload)
        self._fix_open_ranges(ranges, sort)
        is_range = np.isin(sort, (MARK, PUSH_POP, START_END))
        if not is_range.all():
            self._note_names(thread[~is_range] + usual_thread, ranges.code[~is_range])
            ranges, thread = pick(ranges, is_range), thread[is_range]
        for offset, rows in groups(thread):
            part = ranges if len(rows) == len(thread) else pick(ranges, rows)
            self.threads.setdefault(usual_thread + offset, []).append(part)

    def _encode(self, message: Integers, form: Integers, plain: bytes | None) -> Integers:
        """A message holds a string's id and a category. Plain texts get negative ids here."""
        numbers: dict[bytes, int] = {}
        if plain:
            ids = [numbers.setdefault(text, len(numbers)) for text in plain.split(_BETWEEN_TEXTS)]
            message[message < 0] -= np.array(ids) << 32
        texts = [text[1:] for text in numbers]
        pairs, index = distinct_pairs(message, form)
        codes = []
        for packed, details in pairs:
            text = self._string(packed >> 32) if packed >= 0 else texts[~(packed >> 32)]
            style = Style(text, packed & 0xFFFFFFFF, details >> 16, (details & 0xFFFF) >> 1, bool(details & 1))
            if style not in self._codes:
                self._codes[style] = len(self.styles)
                self.styles.append(style)
            codes.append(self._codes[style])
        return np.array(codes, np.int32)[index]  # type: ignore[return-value]

    def _fix_open_ranges(self, ranges: Intervals, sort: Integers) -> None:
        """nsys closes them itself, but with times from the system's clock rather than from the session's start."""
        if self._clock_origin > 0:
            rows = np.flatnonzero(ranges.end > max(self._length, self._clock_origin))
            ranges.start[rows[sort[rows] == PUSH_POP]] -= self._clock_origin
            ranges.end[rows] = ranges.start[rows] - 1

    def _note_names(self, threads: Integers, codes: Integers) -> None:
        for process, code in distinct_pairs(threads >> THREAD_BITS, codes)[0]:
            style = self.styles[code]
            if style.type == CATEGORY_NAME:
                self.categories.setdefault(process, {})[style.category] = style.text
            elif style.type == DOMAIN_NAME:
                self.domains.setdefault(process, {})[style.domain] = decode(style.text)
