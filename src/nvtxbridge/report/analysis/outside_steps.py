"""Holds a window's steps against those outside it, which ran without the profiler."""

import statistics

from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.steps import Outside, Steps, total
from nvtxbridge.report.model.windows import Stretch, Window

_SLACK, _NOISE = 0.05, 0.1
_MOST_TIMES_THE_ESTIMATE = 3


def _well_timed(stretches: tuple[Stretch, ...], window: Window, busy_ns: float) -> tuple[Stretch, ...]:
    """A host that is getting ahead of its GPU times only its launches."""
    return tuple(
        stretch
        for stretch in stretches
        if stretch.mean_ns >= (1 - _SLACK) * busy_ns or window.backlog_ns < _SLACK * stretch.total_ns
    )


def _replace_estimate(steps: Steps, outside_ns: int, busy_ns: float) -> bool:
    """False if the profiler cannot be all that sets the window apart, as when it holds a checkpoint."""
    added_ns, estimate_ns = steps.mean_ns - outside_ns, steps.profiler_ns / steps.counted
    noise_ns = _NOISE * steps.mean_ns
    if not -noise_ns <= added_ns <= min(_MOST_TIMES_THE_ESTIMATE * estimate_ns, steps.mean_ns - busy_ns) + noise_ns:
        return False
    scale = max(added_ns, 0) / estimate_ns if estimate_ns else 0
    steps.parts = {
        place: cost._replace(profiler_ns=min(round(cost.profiler_ns * scale), cost.ns))
        for place, cost in steps.parts.items()
    }
    return True


def attach_to(steps: Steps, sources: list[Source]) -> None:
    own = [source.window for source in sorted(sources, key=lambda source: source.rank or 0) if source.window]
    windows = [each for each in own if each.marker == steps.marker and each.calls_per_step == steps.calls_per_step]
    if not (steps.marker and windows and windows[0].job_steps):
        return
    busy_ns = total(steps.of("compute", "copy").values()).ns / steps.counted if steps.on_gpu else 0
    steps.outside = Outside(windows[0].job_steps, _well_timed(windows[0].history, windows[0], busy_ns))
    near = ([stretch.mean_ns for stretch in _well_timed(window.near, window, busy_ns)] for window in windows)
    # nsys still slows a program a little once it has collected, so the quicker side counts.
    if means := [min(sides) for sides in near if sides]:
        mean_ns = round(statistics.fmean(means))
        steps.outside = steps.outside._replace(mean_ns=mean_ns, is_alike=_replace_estimate(steps, mean_ns, busy_ns))
