"""What Nsight Compute measured of a launch, and what that says about its limit and its waste."""

from collections.abc import Iterable
from typing import NamedTuple

from nvtxbridge.report.model.devices import MEMORY
from nvtxbridge.report.model.hardware import Kernel, Usage
from nvtxbridge.report.model.keys import Key, Site

UNCOALESCED, BANK_CONFLICTS, SPILLS = "uncoalesced", "bank-conflicts", "register-spills"
STALLS = "stalls"
L1, L2, ISSUE, TENSOR, FP64, ARITHMETIC = "L1 cache", "L2 cache", "issue", "tensor", "fp64", "arithmetic"
_SECTOR_BYTES = 32
_LEAST_WASTE, _LEAST_SAVING = 0.3, 0.2
_LEAST_OF_PEAK = 0.2  # that the waste alone takes of the busiest of the memory and its caches
_SIMILAR = 1.25


class Traffic(NamedTuple):
    """The sectors of global and of local memory, and the passes through shared memory."""

    sectors: float = 0
    ideal_sectors: float = 0
    local_sectors: float = 0
    wavefronts: float = 0
    ideal_wavefronts: float = 0
    cycles: float = 0
    """Of all multiprocessors. Each can make one such pass in a cycle."""


class Waste(NamedTuple):
    part: float
    """Of the traffic of its sort."""
    saving: float
    """Of the kernel's time."""


class Study(NamedTuple):
    """One launch, or the mean of several."""

    key: Key
    kernel: Kernel
    blocks: float
    ns: float
    busy: dict[str, float]
    """For each unit: the part of its peak."""
    traffic: Traffic
    lines: dict[str, Site]
    """For each sort of waste, and for STALLS: the line with the most."""
    waits_for: str = ""
    times: int = 1

    @property
    def busiest(self) -> str:
        """The L2 cache passes on all that the memory moves, and is no limit of its own while they are alike."""
        return max(self.busy, key=lambda unit: self.busy[unit] * (_SIMILAR if unit == MEMORY else 1))

    def _saving(self, relieved: dict[str, float]) -> float:
        """The kernel would run until another unit is as busy as the busiest is now."""
        return 1 - max((self.busy | relieved).values()) / max(self.busy.values())

    def _without_sectors(self, needless: float) -> Waste:
        """Caches may serve the needless sectors. The memory itself then moves only what is needed."""
        traffic, busy = self.traffic, self.busy
        everything = traffic.sectors + traffic.local_sectors
        moved = busy.get(MEMORY, 0) * self.kernel.device.bandwidth * self.ns / 1e9 / _SECTOR_BYTES
        relieved = {unit: busy.get(unit, 0) * (1 - needless / everything) for unit in (L1, L2)}
        relieved[MEMORY] = busy.get(MEMORY, 0) * min((everything - needless) / max(moved, 1), 1)
        return Waste(needless / everything, self._saving(relieved))

    @property
    def wastes(self) -> dict[str, Waste]:
        """Only those that hold the kernel back, the worst first."""
        traffic, found = self.traffic, {}
        busy = max(self.busy.get(unit, 0) for unit in (MEMORY, L1, L2))
        if not busy:
            return {}
        least = max(_LEAST_WASTE, _LEAST_OF_PEAK / busy)
        if traffic.sectors:
            found[UNCOALESCED] = self._without_sectors(traffic.sectors - traffic.ideal_sectors)
        if traffic.local_sectors:
            found[SPILLS] = self._without_sectors(traffic.local_sectors)
        if traffic.wavefronts and traffic.cycles:
            needless = traffic.wavefronts - traffic.ideal_wavefronts
            saving = self._saving({L1: max(self.busy.get(L1, 0) - needless / traffic.cycles, 0)})
            found[BANK_CONFLICTS] = Waste(needless / traffic.wavefronts, saving)
        worst_first = sorted(found.items(), key=lambda entry: -entry[1].saving)
        return {code: own for code, own in worst_first if own.part >= least and own.saving >= _LEAST_SAVING}

    @property
    def of_limit(self) -> float:
        """Waste keeps a unit busy, but gets nothing done."""
        saving = max((waste.saving for waste in self.wastes.values()), default=0)
        return min(self.busy[self.busiest], 1) * (1 - saving)


def mean(studies: list[Study]) -> Study:
    if not studies[1:]:
        return studies[0]
    times, ns = sum(each.times for each in studies), sum(each.times * each.ns for each in studies)
    longest = max(studies, key=lambda each: each.times * each.ns)

    def per_launch(values: Iterable[float]) -> float:
        return sum(value * each.times for value, each in zip(values, studies, strict=True)) / times

    return longest._replace(
        blocks=per_launch(each.blocks for each in studies),
        ns=ns / times,
        busy={unit: sum(s.busy.get(unit, 0) * s.times * s.ns for s in studies) / ns for unit in longest.busy},
        traffic=Traffic._make(map(per_launch, zip(*(each.traffic for each in studies), strict=True))),
        times=times,
    )


def matching(studies: dict[str, list[Study]], label: Key, kernel: Kernel, usage: Usage, by_grid: bool) -> Study | None:
    """ncu sees other names than nsys inside a graph or a jitted function. There, the size of the grid must do."""
    own = [each for each in studies.get(kernel.mangled, ()) if each.kernel.config == kernel.config]
    named = [each for each in own if each.key == label]
    alike = [each for each in named or own if 1 / _SIMILAR <= each.blocks / usage.mean_blocks <= _SIMILAR]
    chosen = named if named and not by_grid else alike
    return mean(chosen) if chosen else None
