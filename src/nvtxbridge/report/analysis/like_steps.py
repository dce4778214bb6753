"""Whether a step of one run holds the same work as a step of the other."""

from collections.abc import Iterator

from nvtxbridge.report.analysis.comparability import FEWER, LEAST_SHARE, Run, totals_of
from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.model.keys import WALL
from nvtxbridge.report.model.modules import is_named_as_one
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Steps, total

_NEAR, _FAR = 1.02, 1.5  # factors between two figures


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
    is_traded = many.count >= _FAR * few.count and many.mean_ns <= FEWER * few.mean_ns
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
    totals = totals_of(report, change)
    calls = (change.clock == "gpu" and totals.gpu_count) or totals.count
    return calls / len(report.main_sources) / report.shown.loop.count


def _has_calls_cut_off(old: Report, new: Report, change: Change) -> bool:
    """Its calls per step differ in the steady steps, but far less so over the whole runs."""
    before, after = change.old_count or 0, change.new_count or 0
    if change.kind == WALL.kind or change.share < LEAST_SHARE or _factor(before, after) <= _NEAR:
        return False
    return abs(_calls_in_whole_run(old, change) - _calls_in_whole_run(new, change)) < abs(after - before) / 2


def _has_slow_step_cut_off(short: Steps, long: Steps) -> bool:
    """Their shares of slow steps differ, but only by about one such step. This finds work without a range too."""
    if not any(loop.slow and loop.slow.is_explained for loop in (short, long)):
        return False
    found, in_long = (loop.slow.times if loop.slow else 0 for loop in (short, long))
    expected = in_long * (short.last + 1 - short.first) / (long.last + 1 - long.first)
    return _factor(found, expected) > _NEAR and abs(found - expected) < 2


def _length(loop: Steps) -> int:
    """With the warm-up."""
    return loop.last + 1 - (loop.window_first or 1)


def uneven_extras(old: Run, new: Run, changes: list[Change]) -> Iterator[str]:
    """Work such as a validation is left out after the last step, so a shorter run has less of it in each step."""
    short, long = sorted(filter(None, (old.report.shown.loop, new.report.shown.loop)), key=_length)
    if _length(short) != _length(long) and (
        _has_slow_step_cut_off(short, long) or any(_has_calls_cut_off(old.report, new.report, c) for c in changes)
    ):
        last = max(short.last - 1, 1)  # what follows a run's last step may count in it differently
        remedy = f"Compare the same steps with --steps {min(max(short.first, long.first), last)}:{last}."
        if short.window_first or long.window_first:
            remedy = "Compare windows with the same number of steps."
        lengths = f"{_length(short)} steps than in {_length(long)}"
        yield f"work that only some steps have weighs differently in {lengths}. {remedy}"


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
