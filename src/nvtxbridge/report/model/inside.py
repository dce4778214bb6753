"""What is known of a kernel's inside: its named regions, and the cost of its source lines."""

import collections
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from nvtxbridge import _instances
from nvtxbridge.report.model.keys import Key, Site

BY_FUNCTION = "function"
"""The kind of a kernel that had no range, and is known only by the function that holds its outermost region."""


@dataclass(slots=True)
class DeviceRegion:
    """A region under one chain of parents. It has cycles from a run, or instructions and stalls from ncu."""

    kernel: Key
    path: tuple[str, ...]
    """The names of the regions around it, outermost first, and then its own."""
    site: Site | None
    count: int | None = None
    cycles: int | None = None
    every: int = 0
    """One block in so many was measured. It is 0 for a region that host threads ran."""
    share: float | None = None
    """Of the cycles of the kernel's outermost regions."""
    instruction_share: float | None = None
    stall_share: float | None = None

    @property
    def name(self) -> str:
        return self.path[-1]


class Pass(NamedTuple):
    """One warp's, or one host thread's, way through a region. Times compare only within one launch and grid."""

    region: DeviceRegion
    launch: int
    grid: int
    block: int
    warp: int
    start_ns: int
    duration_ns: int
    cycles: int


@dataclass(slots=True)
class Cost:
    instructions: int = 0
    stalls: collections.Counter[str] = field(default_factory=collections.Counter)
    """Samples of waiting warps, by the reason in plain words."""
    wastes: collections.Counter[str] = field(default_factory=collections.Counter)
    """Needless sectors or passes, by the finding that they stand for."""

    def add(self, other: "Cost") -> None:
        if other.wastes:
            self.wastes += other.wastes
        self.instructions += other.instructions
        self.stalls += other.stalls

    def shares_of(self, whole: "Cost") -> tuple[float | None, float | None]:
        pairs = ((self.instructions, whole.instructions), (self.stalls.total(), whole.stalls.total()))
        instructions, stalls = (part / total if total else None for part, total in pairs)
        return instructions, stalls


class Costs(NamedTuple):
    """One launch's instructions, or those of several launches with the same line and regions."""

    kernel: Key
    site: Site
    text: str
    regions: tuple[tuple[str, Site], ...]
    cost: Cost
    symbol: str = ""
    """Of the GPU's kernel. One label may stand for several."""


class Counters(NamedTuple):
    """What a report of Nsight Compute says of its kernels' instructions."""

    costs: list[Costs]
    notes: list[str]


class KernelLine(NamedTuple):
    kernel: Key
    site: Site
    text: str
    instructions: int
    stall_samples: int
    instruction_share: float | None
    stall_share: float | None
    stall_reason: str


def kernel_of_function(site: Site) -> Key:
    name = site.function if site.function.isidentifier() else f"lambda at {os.path.basename(site.file)}:{site.line}"
    return Key(name, BY_FUNCTION)


def matching_kernel(kernel: Key, kernels: Collection[Key]) -> Key:
    """A function stands for the kernel of its name, if there is just one."""
    if kernel.kind != BY_FUNCTION:
        return kernel
    pattern = re.compile(rf"(void )?(.*::)?{re.escape(kernel.name)}([<(].*)?")
    found = [key for key in kernels if kernel.name in key.name and pattern.fullmatch(key.name)]
    return found[0] if len(found) == 1 else kernel


def in_tree_order(regions: Iterable[DeviceRegion]) -> list[DeviceRegion]:
    """A kernel's regions stay together, each after its parent, and otherwise as the source has them."""
    regions = list(regions)
    kernels = {kernel: place for place, kernel in enumerate(dict.fromkeys(region.kernel for region in regions))}
    lines = {(r.kernel, r.every, r.path): r.site.line if r.site else 0 for r in regions}

    def order(r: DeviceRegion) -> tuple[object, ...]:
        steps = [(lines.get((r.kernel, r.every, r.path[:end]), 0), name) for end, name in enumerate(r.path, 1)]
        return kernels[r.kernel], r.every, steps

    return sorted(regions, key=order)


def summed(regions: Iterable[DeviceRegion], shown_as: Callable[[Key], Key]) -> list[DeviceRegion]:
    """Adds up processes and call sites. Cycles of the host and of a GPU, or of other samples, are kept apart."""
    sums: dict[tuple[Key, int, tuple[str, ...]], DeviceRegion] = {}
    wholes: dict[tuple[Key, int], int] = collections.Counter()
    for new in regions:
        kernel = shown_as(new.kernel)
        total = sums.setdefault((kernel, new.every, new.path), dataclasses.replace(new, count=0, cycles=0))
        total.kernel = kernel
        total.count, total.cycles = (total.count or 0) + (new.count or 0), (total.cycles or 0) + (new.cycles or 0)
        wholes[kernel, new.every] += (new.cycles or 0) * (len(new.path) == 1)
    for total in sums.values():
        whole = wholes[total.kernel, total.every]
        total.share = (total.cycles or 0) / whole if whole else None
    return list(sums.values())


def by_instance(costs: list[Costs]) -> dict[Key, dict[Key, list[Costs]]]:
    """For each label with several kernels, the costs of each under its own name. The most stalled comes first."""
    labels: dict[Key, dict[str, list[Costs]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for entry in costs:
        labels[entry.kernel][entry.symbol].append(entry)
    found: dict[Key, dict[Key, list[Costs]]] = {}
    for label, symbols in labels.items():
        if len(symbols) > 1 and len(set((names := _instances.tell_apart(symbols)).values()) - {""}) > 1:
            found[label] = {}
            for symbol, own in sorted(symbols.items(), key=lambda item: -sum(e.cost.stalls.total() for e in item[1])):
                key = label._replace(name=_instances.name_of(label.name, names[symbol] or symbol))
                found[label].setdefault(key, []).extend(entry._replace(kernel=key) for entry in own)
    return found


def _wholes(costs: list[Costs]) -> dict[Key, Cost]:
    wholes: dict[Key, Cost] = collections.defaultdict(Cost)
    for entry in costs:
        wholes[entry.kernel].add(entry.cost)
    return wholes


def by_line(costs: list[Costs]) -> list[KernelLine]:
    """Those with the most stalls first."""
    wholes, sums = _wholes(costs), collections.defaultdict[tuple[Key, Site, str], Cost](Cost)
    for entry in costs:
        sums[entry.kernel, entry.site, entry.text].add(entry.cost)
    lines = []
    for (kernel, site, text), cost in sums.items():
        reason = max(cost.stalls, key=cost.stalls.__getitem__, default="")
        shares = cost.shares_of(wholes[kernel])
        lines.append(KernelLine(kernel, site, text, cost.instructions, cost.stalls.total(), *shares, reason))
    lines.sort(key=lambda line: (-line.stall_samples, -line.instructions, line.site))
    return [line for line in lines if line.instructions or line.stall_samples]


def by_region(costs: list[Costs]) -> list[DeviceRegion]:
    wholes, sums = _wholes(costs), collections.defaultdict[tuple[Key, tuple[str, ...]], Cost](Cost)
    sites = {}
    for entry in costs:
        for depth, (_, site) in enumerate(entry.regions, 1):
            place = (entry.kernel, tuple(name for name, _ in entry.regions[:depth]))
            sums[place].add(entry.cost)
            sites[place] = site
    regions = []
    for (kernel, path), cost in sums.items():
        regions.append(region := DeviceRegion(kernel, path, sites[kernel, path]))
        region.instruction_share, region.stall_share = cost.shares_of(wholes[kernel])
    return regions
