"""The evidence on how kernels use the hardware. All of it adds up over launches, paths and processes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from nvtxbridge.report.model.devices import Config, Device, Occupancy, occupancy
from nvtxbridge.report.model.workloads import UNKNOWN, Workload

_Key = TypeVar("_Key")
FEWEST_SAMPLES = 8


class Work(NamedTuple):
    """The sum of some workloads."""

    flops: int
    bytes: int
    is_whole: bool = True
    """False if a recording had no room for some shapes."""
    is_given: bool = False

    @staticmethod
    def of(workload: Workload, times: int) -> "Work":
        return Work(workload.flops * times, workload.bytes * times, workload is not UNKNOWN, workload.is_given)

    @staticmethod
    def merged(parts: "list[Work]") -> "Work":
        flops, size, are_whole, are_given = zip(*parts, strict=True)
        return Work(sum(flops), sum(size), all(are_whole), all(are_given))


class Bound(NamedTuple):
    """The time that some work took, and the least that one limit of the hardware allows."""

    ns: int
    best_ns: float


class Limit(NamedTuple):
    device: Device
    name: str
    """`memory`, or a precision."""


class Kernel(NamedTuple):
    """A function on the GPU, as it was launched."""

    name: str
    mangled: str
    device: Device
    config: Config

    @property
    def occupancy(self) -> Occupancy:
        return occupancy(self.device, self.config)


class Activity(NamedTuple):
    """The sums of the samples of the GPU's counters, each in percent."""

    samples: int = 0
    memory: int = 0
    issue: int = 0
    tensor: int = 0

    def mean(self, unit: str) -> float:
        """As a part of 1."""
        return min(float(getattr(self, unit)) / self.samples / 100, 1)


class Usage(NamedTuple):
    """Of one kernel's launches."""

    times: int
    ns: int
    blocks: int
    filled_ns: float
    """Each launch's time, multiplied by the part of the GPU's warps that it can fill."""
    unfilled_ns: float = 0
    """What long launches of few blocks would save on all multiprocessors, while nothing else ran."""
    activity: Activity = Activity()
    first: int = 0
    """The first one's number among the counted launches of that function."""
    launches_before: int = 0
    """Of any kernel, before the counted ones."""

    @staticmethod
    def merged(parts: "list[Usage]") -> "Usage":
        *sums, activities, firsts, before = zip(*parts, strict=True)
        return Usage._make((*map(sum, sums), added(activities), min(firsts), min(before)))

    @property
    def mean_blocks(self) -> float:
        return self.blocks / self.times


def of_launch(kernel: Kernel, blocks: int, ns: int) -> Usage:
    """For Nsight Compute, which cannot tell what else would have run meanwhile."""
    fill = blocks * kernel.config.warps / (kernel.device.multiprocessors * kernel.device.warps)
    return Usage(1, ns, blocks, ns * min(fill, kernel.occupancy.share))


class Products(NamedTuple):
    """The products that one kernel computed without the full speed of the tensor cores."""

    ns: int
    fast_ns: float
    """What they would take with it."""
    odd_size: int

    @staticmethod
    def merged(parts: "list[Products]") -> "Products":
        ns, fast_ns, odd_sizes = zip(*parts, strict=True)
        return Products(sum(ns), sum(fast_ns), max(odd_sizes))


def added(parts: Sequence[Any]) -> Any:
    """Adds named tuples of one type, field by field."""
    return parts[0]._make(map(sum, zip(*parts, strict=True)))


def by_key(merge: Callable[[list[Any]], Any]) -> Callable[[list[dict[_Key, Any]]], dict[_Key, Any]]:
    """Merges dicts, and the values that they have for one key."""

    def merged(parts: list[dict[_Key, Any]]) -> dict[_Key, Any]:
        values: dict[_Key, list[Any]] = {}
        for part in parts:
            for key, value in part.items():
                values.setdefault(key, []).append(value)
        return {key: merge(own) if own[1:] else own[0] for key, own in values.items()}

    return merged
