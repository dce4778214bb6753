"""What keeps two runs from being compared, and what a reader of their comparison should know."""

from collections.abc import Iterator
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.analysis.comparison import Change, compare
from nvtxbridge.report.model.keys import SYMBOL, WALL
from nvtxbridge.report.model.launches import ASYNCHRONOUS
from nvtxbridge.report.model.notes import spell_ranks
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import without_helpers

_STEP_KINDS = ("region", *KERNEL_KINDS, SYMBOL)
_NEARLY_AS_OFTEN = 0.95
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


def _step(changes: list[Change]) -> Change | None:
    """The costliest name that recurs: the region of a time step or, without one, a kernel."""
    recurring = [
        change
        for change in changes
        if change.kind in _STEP_KINDS and change.old_count and max(change.old_count, change.new_count or 0) > 1
    ]
    recurring = [change for change in recurring if change.clock == "gpu"] or recurring
    most = max((change.old_ns or 1 for change in recurring), default=1)
    return max(recurring, key=lambda c: (round((c.old_ns or 0) / most, 2), c.kind == "region"), default=None)


def _ran_less_often(change: Change) -> bool:
    return (change.new_count or 0) <= _NEARLY_AS_OFTEN * (change.old_count or 0)


def _median_call_ns(report: Report, change: Change) -> int:
    rows = (row for row in report.all_rows if row.name in (change.name, change.old_name) and row.kind == change.kind)
    return max(((row.gpu_p50_ns if change.clock == "gpu" else row.p50_ns) or 0 for row in rows), default=0)


def _work_was_rearranged(old: Report, new: Report, step: Change, changes: list[Change]) -> bool:
    """A kernel runs less often, too, once it has been removed, replaced or given more work for each call."""
    if step.kind == "region" and step.new_count:
        return False
    notable = [change for change in changes if change.kind in _STEP_KINDS and change.share >= _LEAST_SHARE]
    often = min(step.old_count or 0, _LEAST_STEPS)
    if any(
        change.old_count is None or (change.old_count >= often and not _ran_less_often(change)) for change in notable
    ):
        return True
    return _median_call_ns(new, step) >= 2 * _median_call_ns(old, step) > 0


def fewer_steps(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """A run that ended early has lower totals, however slow it was."""
    before, after = without_helpers(old.report), without_helpers(new.report)
    if before is not old.report or after is not new.report:
        changes = compare(before, after)
    step = _step(changes)
    if step and _ran_less_often(step) and not _work_was_rearranged(before, after, step, changes):
        yield f"{new.path} may have ended early: {_counts(old, new, step)}."


def _counts(old: Run, new: Run, step: Change) -> str:
    return (
        f"{step.name} ran {step.old_count:.10g} times in {old.path} and {step.new_count or 0:.10g} times in {new.path}"
    )


def remarks(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    ranks = [max(len(run.report.ranks), 1) for run in (old, new)]
    if ranks[0] != ranks[1]:
        yield f"The numbers of ranks differ: {ranks[0]} in {old.path} and {ranks[1]} in {new.path}."
    if (step := _step(changes)) and step.new_count and step.old_count != step.new_count:
        yield (
            f"The numbers of steps differ: {_counts(old, new, step)}. "
            "Totals include that difference; the time per call does not."
        )
    if any(change.excused_ns and change.share >= _LEAST_SHARE for change in changes):
        yield "A longer wait in a fence fails no gate here, since the wall time did not grow with it."
    if any(change.kind == "compile" for change in changes):
        yield "Compilation has its own lines, and is left out of the ranges around it and of the wall time."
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
