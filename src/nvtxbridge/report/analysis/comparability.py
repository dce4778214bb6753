"""What keeps two runs from being compared, and what a reader of their comparison should know."""

from collections.abc import Iterator
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.analysis.timings import keeps_compiling
from nvtxbridge.report.model.keys import SYMBOL, WALL
from nvtxbridge.report.model.launches import ASYNCHRONOUS
from nvtxbridge.report.model.measures import Totals, merged
from nvtxbridge.report.model.notes import spell_ranks
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import without_helpers

_STEP_KINDS = ("region", *KERNEL_KINDS, SYMBOL)
FEWER = 0.9
LEAST_SHARE = 0.01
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
        if change.kind in _STEP_KINDS and change.share >= LEAST_SHARE and change.old_count
        if max(change.old_count, change.new_count or 0) > 1
    ]
    found = [change for change in found if change.clock == "gpu"] or found
    most = max((change.old_ns or 1 for change in found), default=1)
    return sorted(found, key=lambda change: (-round((change.old_ns or 0) / most, 2), change.kind != "region"))


def _ran_less_often(change: Change) -> bool:
    return (change.new_count or 0) <= FEWER * (change.old_count or 0)


def totals_of(report: Report, change: Change) -> Totals:
    names = (change.name, change.old_name)
    return Totals(**merged([row for row in report.all_rows if row.name in names and row.kind == change.kind]))


def _began_ns(totals: Totals) -> int:
    return (totals.first or totals.gpu_first or (0,))[0]


def _may_precede(report: Report, change: Change, step: Change) -> bool:
    """Whether all its calls fit before the step's first, as those of the set-up do."""
    own = totals_of(report, change)
    each_ns = (own.total_ns or own.device_ns) / max(len(report.main_sources), 1)
    return _began_ns(own) + each_ns <= _began_ns(totals_of(report, step))


def _calls_grew(old: Report, new: Report, step: Change) -> bool:
    before, after = (totals_of(report, step) for report in (old, new))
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
    in_mains = [totals_of(without_helpers(report), step).count for report in (old, new)]
    return 0 < in_mains[0] == in_mains[1]  # only helpers are missing


def fewer_steps(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """A run that ended early has lower totals, however slow it was. One with a new name fails for that."""
    if any(
        change.old_count is None and change.kind in _STEP_KINDS and change.share >= LEAST_SHARE for change in changes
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
    if any(change.excused_ns and change.share >= LEAST_SHARE for change in changes):
        yield "A longer wait fails no gate if the wall time did not grow with it, or if helpers compiled meanwhile."
    if any(change.kind == "compile" for change in changes):
        goes_on = keeps_compiling(old.report) or keeps_compiling(new.report)
        rest = ", but counts in the step where it goes on" if goes_on else " and of the wall time"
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
