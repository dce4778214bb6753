"""What keeps two runs from being compared, and what a reader of their comparison should know."""

from collections.abc import Iterator
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.model.keys import SYMBOL, WALL
from nvtxbridge.report.model.launches import ASYNCHRONOUS
from nvtxbridge.report.model.measures import Totals, merged
from nvtxbridge.report.model.modules import is_named_as_one
from nvtxbridge.report.model.notes import spell_ranks
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Steps, total
from nvtxbridge.report.model.summary import without_helpers

_STEP_KINDS = ("region", *KERNEL_KINDS, SYMBOL)
_FEWER = 0.9
_NEAR, _FAR = 1.02, 1.5  # factors between two figures
_LEAST_SHARE = 0.01
_LEAST_STEPS = 5


class Run(NamedTuple):
    path: str
    report: Report


def _were_ranks_chosen(old: Report, new: Report) -> bool:
    """Nsight usually profiles a few of a job's ranks, whereas every rank leaves a recording."""
    is_recorded = any(source.format == "recording" for source in (*old.sources, *new.sources))
    return not is_recorded and (old.ranks, old.missing_ranks) == (new.ranks, new.missing_ranks)


def _missing_ranks(report: Report, chosen: bool) -> list[int]:
    in_repeats = {rank for repeat in report.repeats for rank in set(report.ranks) - set(repeat.ranks)}
    return sorted(in_repeats.union(() if chosen else report.missing_ranks))


def losses(old: Run, new: Run) -> Iterator[str]:
    yield from dict.fromkeys([*old.report.losses, *new.report.losses])
    chosen = _were_ranks_chosen(old.report, new.report)
    for path, report in dict((old, new)).items():
        if missing := _missing_ranks(report, chosen):
            yield f"{path} has no data from rank {spell_ranks(missing)}."


def different_settings(old: Run, new: Run) -> Iterator[str]:
    for setting, trait in (("every", "sampled"), ("sync", "synced")):
        used = [{getattr(source, trait) for source in run.report.sources} for run in (old, new)]
        if used[0] != used[1]:
            having = [run.path for run, values in zip((old, new), used, strict=True) if True in values]
            if len(having) == 1:
                yield f"only {having[0]} was made with `{setting}`."
            else:
                yield f"some processes of {(old if False in used[0] else new).path} were made without `{setting}`."
    rates = [sorted({source.every or 1 for source in run.report.sources} - {1}) for run in (old, new)]
    if all(rates) and rates[0] != rates[1]:
        before, after = (" and ".join(map(str, rate)) for rate in rates)
        yield f"`every` was {before} in {old.path} and {after} in {new.path}."


