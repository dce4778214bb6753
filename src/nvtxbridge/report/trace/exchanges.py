"""A process's exchanges with other ranks, in one form for all libraries.

An exchange is a collective, or the sends and receives that are completed together."""

from dataclasses import dataclass, field

import numpy as np

from nvtxbridge.report.model.communication import Channel, Operation
from nvtxbridge.report.trace.arrays import NONE, Integers, Table, column, joined

# ruff: noqa: RUF009 (`column` returns a dataclass field)

_SHAPES = {"allreduce": "all-reduce", **dict.fromkeys(("allgather", "reducescatter", "alltoall"), "all-gather")}


@dataclass
class Exchanges(Table):
    begun: Integers = column()
    """The moment on the host that tells its step."""
    operation: Integers = column()
    bytes: Integers = column()
    """NONE where they are unknown."""
    path: Integers = column()
    device: Integers = column()
    """NONE for one that the host carries out."""


@dataclass
class Stretches(Table):
    """When the exchanges took time. Each has at least one."""

    start: Integers = column()
    end: Integers = column()
    exchange: Integers = column()


@dataclass
class Links(Table):
    """Those of one channel are in the order in which the program made them."""

    exchange: Integers = column()
    channel: Integers = column()


def collective(name: str) -> Operation:
    word = name.lower().removeprefix("nccl").removeprefix("mpi_").removeprefix("gloo:").removesuffix("_block")
    return Operation(name, shape=_SHAPES.get(word.replace("_", ""), ""))


def between(communicator: str, sender: int, receiver: int) -> Channel:
    """Tags are left out. Messages that overtake each other nearly always belong to one exchange."""
    return Channel((communicator, sender, receiver), size=len({sender, receiver}))


@dataclass
class Found:
    exchanges: Exchanges = field(default_factory=Exchanges)
    stretches: Stretches = field(default_factory=Stretches)
    links: Links = field(default_factory=Links)
    operations: dict[Operation, int] = field(default_factory=dict)
    channels: dict[Channel, int] = field(default_factory=dict)

    def operation(self, operation: Operation) -> int:
        return self.operations.setdefault(operation, len(self.operations))

    def channel(self, channel: Channel | None) -> int:
        return NONE if channel is None else self.channels.setdefault(channel, len(self.channels))

    def add(self, exchanges: Exchanges, stretches: Stretches, links: Links) -> None:
        stretches.exchange, links.exchange = (
            rows + len(self.exchanges) for rows in (stretches.exchange, links.exchange)
        )
        self.exchanges = joined([self.exchanges, exchanges])
        self.stretches, self.links = joined([self.stretches, stretches]), joined([self.links, links])

    def add_on_host(
        self, start: Integers, end: Integers, operation: Integers, channel: Integers, path: Integers
    ) -> None:
        """For exchanges that have one stretch and one link each, and no known size."""
        rows, unknown = np.arange(len(start)), np.full(len(start), NONE)
        self.add(Exchanges(start, operation, unknown, path, unknown), Stretches(start, end, rows), Links(rows, channel))
