"""A comparison of two runs."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

from nvtxbridge.report.analysis.comparison import WALL, Change
from nvtxbridge.report.analysis.housekeeping import is_own_fence
from nvtxbridge.report.model import units
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers.text import Screen

VERSION = 1


class Outcome(NamedTuple):
    changes: list[Change]
    regressions: set[Change]
    within_noise: set[Change]
    """Those that only the noise keeps from failing."""
    notes: list[str]
    losses: list[str]
    """They are among the notes too."""


def _signed(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:+.1f}%"


def _difference(change: Change) -> str:
    return "new" if change.old_ns is None else "vanished" if change.new_ns is None else _signed(change.percent)


def _count(count: float) -> str:
    return f"{count:.1f}".removesuffix(".0")


def _both(change: Change, old: float | None, new: float | None, spell: Callable[[float], str]) -> str:
    """One figure where the two read the same."""
    figures = dict.fromkeys(spell(value) for value in (old, new) if value is not None)
    return "->".join(figures) if figures and change.kind != WALL.kind else "-"


def _spread(ns: float | None, spread_ns: float | None) -> str:
    return units.percent(spread_ns / ns if ns and spread_ns is not None else None)


def write_table(outcome: Outcome, out: TextIO, all_fences: bool) -> None:
    """Kokkos' own fences mostly repeat the times of the kernels that they wait for."""
    verdicts = dict.fromkeys(outcome.within_noise, "noise") | dict.fromkeys(outcome.regressions, "FAIL")
    listed = [c for c in outcome.changes if all_fences or c in verdicts or not is_own_fence(Key(c.name, c.kind))]
    repeated = any(change.noise_ns is not None for change in outcome.changes)
    ranks = any(change.slowest_share is not None for change in outcome.changes)
    every_column: list[tuple[str, bool, Callable[[Change], str]]] = [
        ("name", True, lambda change: change.name),
        ("kind", True, lambda change: change.kind),
        ("clock", True, lambda change: "launch" if change.launch_only else change.clock),
        ("count", True, lambda change: _both(change, change.old_count, change.new_count, _count)),
        ("per call", True, lambda change: _both(change, change.old_call_ns, change.new_call_ns, duration)),
        ("old", True, lambda change: duration(change.old_ns)),
        ("spread", repeated, lambda change: _spread(change.old_ns, change.old_spread_ns)),
        ("new", True, lambda change: duration(change.new_ns)),
        ("spread", repeated, lambda change: _spread(change.new_ns, change.new_spread_ns)),
        ("change", True, _difference),
        ("slowest rank", ranks, lambda change: _signed(change.slowest_percent)),
        ("", True, lambda change: verdicts.get(change, "")),
    ]
    columns = [(heading, cell) for heading, shown, cell in every_column if shown]
    screen = Screen(out)
    screen.table([heading for heading, _ in columns], [list(map(cell, listed)) for _, cell in columns])
    hint = ["Kokkos' own fences are left out unless they fail; --kind fence lists them."]
    screen.paragraph([*hint * (len(listed) < len(outcome.changes)), *outcome.notes], "dim")


def _fields(change: Change, outcome: Outcome) -> dict[str, Any]:
    derived = {name: getattr(change, name) for name in ("percent", "slowest_percent", "old_call_ns", "new_call_ns")}
    return {**dataclasses.asdict(change), **derived, "regression": change in outcome.regressions}


def write_json(outcome: Outcome, out: TextIO) -> None:
    rows = [_fields(change, outcome) for change in outcome.changes]
    wall = rows.pop(0) if rows and rows[0]["kind"] == WALL.kind else None
    document = {"version": VERSION, "changes": rows, "wall": wall, "notes": outcome.notes, "losses": outcome.losses}
    json.dump(document, out, indent=1)
    out.write("\n")
