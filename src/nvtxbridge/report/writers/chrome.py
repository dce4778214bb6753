"""Chrome's trace format: its times and titles, and another tool's trace moved onto the timeline."""

import gzip
import json
import math
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from nvtxbridge._messages import Error

UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


def microseconds(ns: int) -> str:
    return f"{'-' if ns < 0 else ''}{abs(ns) // 1000}.{abs(ns) % 1000:03}"


def title(what: str, pid: int, tid: int, name: str) -> str:
    return json.dumps({"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}})


def _read(file: Path) -> list[dict[str, Any]]:
    """Numbers are exact: a float rounds a time since 1970 to a quarter of a microsecond."""
    data = file.read_bytes()
    content = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig", "replace").strip()
    if content.startswith("[") and not content.endswith("]"):  # the format lets a writer leave it open
        content = content.rstrip(",") + "]"
    document = json.loads(content, parse_float=Decimal, parse_constant=lambda _: None)
    events = document.get("traceEvents") if isinstance(document, dict) else document
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        raise ValueError("it has no list of events")
    return events


def _ns(value: Any, unit: str) -> int:
    if abs(number := Decimal(value)) > 10**30:
        raise ValueError(f"{value} is no time")
    return round(number * UNITS[unit])


def _finite(number: Decimal) -> float | None:
    """JSON has no infinity."""
    return float(number) if math.isfinite(number) else None


class Foreign:
    """Another tool's trace."""

    def __init__(self, file: Path, unit: str) -> None:
        if unit not in UNITS:
            raise Error(f"a trace's unit is one of {', '.join(UNITS)}, and not {unit}")
        self._title = file.name
        try:
            self._events = _read(file)
            self._times = [
                {
                    field: _ns(event[field], unit)
                    for field in ("ts", "dur")
                    if event.get(field) is not None and event.get("ph") != "M"
                }
                for event in self._events
            ]
            timed = [times for times in self._times if "ts" in times]
            if not timed:
                raise ValueError("none of its events has a time")
        except OSError as error:
            raise Error(f"cannot read {file}: {error.strerror or error}") from error
        except (ValueError, TypeError, EOFError, RecursionError, ArithmeticError, zlib.error) as error:
            raise Error(f"{file} is not a trace in Chrome's format: {error}") from error
        self._first = min(times["ts"] for times in timed)
        self.length_ns = max(times["ts"] + times.get("dur", 0) for times in timed) - self._first

    def moved_to(self, start_ns: int, ids: Iterator[int]) -> Iterator[str]:
        numbers: dict[str, int] = {}
        for event, times in zip(self._events, self._times, strict=True):
            moved, process, thread = dict(event), str(event.get("pid", 0)), str(event.get("tid", 0))
            tracks = (
                ("pid", "process", process, f"{self._title}: {process}"),
                ("tid", "thread", f"{process}/{thread}", thread),
            )
            for field, what, track, name in tracks:
                is_new = track not in numbers
                moved[field] = numbers[track] = next(ids) if is_new else numbers[track]
                if is_new:  # the trace's own titles come later, and win
                    yield title(what, moved["pid"], numbers[track], name)
            for field, ns in times.items():
                moved[field] = (ns + (start_ns - self._first) * (field == "ts")) / 1000
            yield json.dumps(moved, default=_finite)