def unmeasured_work(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """Where only launches are timed, the kernels' work is in the wall time, provided that the program waited."""
    if not any(change.launch_only for change in changes):
        return
    if not any(change.kind == WALL.kind for change in changes):
        yield "the kernels' times are only those of their launches. Record with --sync, or compare the wall time too."
    for path, report in dict((old, new)).items():
        is_asynchronous = any(row.launch_only and row.framework in ASYNCHRONOUS for row in report.rows)
        if is_asynchronous and not report.has_gpu_times and not any(row.kind == "fence" for row in report.rows):
            yield f"{path} has launches and no fence, so its times leave out the kernels' work."


def _loops(changes: list[Change]) -> list[Change]:
    """The notable names that recur, with the costliest first: the region of a time step or, without one, a kernel."""
    found = [
        change
        for change in changes
        if change.kind in _STEP_KINDS and change.share >= _LEAST_SHARE and change.old_count
        if max(change.old_count, change.new_count or 0) > 1
    ]
    found = [change for change in found if change.clock == "gpu"] or found
    most = max((change.old_ns or 1 for change in found), default=1)
    return sorted(found, key=lambda change: (-round((change.old_ns or 0) / most, 2), change.kind != "region"))


def _ran_less_often(change: Change) -> bool:
    return (change.new_count or 0) <= _FEWER * (change.old_count or 0)


def _rows(report: Report, change: Change) -> Totals:
    names = (change.name, change.old_name)
    return Totals(**merged([row for row in report.all_rows if row.name in names and row.kind == change.kind]))


def _began_ns(totals: Totals) -> int:
    return (totals.first or totals.gpu_first or (0,))[0]


def _may_precede(report: Report, change: Change, step: Change) -> bool:
    """Whether all its calls fit before the step's first, as those of the set-up do."""
    own = _rows(report, change)
    each_ns = (own.total_ns or own.device_ns) / max(len(report.main_sources), 1)
    return _began_ns(own) + each_ns <= _began_ns(_rows(report, step))


def _calls_grew(old: Report, new: Report, step: Change) -> bool:
    before, after = (_rows(report, step) for report in (old, new))
    old_ns, new_ns = (before.gpu_p50_ns, after.gpu_p50_ns) if step.clock == "gpu" else (before.p50_ns, after.p50_ns)
    return (new_ns or 0) >= 2 * (old_ns or 0) > 0


def _was_rearranged(old: Report, new: Report, step: Change, loops: list[Change]) -> bool:
    """A name runs less often, too, once it has been moved out of a loop that goes on, or does more in each call."""
    often = min(step.new_count or 0, _LEAST_STEPS)
    kept = (change for change in loops if not _ran_less_often(change) and (change.old_count or 0) >= often)
    if any(not _may_precede(old, change, step) for change in kept):
        return True
    if step.kind != "region" and _calls_grew(old, new, step):
        return True
    if len(old.main_sources) == len(old.sources):
        return False
    in_mains = [_rows(without_helpers(report), step).count for report in (old, new)]
    return 0 < in_mains[0] == in_mains[1]  # only helpers are missing


def fewer_steps(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """A run that ended early has lower totals, however slow it was. One with a new name fails for that."""
    if any(
        change.old_count is None and change.kind in _STEP_KINDS and change.share >= _LEAST_SHARE for change in changes
    ):
        return
    loops = _loops(changes)
    step = next(filter(_ran_less_often, loops), None)
    if step and not _was_rearranged(old.report, new.report, step, loops):
        yield f"{new.path} may have ended early: {_counts(old, new, step)}."


def _counts(old: Run, new: Run, step: Change) -> str:
    return (
        f"{step.name} ran {step.old_count:.10g} times in {old.path} and {step.new_count or 0:.10g} times in {new.path}"
    )


def _factor(one: float, other: float) -> float:
    return max(one, other) / max(min(one, other), 1e-9)


def _may_be_batched(report: Report, marker: str | None) -> bool:
    """A kernel or a module may be called for each item, whereas the author's region says what a step is."""
    keys = (row.key for row in report.all_rows if row.name == marker)
    return any(key.kind not in ("region", "mark") or is_named_as_one(key, report.names.frameworks) for key in keys)


def has_like_steps(old: Report, new: Report) -> bool:
    """Fewer and longer steps may be the same work in larger pieces."""
    before, after = old.loop, new.loop
    if not (before and after):
        return False
    if before.marker != after.marker:
        return before.count == after.count
    few, many = sorted((before, after), key=lambda loop: loop.count)
    is_traded = many.count >= _FAR * few.count and many.mean_ns <= _FEWER * few.mean_ns
    return not (is_traded and _may_be_batched(new, after.marker))


def _is_beside(loop: Steps, other: Steps) -> bool:
    """Whether the other run has this loop too, but spends more time in another one."""
    return any(name == loop.marker and _factor(count, loop.count) < _FAR for name, count in other.other_loops)


def other_work(old: Steps, new: Steps) -> Iterator[str]:
    """Whole loops tell which program is faster only if the same time in kernels took a clearly different time."""
    kernels = (total(loop.of("compute").values()).ns / loop.counted * loop.count for loop in (old, new))
    is_telling = _factor(*kernels) < _FAR <= _factor(old.mean_ns * old.count, new.mean_ns * new.count)
    if not is_telling or _is_beside(old, new) or _is_beside(new, old):
        yield (
            "the loops may not do the same work, or one may have ended early. "
            "Put a region around the step, or name a common one with --marker."
        )


def _calls_in_whole_run(report: Report, change: Change) -> float:
    """Per step."""
    assert report.shown.loop
    totals = _rows(report, change)
    calls = (change.clock == "gpu" and totals.gpu_count) or totals.count
    return calls / len(report.main_sources) / report.shown.loop.count


def _has_calls_cut_off(old: Report, new: Report, change: Change) -> bool:
    """Its calls per step differ in the steady steps, but far less so over the whole runs."""
    before, after = change.old_count or 0, change.new_count or 0
    if change.kind == WALL.kind or change.share < _LEAST_SHARE or _factor(before, after) <= _NEAR:
        return False
    return abs(_calls_in_whole_run(old, change) - _calls_in_whole_run(new, change)) < abs(after - before) / 2


def _has_slow_step_cut_off(short: Steps, long: Steps) -> bool:
    """Their shares of slow steps differ, but only by about one such step. This finds work without a range too."""
    if not any(loop.slow and loop.slow.is_explained for loop in (short, long)):
        return False
    found, in_long = (loop.slow.times if loop.slow else 0 for loop in (short, long))
    expected = in_long * (short.last - short.warm_up) / (long.last - long.warm_up)
    return _factor(found, expected) > _NEAR and abs(found - expected) < 2


def uneven_extras(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """Work such as a validation is left out after the last step, so a shorter run has less of it in each step."""
    short, long = sorted(filter(None, (old.report.shown.loop, new.report.shown.loop)), key=lambda loop: loop.last)
    if short.last != long.last and (
        _has_slow_step_cut_off(short, long) or any(_has_calls_cut_off(old.report, new.report, c) for c in changes)
    ):
        last = max(short.last - 1, 1)  # what follows a run's last step may count in it differently
        yield (
            f"work that only some steps have weighs differently in {short.last} steps than in {long.last}. "
            f"Compare the same steps with --steps {min(max(short.first, long.first), last)}:{last}."
        )


def on_steps(old: Run, new: Run, unit: str) -> Iterator[str]:
    loops = [(run.path, run.report.shown.loop) for run in (old, new)]
    has = " and ".join(
        f"{path} has {loop.count} steps of {loop.marker}" if loop else f"{path} has no loop" for path, loop in loops
    )
    if unit == "step":
        taken = (f"steps {loop.first} to {loop.last} of {loop.marker} in {path}" for path, loop in loops if loop)
        yield f"Figures are per step, from {' and '.join(taken)}; --steps all compares the whole runs."
    elif unit == "loop":
        yield f"The whole loops are compared, since {has}. Figures are those of a steady step times that number."
    elif any(loop for _, loop in loops):
        yield f"The whole runs are compared, since {has}. --marker names a common loop."


def remarks(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    ranks = [max(len(run.report.ranks), 1) for run in (old, new)]
    if ranks[0] != ranks[1]:
        yield f"The numbers of ranks differ: {ranks[0]} in {old.path} and {ranks[1]} in {new.path}."
    step = None if old.report.loop else next(iter(_loops(changes)), None)
    if step and step.new_count and step.old_count != step.new_count:
        yield (
            f"The numbers of steps differ: {_counts(old, new, step)}. "
            "Totals include that difference; the time per call does not."
        )
    if any(change.excused_ns and change.share >= _LEAST_SHARE for change in changes):
        yield "A longer wait fails no gate if the wall time did not grow with it, or if helpers compiled meanwhile."
    if any(change.kind == "compile" for change in changes):
        rest = ", but counts in the step" if old.report.loop else " and of the wall time"
        yield f"Compilation has its own lines, and is left out of the ranges around it{rest}."
    if any(change.launch_only for change in changes):
        yield "The time of a launch is not that of its kernel, so it fails no gate. The work is in the wall time."
    repeats = [len(run.report.repeats) or 1 for run in (old, new)]
    if repeats == [1, 1]:
        yield "These are single runs, so the noise is unknown. Make them with --repeat 5 to measure it."
    elif 1 in repeats:
        single, repeated = (old, new) if repeats[0] == 1 else (new, old)
        yield f"{single.path} is a single run, so its noise is unknown, and is taken to be that of {repeated.path}."
    else:
        yield f"Times are the medians of {repeats[0]} and {repeats[1]} repeats."
