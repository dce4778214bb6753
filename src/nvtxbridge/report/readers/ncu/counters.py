"""What Nsight Compute measured of a launch as a whole."""

import math
from typing import Any

from nvtxbridge.report.model import studies
from nvtxbridge.report.model.devices import MEMORY, Config, Device
from nvtxbridge.report.model.inside import Costs
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import inlining

_ELAPSED = ".avg.pct_of_peak_sustained_elapsed"
_UNITS = {
    MEMORY: "gpu__dram_throughput",
    studies.L2: "lts__throughput",
    studies.ISSUE: "sm__issue_active",
    studies.TENSOR: "sm__pipe_tensor_cycles_active",
    studies.FP64: "sm__pipe_fp64_cycles_active",
}
_ANY_MEMORY, _ANY_ARITHMETIC = "gpu__compute_memory_throughput", "sm__throughput"
_LIMITS = """multiprocessor_count max_warps_per_multiprocessor max_registers_per_multiprocessor
    max_shared_memory_per_multiprocessor max_blocks_per_multiprocessor""".split()
_SECTORS, _WAVEFRONTS = "memory_l2_theoretical_sectors_", "memory_l1_wavefronts_shared"
WASTES = {
    studies.UNCOALESCED: (f"{_SECTORS}global", f"{_SECTORS}global_ideal"),
    studies.SPILLS: (f"{_SECTORS}local", None),
    studies.BANK_CONFLICTS: (_WAVEFRONTS, f"{_WAVEFRONTS}_ideal"),
}
"""Each is one metric less another. SourceCounters has them for every instruction."""


def metric(action: Any, name: str | None) -> float | None:
    found = name and action.metric_by_name(name)
    value = float(found.as_double()) if found else None
    return value if value is not None and math.isfinite(value) else None


def _whole(action: Any, name: str) -> int:
    return int(metric(action, name) or 0)


def device(action: Any) -> Device | None:
    def attribute(name: str) -> int:
        return _whole(action, f"device__attribute_{name}")

    name = action.metric_by_name("device__attribute_display_name")
    capability = attribute("compute_capability_major"), attribute("compute_capability_minor")
    found = Device(name.as_string() if name else "", capability, *map(attribute, _LIMITS))
    bandwidth = 2e3 * attribute("memory_clock_rate") * attribute("global_memory_bus_width") / 8  # two bits a cycle
    return found._replace(clock_hz=1e3 * attribute("clock_rate"), bandwidth=bandwidth).completed()


def launch(action: Any) -> tuple[int, Config] | None:
    """Its number of blocks, and its config."""
    blocks, threads = _whole(action, "launch__grid_size"), _whole(action, "launch__block_size")
    shared_bytes = sum(_whole(action, f"launch__shared_mem_per_block_{sort}") for sort in ("static", "dynamic"))
    config = Config(threads, _whole(action, "launch__registers_per_thread"), shared_bytes)
    return (blocks, config) if blocks and threads else None


def busy(action: Any) -> dict[str, float]:
    """Empty without the section SpeedOfLight. What the named units leave unexplained is the L1 cache's, or that of
    some other arithmetic unit."""
    memory, arithmetic = (metric(action, name + _ELAPSED) for name in (_ANY_MEMORY, _ANY_ARITHMETIC))
    if memory is None or arithmetic is None or not memory + arithmetic:
        return {}
    found = {unit: metric(action, name + _ELAPSED) or 0 for unit, name in _UNITS.items()}
    found[studies.L1] = min(metric(action, "l1tex__throughput.avg.pct_of_peak_sustained_active") or 0, memory)
    if arithmetic > 1.05 * max(found.values()):
        found[studies.ARITHMETIC] = arithmetic
    return {unit: percent / 100 for unit, percent in found.items()}


def traffic(action: Any, multiprocessors: int) -> studies.Traffic:
    names = (name for pair in WASTES.values() for name in pair if name)
    cycles = _whole(action, "gpc__cycles_elapsed.max") * multiprocessors
    return studies.Traffic._make((*(metric(action, name) or 0 for name in names), cycles))


def hottest_lines(costs: list[Costs]) -> tuple[dict[str, Site], str]:
    """Takes those of one kernel. Also gives what it mostly waits for."""
    sums: dict[str, dict[Site, int]] = {}
    stalls: dict[str, int] = {}
    for entry in costs:
        for sort, amount in (*entry.cost.wastes.items(), (studies.STALLS, entry.cost.stalls.total())):
            if entry.site.line and amount > 0:
                own = sums.setdefault(sort, {})
                own[entry.site] = own.get(entry.site, 0) + amount
        for reason, samples in entry.cost.stalls.items():
            stalls[reason] = stalls.get(reason, 0) + samples
    hottest = {sort: max(own, key=own.__getitem__) for sort, own in sums.items()}
    lines = {sort: site for sort, site in hottest.items() if inlining.is_users(site)}  # a framework's is none to change
    return lines, max(stalls, key=stalls.__getitem__, default="")
