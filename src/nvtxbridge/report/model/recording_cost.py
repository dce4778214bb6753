"""Estimates what `record` adds to the steps of a PyTorch program. docs/steps.md says how the constant was measured."""

import collections
from collections.abc import Mapping, Sequence

from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.loops import Path
from nvtxbridge.report.model.process import ROOT, Source
from nvtxbridge.report.model.steps import Steps, host_part, total

_RANGE_NS = 4000
_MOST_OF_A_PART = 0.5  # not even the smallest operators take twice as long, so the processor must be a faster one
_OWN_PARTS = ("input", "compile")


def _ranges_by_part(paths: Sequence[Path], frameworks: Mapping[Key, str]) -> collections.Counter[str]:
    """Those outside a loader and a compilation count for "host"."""
    parts, counts = {ROOT: "host"}, collections.Counter[str]()
    for index, path in enumerate(paths):
        part = host_part(path.key, parts[path.parent], False)
        parts[index] = part if part in _OWN_PARTS else "host"
        if frameworks.get(path.key) == "torch":
            counts[parts[index]] += path.totals.count
    return counts


def _waiting_ns(steps: Steps) -> int:
    """For a GPU or a loader's workers. A faster loop would only wait longer for those."""
    waits = [cost for place, cost in steps.of("input").items() if "SingleProcess" not in (place.name or "")]
    if steps.has_unseen_gpu:
        waits += steps.of("sync", "copy").values()
    return total(waits).ns


def _spread(steps: Steps, ns: int, *parts: str) -> None:
    costs = steps.of(*parts)
    share = min(max(ns, 0) / max(total(costs.values()).ns, 1), _MOST_OF_A_PART)
    steps.parts |= {place: cost._replace(profiler_ns=int(cost.ns * share)) for place, cost in costs.items()}


def add_to(steps: Steps, paths: Sequence[Path], frameworks: Mapping[Key, str], sources: Sequence[Source]) -> None:
    """The paths cover just these steps."""
    is_plain = all(source.format == "recording" and not (source.synced or source.sampled) for source in sources)
    if not (steps.marker and is_plain and "torch" in frameworks.values()):
        return
    steps.has_unseen_gpu = any(source.uses_gpu for source in sources)
    counts = _ranges_by_part(paths, frameworks)
    _spread(steps, _RANGE_NS * counts["host"] - _waiting_ns(steps), "compute", "launch")
    for part in _OWN_PARTS:
        _spread(steps, _RANGE_NS * counts[part], part)
