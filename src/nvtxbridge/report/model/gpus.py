"""Physical GPUs."""

from typing import NamedTuple


class Gpu(NamedTuple):
    identity: str
    """The same for all processes that use this GPU, and for no other GPU."""
    number: int
    """Among those of its machine."""


class GpuUsage(NamedTuple):
    number: int
    rank: int | None
    pid: int
    """These two are of one of its processes, and tell apart the GPUs of several machines."""
    busy_ns: int
    """The time in which it worked for any process."""
    wall_ns: int
    """The time that the main processes of its profiles cover."""
    users: int
    """How many main processes use it at the same time."""

    @property
    def share(self) -> float:
        return self.busy_ns / self.wall_ns if self.wall_ns else 0.0


def titles(gpus: list[GpuUsage]) -> list[str]:
    """As short as they can be while they differ."""
    for detail in ("", " of rank {0.rank}", " of process {0.pid}"):
        found = [f"GPU {gpu.number}{detail.format(gpu)}" for gpu in gpus]
        if len(set(found)) == len(found) and not any(title.endswith("None") for title in found):
            return found
    return [f"GPU {gpu.number} of profile {place}" for place, gpu in enumerate(gpus, 1)]
