"""The picture of the steps over the run. Each bar is a step or, in a long run, the slowest of several."""

from typing import Any

from nvtxbridge.report.model.course import Course
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Cost, Steps, total
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers.html.diagnosis import Diagnosis

_MOST_PLACES = 3
_LEAST_WAIT = 0.005  # of a step


def _parts(loop: Steps, course: Course, at: int, diagnosis: Diagnosis) -> list[dict[str, Any]]:
    costs = {place: Cost(int(ns[at])) for place, ns in course.parts.items() if ns[at]}
    total_ns, processes = int(course.slowest_ns[at]), int(course.processes[at])
    step = Steps(marker=loop.marker, total_ns=total_ns, counted=processes, on_gpu=loop.on_gpu, parts=costs)
    return diagnosis.parts(step, _MOST_PLACES)


def of(report: Report, diagnosis: Diagnosis) -> dict[str, Any] | None:
    loop = report.loop
    if not loop or loop.counted == loop.processes:
        return None
    course = loop.course
    if not course or (course.first, course.last) != (loop.first, loop.last):
        return {"bars": [], "is_from_totals": loop.is_estimated}
    # Waits are told from transfers only over all steps. Some were host code until then, which must not be shown so.
    has_waits = total(loop.of("rank").values()).ns >= _LEAST_WAIT * loop.total_ns
    elsewhere_ns = total(loop.of("communication", "rank").values()).ns - course.communication_ns
    has_parts = elsewhere_ns < _LEAST_WAIT * loop.total_ns
    bars = []
    for at, (number, processes) in enumerate(zip(course.slowest.tolist(), course.processes.tolist(), strict=True)):
        ns, parts = int(course.slowest_ns[at]) / processes, _parts(loop, course, at, diagnosis) if has_parts else []
        for part in parts:
            if has_waits and part["part"] == "communication":
                part["title"] += ", or waits for another rank" if loop.on_gpu else " and waiting for another rank"
        bars.append(
            {
                "number": number,
                "ns": round(ns),
                "time": duration(ns),
                "processes": processes,
                "mean": duration(int(course.total_ns[at]) / int(course.steps[at])),
                "slow": round(int(course.slow_steps[at]) / loop.processes + 0.01),  # half of the processes suffice
                "parts": parts,
            }
        )
    figures = {name: getattr(loop, name) for name in ("first", "last", "processes", "p50_ns")}
    return figures | {"each": course.each, "median": duration(loop.p50_ns), "bars": bars}
