"""Holds a window's steps against those outside it, which ran without the profiler."""

import statistics

from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.steps import Outside, Steps, total
from nvtxbridge.report.model.windows import Stretch, Window

_NOISE = 0.05
_MOST_TIMES_THE_ESTIMATE = 3


def _nearest(window: Window, busy_ns: float) -> Stretch | None:
    """nsys still slows a program a little once it has collected, so the quicker side counts. A host that was far ahead
    of its GPU has timed only its launches."""
    timed = [
        stretch
        for stretch in window.near
        if stretch.mean_ns >= (1 - _NOISE) * busy_ns or window.backlog_ns < _NOISE * stretch.total_ns
    ]
    return min(timed, key=lambda stretch: stretch.mean_ns, default=None)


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
    steps.outside = Outside(windows[0].job_steps, windows[0].history)
    if stretches := [stretch for window in windows if (stretch := _nearest(window, busy_ns))]:
        mean_ns = round(statistics.fmean(stretch.mean_ns for stretch in stretches))
        is_alike = _replace_estimate(steps, mean_ns, busy_ns)
        steps.outside = steps.outside._replace(mean_ns=mean_ns, is_alike=is_alike)
    elif windows[0].near:
        steps.outside = steps.outside._replace(history=())
