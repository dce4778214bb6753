"""A model of GPU: its peaks, and how much of it a launch can fill."""

import functools
import re
from typing import NamedTuple

MEMORY = "memory"

# Dense FLOP per multiprocessor and cycle, from NVIDIA's data sheets. Products of one architecture differ, so they go by
# name. A GeForce accumulates in float32 at half its nominal rate.
_COLUMNS = ("fp64", "fp64 tensor", "fp32", "tf32", "fp16", "bf16", "fp8", "int8")
_PER_CYCLE = {
    r"V100": (64, 64, 128, 0, 1024, 0, 0, 0),
    r"T4": (4, 4, 128, 0, 1024, 0, 0, 2048),
    r"A100|A800|A30": (64, 128, 128, 1024, 2048, 2048, 0, 4096),
    r"A10|A40|RTX A[456]000": (4, 4, 256, 512, 1024, 1024, 0, 2048),
    r"GeForce RTX 30\d0": (4, 4, 256, 256, 512, 512, 0, 2048),
    r"L4|L40S": (4, 4, 256, 512, 1024, 1024, 2048, 2048),
    r"GeForce RTX 40\d0": (4, 4, 256, 256, 512, 512, 1024, 2048),
    r"H100|H200|GH200": (128, 256, 256, 2048, 4096, 4096, 8192, 8192),
    r"B200|GB200": (128, 128, 256, 4096, 8192, 8192, 16384, 16384),
}
# PyTorch's traces lack the highest clock, the memory's bandwidth and the size of the L2 cache.
_DATA_SHEETS = {
    "NVIDIA H100 80GB HBM3": (1.98e9, 3.352e12, 50 << 20),
    "NVIDIA H100 PCIe": (1.755e9, 2.039e12, 50 << 20),
    "NVIDIA H200": (1.98e9, 4.814e12, 60 << 20),
    "NVIDIA A100-SXM4-40GB": (1.41e9, 1.555e12, 40 << 20),
    "NVIDIA A100-PCIE-40GB": (1.41e9, 1.555e12, 40 << 20),
    "NVIDIA A100-SXM4-80GB": (1.41e9, 2.039e12, 40 << 20),
    "NVIDIA A100 80GB PCIe": (1.41e9, 1.935e12, 40 << 20),
}
_MOST_BLOCKS = {(7, 5): 16, (8, 6): 16, (8, 7): 16, (8, 9): 24}
_WARP, _SCHEDULERS, _REGISTER_UNIT, _SHARED_UNIT = 32, 4, 256, 128


class Config(NamedTuple):
    """What each block of a launch takes."""

    threads: int
    registers: int
    shared_bytes: int

    @property
    def warps(self) -> int:
        return -(-self.threads // _WARP)


class Device(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    warps: int
    registers: int
    shared_bytes: int
    blocks: int = 0
    """These four are what one multiprocessor holds. A figure that is unknown is 0."""
    clock_hz: float = 0
    bandwidth: float = 0
    """In bytes per second."""
    cache_bytes: int = 0

    def completed(self) -> "Device | None":
        """None for a slice of a GPU, whose figures may be those of the whole."""
        if "MIG" in self.name or min(self.multiprocessors, self.warps, self.registers, self.shared_bytes) <= 0:
            return None
        device = self._replace(blocks=self.blocks or _MOST_BLOCKS.get(self.capability, 32))
        if self.bandwidth or self.name not in _DATA_SHEETS:
            return device
        clock_hz, bandwidth, cache_bytes = _DATA_SHEETS[self.name]
        return device._replace(clock_hz=clock_hz, bandwidth=bandwidth, cache_bytes=cache_bytes)

    def peak(self, limit: str) -> float:
        """In bytes or FLOP per second, or 0 if it is unknown."""
        if limit == MEMORY:
            return self.bandwidth
        return _per_cycle(self.name).get(limit, 0) * self.multiprocessors * self.clock_hz


class Occupancy(NamedTuple):
    blocks: int
    """That a multiprocessor holds at once."""
    share: float
    """Of its warps."""
    limited_by: str | None


@functools.cache
def _per_cycle(name: str) -> dict[str, int]:
    found = (rates for pattern, rates in _PER_CYCLE.items() if re.search(rf"\b({pattern})\b", name))
    return dict(zip(_COLUMNS, next(found, ()), strict=False))


def _rounded_up(value: int, unit: int) -> int:
    return max(-(-value // unit), 1) * unit


@functools.lru_cache(maxsize=1 << 12)
def occupancy(device: Device, config: Config) -> Occupancy:
    """The highest that the launch can reach. Each scheduler has a quarter of the registers."""
    of_scheduler = device.registers // _SCHEDULERS // _rounded_up(config.registers * _WARP, _REGISTER_UNIT)
    reserved = 1024 if device.capability >= (8, 0) else 0
    limits = {
        "block size": min(device.warps // config.warps, device.blocks),
        "registers": of_scheduler * _SCHEDULERS // config.warps,
        "shared memory": device.shared_bytes // _rounded_up(config.shared_bytes + reserved, _SHARED_UNIT),
    }
    cause = min(limits, key=limits.__getitem__)
    blocks = max(limits[cause], 1)
    share = min(blocks * config.warps / device.warps, 1)
    return Occupancy(blocks, share, cause if share < 1 else None)


def registers_for_more_blocks(device: Device, config: Config) -> int | None:
    blocks = occupancy(device, config).blocks
    fewer = range(config.registers - 1, 15, -1)
    return next((own for own in fewer if occupancy(device, config._replace(registers=own)).blocks > blocks), None)
