"""A comparison of two runs."""

import dataclasses
import json
from typing import TextIO

from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.writers import text

VERSION = 1


def _verdict(change: Change) -> str:
    if change.percent is not None:
        return f"{change.percent:+.1f}%"
    return "new" if change.old_ns is None else "vanished" if change.new_ns is None else "-"


def _cells(change: Change) -> list[str]:
    return [
        change.name,
        change.kind,
        change.clock,
        *map(text.duration, (change.old_ns, change.new_ns)),
        _verdict(change),
    ]


def write_table(changes: list[Change], regressions: list[Change], notes: list[str], out: TextIO) -> None:
    failed = set(regressions)
    lines = [[*_cells(change), "FAIL" if change in failed else ""] for change in changes]
    console = text.console_on(out)
    text.print_table(console, ["name", "kind", "clock", "old", "new", "change", ""], lines)
    text.print_notes(console, notes)


def write_json(changes: list[Change], regressions: list[Change], notes: list[str], out: TextIO) -> None:
    failed = set(regressions)
    rows = [
        {**dataclasses.asdict(change), "percent": change.percent, "regression": change in failed} for change in changes
    ]
    json.dump({"version": VERSION, "changes": rows, "notes": notes}, out, indent=1)
    out.write("\n")
