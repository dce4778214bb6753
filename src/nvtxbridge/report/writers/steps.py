"""How long a step takes and where that time goes, in words and as data."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from nvtxbridge.report.model.keys import place_of
from nvtxbridge.report.model.steps import PARTS, Cost, Costs, Place, Steps, grouped, total
from nvtxbridge.report.model.units import duration, percent
from nvtxbridge.report.writers import outside as outside_steps

_ON_GPU = {
    "compute": "the GPU computes",
    "communication": "the GPU communicates",
    "copy": "the GPU only copies",
    "rank": "it waits for another rank",
    "input": "it waits for the data loader",
    "host": "it waits for host code",
    "launch": "it waits for launches",
    "sync": "it is idle after a wait",
    "allocation": "it waits for allocations",
    "compile": "it waits for compilation",
    "other": "it is between queued kernels",
}
_ON_HOST = {
    "compute": "kernels",
    "communication": "communication",
    "copy": "copies",
    "rank": "waiting for another rank",
    "input": "the data loader",
    "host": "host code",
    "launch": "launches",
    "sync": "waits",
    "allocation": "allocations",
    "compile": "compilation",
    "other": "other",
}
_LEAST_SHOWN = 0.005
_LEAST_OWN_LINE = 0.1
_LEAST_LISTED = 0.01


class Line(NamedTuple):
    title: str
    ns: float
    share: float
    where: str
    part: str
    places: list[tuple[Place, Cost]]
    """Costliest first."""


def title_of(part: str, on_gpu: bool) -> str:
    return (_ON_GPU if on_gpu else _ON_HOST)[part]


def _left_out(steps: Steps) -> str:
    what = "start-up and warm-up" if steps.warm_up else "start-up"
    causes = f" ({', '.join(steps.warm_up_causes)})" if steps.warm_up_causes else ""
    if steps.warm_up and not causes:
        what = "start-up and earlier steps"
    if (steps.window_first or 1) > 1:
        what, causes = "earlier steps", ""
    times = [f"{duration(steps.left_out_ns)} of {what}{causes}"] * bool(steps.left_out_ns)
    if steps.after_ns >= max(steps.total_ns / steps.processes / 10, steps.mean_ns):
        times.append(f"{duration(steps.after_ns)} after the last step")
    return f"; {' and '.join(times)} are left out" if times else ""


def headline(steps: Steps, shown: Mapping[str, str]) -> str:
    marker = steps.marker or ""
    spread = [f"median {'about ' * steps.is_estimated}{duration(steps.p50_ns)}"] * (steps.p50_ns is not None)
    spread += [f"slowest {duration(steps.max_ns)}"] * (steps.max_ns is not None)
    which = (
        f"These are steps {steps.first} to {steps.last}" if steps.first < steps.last else f"This is step {steps.last}"
    )
    if not steps.is_numbered and steps.first == 1:
        which = f"The window has {steps.last:,} step{'s' * (steps.last > 1)}"
    text = (
        f"A step takes {duration(steps.mean_ns)}"
        + f" ({', '.join(spread)})" * bool(spread and steps.counted > 1)
        + ". "
    )
    text += f"{which} of {shown.get(marker, marker)}{_left_out(steps)}."
    others = {name: count for name, count in reversed(steps.other_loops) if name != steps.marker}
    if others:
        listed = ", ".join(f"{shown.get(name, name)} ({count:,} times)" for name, count in reversed(others.items()))
        text += f" Other loops, for --marker: {listed}."
    return text


def where(place: Place, shown: Mapping[str, str]) -> str:
    line = place_of(place.site) if place.site else ""
    if place.part == "input":
        return line
    name = shown.get(place.name, place.name) if place.name else ""
    if place.part == "host" and not place.sample:
        return f"{name}{place.between}".strip()
    return f"{name} ({line})" if name and line else name or line


def _titled(steps: Steps) -> Iterator[tuple[str, str, Costs]]:
    for part in PARTS:
        costs = steps.of(part)
        if in_copies := {place: costs.pop(place) for place in list(costs) if part == "sync" and place.transfer}:
            yield part, "it waits for the host's copy", in_copies
        yield part, title_of(part, steps.on_gpu), costs


def lines(steps: Steps, shown: Mapping[str, str]) -> Iterator[Line]:
    """A part names its costliest place if that has much of it. Host code has a line for each large place."""

    def line(title: str, places: list[tuple[Place, Cost]]) -> Line:
        (place, cost), ns = places[0], sum(cost.ns for _, cost in places)
        text = where(place, shown) if cost.ns >= 0.5 * ns else ""
        text = f"mostly {text}" if text and cost.ns < 0.9 * ns else text
        return Line(title, ns / steps.counted, ns / steps.total_ns, text, place.part, places)

    for part, title, costs in _titled(steps):
        places = grouped(costs)
        large = [(place, cost) for place, cost in places if cost.ns >= _LEAST_OWN_LINE * steps.total_ns][:3]
        if part == "host":
            yield from (line(title, [entry]) for entry in large)
            places = places[len(large) :]
        if sum(cost.ns for _, cost in places) >= _LEAST_SHOWN * steps.total_ns > 0:
            yield line(title, places)


def on_profiler(steps: Steps) -> Iterator[str]:
    own_ns, outside = steps.profiler_ns / steps.counted, steps.outside
    is_large = steps.profiler_ns >= 0.02 * steps.total_ns > 0
    own = f"About {duration(own_ns)} of {'the idle time' if steps.on_gpu else 'a step'} is the profiler's."
    if outside and outside.mean_ns:
        text = f"Outside the window, without the profiler, a step takes {duration(outside.mean_ns)}."
        unlike = " The profiler does not explain that difference, so the window is not typical."
        yield text + f" {own}" * is_large + unlike * (steps.on_gpu and not outside.is_alike)
    elif is_large:
        unless = ", unless the GPU needs longer" if steps.has_unseen_gpu else ""
        yield f"{own} Without it, a step takes about {duration(steps.mean_ns - own_ns)}{unless}."
    yield from outside_steps.on_history(outside) if outside else ()


def as_sentences(steps: Steps, shown: Mapping[str, str]) -> list[str]:
    parts = (
        f"{line.title} {duration(line.ns)} ({percent(line.share)}{', ' * bool(line.where)}{line.where})"
        for line in lines(steps, shown)
    )
    return [headline(steps, shown), f"Of that: {'; '.join(parts)}.", *on_profiler(steps)]


def _fields(place: Place, cost: Cost, counted: int) -> dict[str, Any]:
    site = place.site if place.site and place.site.line else None
    name = place.name or (place.between.strip() or None)
    return {
        "part": place.part,
        "ns": cost.ns // counted,
        "name": name,
        "file": site and site.file,
        "line": site and site.line,
    }


def as_data(steps: Steps) -> dict[str, Any]:
    """A part's small places are listed together, without a name."""
    parts: list[dict[str, Any]] = []
    for part in PARTS:
        places = grouped(steps.of(part))
        large = [entry for entry in places if entry[1].ns >= _LEAST_LISTED * steps.total_ns or len(places) == 1]
        if small := places[len(large) :]:
            large.append((Place(part), total(cost for _, cost in small)))
        parts += (_fields(place, cost, steps.counted) for place, cost in large)
    parts.sort(key=lambda fields: -fields["ns"])
    if parts:  # what rounding has lost
        parts[0]["ns"] += steps.mean_ns - sum(fields["ns"] for fields in parts)
    figures = {name: getattr(steps, name) for name in ("marker", "count", "warm_up", "mean_ns", "p50_ns", "max_ns")}
    if steps.window_first:
        figures["window"] = {
            "first": steps.window_first if steps.is_numbered else None,
            "outside": steps.outside and outside_steps.as_data(steps.outside),
        }
    return figures | {"last": steps.last, "profiler_ns": steps.profiler_ns // steps.counted, "parts": parts}
