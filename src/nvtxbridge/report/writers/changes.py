"""A comparison of two runs."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

from nvtxbridge.report.model import units
from nvtxbridge.report.model.keys import WALL, Key
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers import steps
from nvtxbridge.report.writers.text import Screen

if TYPE_CHECKING:
    from nvtxbridge.report.analysis.comparison import Change
    from nvtxbridge.report.analysis.gate import Verdict

VERSION = 1
_LEAST_CHANGE = 0.01


def _signed(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:+.1f}%"


def _difference(change: Change) -> str:
    return "new" if change.old_ns is None else "vanished" if change.new_ns is None else _signed(change.percent)


def _count(count: float) -> str:
    return f"{count:.2g}" if count < 1 else f"{count:.1f}".removesuffix(".0")


def _both(change: Change, old: float | None, new: float | None, spell: Callable[[float], str]) -> str:
    """One figure where the two read the same."""
    figures = dict.fromkeys(spell(value) for value in (old, new) if value is not None)
    return "->".join(figures) if figures and change.kind != WALL.kind else "-"


def _spread(ns: float | None, spread_ns: float | None) -> str:
    return units.percent(spread_ns / ns if ns and spread_ns is not None else None)


def _write_parts(screen: Screen, verdict: Verdict) -> None:
    assert verdict.steps
    old, new = verdict.steps
    step = next((change for change in verdict.changes if change.kind == WALL.kind), None)
    old_ns, new_ns = (step.old_ns, step.new_ns) if step and step.old_ns and step.new_ns else (old.mean_ns, new.mean_ns)
    screen.sentences(
        [f"A step takes {duration(new_ns)} instead of {duration(old_ns)} ({_signed(100 * (new_ns / old_ns - 1))})."]
    )
    parts = [part for part in verdict.parts if abs(part.new_ns - part.old_ns) >= _LEAST_CHANGE * old.mean_ns]
    if parts and old.on_gpu == new.on_gpu:
        titles = [f"  {steps.title_of(part.part, new.on_gpu)}" for part in parts]
        times = ([duration(ns) for ns in column] for column in list(zip(*parts, strict=True))[1:3])
        growth = ["+-"[part.new_ns < part.old_ns] + duration(abs(part.new_ns - part.old_ns)) for part in parts]
        places = [steps.where(part.place, {}) if part.place else "" for part in parts]
        screen.table(["", "old", "new", "change", ""], [titles, *times, growth, places], (0, 4), has_kinds=False)
    screen.blank_line()


def write_table(verdict: Verdict, out: TextIO, all_fences: bool) -> None:
    """Kokkos' own fences mostly repeat the times of the kernels that they wait for."""
    marks = dict.fromkeys(verdict.within_noise, "noise") | dict.fromkeys(verdict.regressions, "FAIL")
    listed = [c for c in verdict.changes if all_fences or c in marks or not Key(c.name, c.kind).is_kokkos_fence]
    hint = "Kokkos' own fences are left out unless they fail; --kind fence lists them."
    screen = Screen(out)
    if verdict.steps:
        _write_parts(screen, verdict)
    if verdict.explaining is not None:
        listed = [*(change for change in verdict.changes if change.kind == WALL.kind), *verdict.explaining]
        hint = "Only the names that explain the change are listed; --kind or --format json gives the others."
    repeated = any(change.noise_ns is not None for change in verdict.changes)
    ranks = any(change.slowest_share is not None for change in verdict.changes)
    every_column: list[tuple[str, bool, Callable[[Change], str]]] = [
        ("name", True, lambda change: "(step)" if verdict.steps and change.kind == WALL.kind else change.name),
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
        ("", True, lambda change: marks.get(change, "")),
    ]
    columns = [(heading, cell) for heading, shown, cell in every_column if shown]
    screen.table([heading for heading, _ in columns], [list(map(cell, listed)) for _, cell in columns])
    screen.paragraph(([hint] if len(listed) < len(verdict.changes) else []) + verdict.notes, "dim")


def _fields(change: Change, regressions: set[Change]) -> dict[str, Any]:
    derived = {name: getattr(change, name) for name in ("percent", "slowest_percent", "old_call_ns", "new_call_ns")}
    return {**dataclasses.asdict(change), **derived, "regression": change in regressions}


def write_json(verdict: Verdict, out: TextIO) -> None:
    regressions = set(verdict.regressions)
    rows = [_fields(change, regressions) for change in verdict.changes]
    wall = rows.pop(0) if rows and rows[0]["kind"] == WALL.kind else None
    document = {"version": VERSION, "changes": rows, "wall": wall, "notes": verdict.notes, "losses": verdict.losses}
    of_steps = verdict.steps and {
        "old": steps.as_data(verdict.steps[0]),
        "new": steps.as_data(verdict.steps[1]),
        "parts": [{"part": part, "old_ns": old_ns, "new_ns": new_ns} for part, old_ns, new_ns, _ in verdict.parts],
    }
    json.dump(document | {"obstacles": verdict.obstacles, "steps": of_steps}, out, indent=1)
    out.write("\n")
