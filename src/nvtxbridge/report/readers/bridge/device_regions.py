"""The library's regions inside kernels, from a recording or from Nsight's report (docs/recording.md)."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nvtxbridge._messages import decode
from nvtxbridge.report.model.inside import DeviceRegion, Pass, kernel_of_function
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.process import Process, Since
from nvtxbridge.report.readers.bridge.facts import Fact

_TEXT = re.compile(rb"([^\x1e]*)\x1e(\d{1,10})\x1f([^\x1f]*)\x1f(.*?)\x1e(\w*)\x1e(.*)", re.DOTALL)
_DEEPEST = 64  # more than the library makes


class Stored(NamedTuple):
    id: int
    parent: int
    every: int
    times: int
    cycles: int
    text: bytes


def by_id(stored: Iterable[Stored]) -> dict[int, DeviceRegion]:
    """A parent has a lower id than the regions inside it. One that makes no sense is left out, with those."""
    regions: dict[int, DeviceRegion] = {}
    for entry in sorted(stored):
        parts, parent = _TEXT.fullmatch(entry.text), regions.get(entry.parent)
        if not parts or (entry.parent and not parent) or (parent and len(parent.path) >= _DEEPEST):
            continue
        function, line, file, name, kind, kernel_name = parts.groups()
        site = Site(os.path.normpath(os.fsdecode(file)), int(line), decode(function))
        kernel = Key(decode(kernel_name), decode(kind)) if kind else kernel_of_function(site)
        path = (*(parent.path if parent else ()), decode(name))
        regions[entry.id] = DeviceRegion(
            parent.kernel if parent else kernel, path, site, entry.times, entry.cycles, entry.every
        )
    return regions


def add_to(process: Process, regions: Mapping[int, DeviceRegion], since: Since | None) -> None:
    process.device_regions = list(regions.values())
    if regions and since:
        process.notes.append("--from does not apply to device regions, which cover the whole run.")


def passes(regions: Mapping[int, DeviceRegion], stored: Iterable[tuple[int, ...]]) -> list[Pass]:
    return [
        Pass(regions[region], launch, grid, block, warp, start, duration, cycles)
        for start, duration, cycles, launch, region, grid, block, warp in stored
        if region in regions
    ]


def from_facts(facts: Iterable[Fact]) -> tuple[dict[int, DeviceRegion], bool]:
    """Takes those of the topic `device`, where each region is many times with a growing count. Also tells whether all
    the counts are the final ones."""
    latest = {fact.numbers[0]: fact for fact in sorted(facts)}.values()
    regions = by_id(Stored._make((*fact.numbers[:-1], fact.text)) for fact in latest)
    return regions, all(fact.numbers[-1] for fact in latest)
