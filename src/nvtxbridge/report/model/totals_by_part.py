"""Divides steps into parts by the host's totals alone, where their timeline is missing or too long."""

from collections.abc import Collection, Mapping, Sequence

from nvtxbridge.report.model.keys import Frame, Key
from nvtxbridge.report.model.loops import Path
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.model.steps import Cost, Costs, Place, Steps, add_to, host_part

SAMPLE_NS = 30_000_000
"""The mean time from one look at the stack to the next."""
_BETWEEN_LAUNCHES_NS = 50_000  # on average


def of(paths: Sequence[Path], steps: Steps, launches: Collection[Key], folded: Mapping[Key, Key]) -> Costs:
    """The paths cover just these steps. If threads overlap, all parts shrink alike."""
    places, inner_calls = {ROOT: Place("host")}, dict.fromkeys(range(ROOT, len(paths)), 0)
    own_ns = {ROOT: steps.total_ns - sum(path.totals.self_ns or 0 for path in paths)}
    for index, path in enumerate(paths):
        around = places[path.parent]
        frame = Frame(folded.get(path.key, path.key), path.site)
        chain = around.chain if around.part == "input" else (*around.chain, frame)
        places[index] = Place(host_part(path.key, around.part, path.key in launches), chain)
        own_ns[index] = path.totals.self_ns or 0
        inner_calls[path.parent] += path.totals.count
    has_kernels = any(place.part in ("compute", "launch") and own_ns[index] for index, place in places.items())
    scale = steps.total_ns / (steps.total_ns - min(own_ns[ROOT], 0))
    costs: Costs = {}
    for index, place in places.items():
        ns, times = int(own_ns[index] * scale), steps.counted if index == ROOT else paths[index].totals.count
        if place.part == "host" and has_kernels and ns <= _BETWEEN_LAUNCHES_NS * inner_calls[index]:
            place = place._replace(part="launch")
        if ns > 0:
            add_to(costs, [(Place(place.part) if place.part == "compute" else place, Cost(ns, times))])
    return costs
