"""Which parts of a step changed between two runs, and which few names explain that."""

import collections
from typing import NamedTuple

from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.model.keys import WALL, Key
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import PARTS, Place, Steps, grouped, total

_MOST_NAMES = 12
_LEAST_OF_STEP, _LEAST_OF_CHANGE, _LEAST_OF_ITSELF = 0.01, 0.05, 0.03


class PartChange(NamedTuple):
    """Per step."""

    part: str
    old_ns: float
    new_ns: float
    place: Place | None
    """The one that has most of the change, if one has."""


def _of_part(part: str, old: Steps, new: Steps) -> PartChange:
    growth, places = collections.defaultdict[object, float](float), {}
    for steps, sign in ((old, -1), (new, 1)):
        for place, cost in grouped(steps.of(part), lambda place: place.name):  # lines may have moved
            growth[place.name] += sign * cost.ns / steps.counted
            places[place.name] = place
    old_ns, new_ns = (total(steps.of(part).values()).ns / steps.counted for steps in (old, new))
    most = [place for name, place in places.items() if growth[name] * (new_ns - old_ns) > (new_ns - old_ns) ** 2 / 2]
    return PartChange(part, old_ns, new_ns, most[0] if len(most) == 1 else None)


def of_parts(old: Steps, new: Steps) -> list[PartChange]:
    """The greatest change comes first."""
    found = (_of_part(part, old, new) for part in PARTS)
    return sorted((each for each in found if each.old_ns or each.new_ns), key=lambda e: -abs(e.new_ns - e.old_ns))


def _growth(change: Change) -> float:
    return (change.new_ns or 0) - (change.old_ns or 0)


def _inner_keys(reports: tuple[Report, Report], among: set[Key]) -> dict[Key, set[Key]]:
    """For each name: those of the given ones that run inside it."""
    found = collections.defaultdict(set)
    for report in reports:
        for path in report.paths:
            for outer in report.chain(path) if path.key in among else ():
                if outer.key != path.key:
                    found[outer.key].add(path.key)
    return found


def of_names(old: Report, new: Report, changes: list[Change], failed: list[Change]) -> list[Change]:
    """A name is left out if it hardly changed, or if names inside it account for its change. One that fails the gate
    is left out only for the second reason."""
    step_ns = max((change.old_ns or 0 for change in changes if change.kind == WALL.kind), default=0)
    names = [change for change in changes if change.kind != WALL.kind]
    least_ns = max(_LEAST_OF_STEP * step_ns, _LEAST_OF_CHANGE * max(map(abs, map(_growth, names)), default=0))
    failing = set(failed)

    def is_notable(change: Change) -> bool:
        """A wait or a launch follows the kernels' times, unless there are more or fewer of them."""
        follows = (change.kind == "fence" or change.launch_only) and change.old_count == change.new_count
        if follows or Key(change.name, change.kind).is_kokkos_fence:
            return False
        return abs(_growth(change)) >= max(least_ns, change.noise_ns or 0, _LEAST_OF_ITSELF * (change.old_ns or 0))

    notable = {Key(change.name, change.kind): change for change in names if change in failing or is_notable(change)}
    inside, kept = _inner_keys((old, new), set(notable)), dict[Key, Change]()
    for key in sorted(notable, key=lambda key: len(inside[key])):
        growth = _growth(notable[key])
        fails = notable[key] in failing  # then a name that cannot fail does not stand in for it
        inner = [_growth(kept[own]) for own in inside[key] & kept.keys() if kept[own].judged or not fails]
        if not inner or abs(growth) - abs(sum(inner)) >= max(abs(growth) / 2, least_ns):
            kept[key] = notable[key]
    shown = [change for change in names if Key(change.name, change.kind) in kept]
    return [change for place, change in enumerate(shown) if place < _MOST_NAMES or change in failing]
