"""The steps outside a window, in words and as data."""

import statistics
from collections.abc import Iterator
from typing import Any

from nvtxbridge.report.model.steps import Outside
from nvtxbridge.report.model.units import duration

_TYPICAL, _MOST = 0.1, 0.8
_FEWEST_FOR_A_TREND = 4


def _beyond(ns: float, usual_ns: float) -> str | None:
    change = ns / max(usual_ns, 1) - 1
    return f"{abs(change):.0%} {'longer' if change > 0 else 'less'}" if abs(change) > _TYPICAL else None


def on_history(outside: Outside) -> Iterator[str]:
    means = [stretch.mean_ns for stretch in outside.history]
    if not means:
        return
    first, last, steps = outside.history[0].first, outside.history[-1].last, outside.job_steps
    which = (
        f"steps {first:,} to {last:,} of {steps:,}"
        if last + 1 - first < _MOST * steps
        else f"the job's {steps:,} steps"
    )
    text = f"Across {which}, in order, a step took {', '.join(map(duration, means))}."
    # The first stretch may hold the warm-up.
    if len(means) >= _FEWEST_FOR_A_TREND and (drift := _beyond(min(means[-2:]), max(means[1:3]))):
        text += f" Late steps take {drift} than early ones." * drift.endswith("longer")
    if outside.mean_ns:
        apart = _beyond(outside.mean_ns, statistics.median(means))
        text += f" Those near the window take {apart} than usual." if apart else " Those near the window are typical."
    yield text


def as_data(outside: Outside) -> dict[str, Any]:
    history = [{"first": each.first, "last": each.last, "mean_ns": each.mean_ns} for each in outside.history]
    return {"job_steps": outside.job_steps, "mean_ns": outside.mean_ns, "history": history}
