"""The gate's policy. The command and the Python API both get their answers here."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.report.analysis import comparability, explanation, like_steps
from nvtxbridge.report.analysis.comparability import Run
from nvtxbridge.report.analysis.comparison import Change, compare
from nvtxbridge.report.analysis.explanation import PartChange
from nvtxbridge.report.analysis.timings import keeps_compiling
from nvtxbridge.report.model.keys import WALL
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Steps

_FEW_NAMES = 25


class Verdict(NamedTuple):
    changes: list[Change]
    """That of the wall time comes first, if there is one."""
    regressions: list[Change]
    obstacles: list[str]
    """Why the gate gives no verdict. If there is any, there are no regressions."""
    within_noise: list[Change]
    """The changes that only the noise keeps from failing."""
    notes: list[str]
    losses: list[str]
    """They are among the notes and the obstacles too."""
    steps: tuple[Steps, Steps] | None = None
    """Of the old and the new run, if the changes are those of one steady step."""
    parts: Sequence[PartChange] = ()
    explaining: Sequence[Change] | None = None
    """The few names that explain the change. None where all are to be listed."""


def _summary(changes: list[Change], regressions: list[Change], over_percent: float, whole: str) -> str:
    names = [change for change in changes if change.kind != WALL.kind and not change.launch_only]
    failed = sum(change.kind != WALL.kind for change in regressions)
    wall = f"The {whole} and " if failed < len(regressions) else ""
    noise = " and the noise" if any(change.noise_ns is not None for change in changes) else ""
    return f"{wall}{failed} of {len(names)} names grew by more than {over_percent:g}%{noise}."


def judge(
    old: Report,
    new: Report,
    over_percent: float | None = None,
    small_percent: float = 1.0,
    kinds: Collection[str] | None = None,
    titles: tuple[str, str] = ("the old run", "the new run"),
) -> Verdict:
    """What `nvtxbridge diff` says with --fail-over, --small and --kind. Its notes call the runs by the `titles`."""
    whole = Run(titles[0], old), Run(titles[1], new)
    if bool(old.shown.loop) == bool(new.shown.loop):
        old, new = old.shown, new.shown
    runs = Run(titles[0], old), Run(titles[1], new)
    loops = (old.loop, new.loop) if old.loop and new.loop else None
    steps = loops if like_steps.has_like_steps(old, new) else None
    unit = "step" if steps else "loop" if loops else "wall time"
    changes = everything = compare(old, new, whole_loops=not steps)
    if kinds and not (changes := [change for change in everything if change.kind in kinds]):
        raise Error("neither run has a range of those kinds")
    losses, settings = list(comparability.losses(*whole)), list(comparability.different_settings(*runs))
    obstacles = [*settings, *losses, *comparability.unmeasured_work(*runs, changes)]
    doubts: list[str] = []
    if steps:
        doubts += like_steps.uneven_extras(*whole, everything)
    elif loops:
        doubts += like_steps.other_work(*loops)
    else:
        obstacles += comparability.fewer_steps(*runs, everything)
    obstacles += doubts
    # Compilation depends on caches, so it counts only where it goes on or is asked for.
    compilation_counts = kinds or keeps_compiling(new)
    changes = [
        replace(change, judged=False) if obstacles or (change.kind == "compile" and not compilation_counts) else change
        for change in changes
    ]
    notes = [*losses, *(f"The settings differ: {difference}" for difference in settings)]
    notes += [
        *old.notes,
        *new.notes,
        *like_steps.on_steps(*whole, unit),
        *(doubt[0].upper() + doubt[1:] for doubt in doubts),
        *comparability.remarks(*runs, changes),
    ]
    regressions, within_noise = [], []
    if over_percent is not None and not obstacles:
        for change in changes:
            if change.is_regression(over_percent, small_percent):
                regressions.append(change)
            elif change.judged and change.grew(over_percent, small_percent, beyond_noise=False):
                within_noise.append(change)
        notes.append(_summary(changes, regressions, over_percent, unit))
    verdict = Verdict(changes, regressions, obstacles, within_noise, list(dict.fromkeys(notes)), losses)
    if steps:
        verdict = verdict._replace(steps=steps, parts=explanation.of_parts(*steps))
    if not (kinds or new.shows_whole_run) and (steps or len(changes) > _FEW_NAMES):
        verdict = verdict._replace(explaining=explanation.of_names(old, new, changes, [*regressions, *within_noise]))
    return verdict


def diff(old: Report, new: Report, wall: bool = False) -> list[Change]:
    """The change of each name, the greatest first. With `wall`, that of the wall time leads, if both runs have one."""
    return [change for change in judge(old, new).changes if wall or change.kind != WALL.kind]
