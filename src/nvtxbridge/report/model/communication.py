"""What the ranks of a job exchange: one process's side of it, and what is known once all sides are matched."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nvtxbridge.report.model.keys import Frame
from nvtxbridge.report.model.steps import Costs, Place, Steps


class Proof(enum.IntEnum):
    """What the times must show before a channel's nth exchanges count as one."""

    NONE = 0
    """The profiler tells the communicator."""
    ENDS = 1
    """It does not. The exchanges must end together."""
    MEETING = 2
    """They are only gaps between ranges. Their ends must agree far better than their starts."""


class Channel(NamedTuple):
    """Exchanges that all of its members make in one order."""

    identity: Hashable
    size: int = 0
    """Of its members, or 0 if that is unknown."""
    proof: Proof = Proof.NONE
    is_symmetric: bool = False
    """All members give the same number of bytes."""


class Operation(NamedTuple):
    name: str
    part: str = "communication"
    """Where a step has its time. Any other than this is of something that only may be a wait for another rank."""
    shape: str = ""
    """`all-reduce` or `all-gather`, for those that have a bus bandwidth. Others that move as much are the latter."""


class Figures(NamedTuple):
    times: int = 0
    bytes: int | None = None
    ns: int = 0
    exposed_ns: int = 0
    """The part of `ns` that no computation hides. It is known only for the counted steps."""


class Use(NamedTuple):
    """All the exchanges of one operation in one process."""

    operation: Operation
    whole: Figures
    steady: Figures
    frame: Frame | None
    """The range in which most of its exposed time lies."""
    places: dict[Place, int]
    """Where the step's parts have its time, if not under `communication`."""


class Sample(NamedTuple):
    """Single exchanges, as arrays. There is a limit to their number, however long the run is."""

    use: Any
    end: Any
    ns: Any
    exposed_ns: Any
    hidden_tail_ns: Any
    """From its last exposed moment to its end."""
    bytes: Any
    step: Any
    """Among the counted steps, from 0. Others have -1."""
    is_counted: Any


class Links(NamedTuple):
    """Arrays that tell which exchange of the sample is which one of a channel. One that sends to several ranks has
    several links, and one whose partner is unknown has the channel -1."""

    exchange: Any
    channel: Any
    number: Any


@dataclass
class Member:
    """One process's communication or, if it drives several GPUs with NCCL, that of one of them."""

    device: int | None
    began_late: bool
    uses: list[Use]
    channels: list[Channel]
    lengths: list[int]
    """How many exchanges each channel has, whether they are in the sample or not."""
    sample: Sample
    links: Links


@dataclass
class Party:
    """All that the comparison of ranks needs of one process."""

    members: list[Member]
    marker: str | None
    counted: int
    total_ns: int
    parts: Costs
    """Of its counted steps. A part's small places are one entry."""
    surplus: tuple[Place, int] | None
    """What takes longer in the steps in which it hardly communicates, and by how much."""


class Share(NamedTuple):
    """One member's time in a collective."""

    title: str
    rank: int | None
    ns: int
    transfer_ns: int | None


@dataclass
class Collective:
    """One operation, summed over its members. A figure that the profiles cannot tell is None."""

    name: str
    count: int = 0
    bytes: int | None = None
    bus_bandwidth: float | None = None
    """In bytes per second."""
    exposed_transfer_ns: int = 0
    frame: Frame | None = None
    shares: list[Share] = field(default_factory=list, repr=False)

    @property
    def total_ns(self) -> int:
        return sum(share.ns for share in self.shares)

    @property
    def transfer_ns(self) -> int | None:
        known = [share.transfer_ns for share in self.shares if share.transfer_ns is not None]
        return sum(known) if len(known) == len(self.shares) else None

    @property
    def wait_ns(self) -> int | None:
        return None if (transfer_ns := self.transfer_ns) is None else self.total_ns - transfer_ns


@dataclass
class RankSteps:
    """One rank's counted steps, with its waits for the others as the part `rank`."""

    title: str
    rank: int | None
    host: str
    steps: Steps
    unmatched_ns: int = 0
    """The part of its communication that may be either transfer or waiting."""
    late_steps: int = 0
    sampled_steps: int = 0
    """In how many of how many steps the others wait for it."""
    caused_ns: float = 0
    """The others' mean wait in the exchanges at which it is the last."""
    surplus: tuple[Place, int] | None = None

    def per_step(self, *parts: str) -> float:
        return sum(cost.ns for cost in self.steps.of(*parts).values()) / self.steps.counted

    @property
    def wait_ns(self) -> float:
        return self.per_step("rank")

    @property
    def communication_ns(self) -> float:
        return self.per_step("communication")

    @property
    def work_ns(self) -> float:
        return self.steps.total_ns / self.steps.counted - self.per_step("rank", "communication")
