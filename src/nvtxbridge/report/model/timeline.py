"""A process's events, in batches of arrays. Apart from process.py, so that a recording's table needs no NumPy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.model.keys import Key, Site

Integers = NDArray[np.int64]


class Ranges(NamedTuple):
    """A batch of one thread's ranges and marks. Times are in ns from the process's origin."""

    thread: int
    keys: list[Key]
    key: Integers
    start: Integers
    duration: Integers
    bytes: Integers
    overlapping: bool = False  # start/end ranges, which need not nest
    sites: Sequence[Site | None] = ()  # none, or one for each of `keys`


class DeviceWork(NamedTuple):
    """A batch of kernels, graphs, copies or fills, each with the name of its range and its own."""

    category: str
    keys: list[Key]
    key: Integers
    symbols: dict[int, str]
    symbol: Integers
    start: Integers
    duration: Integers
    device: Integers
    stream: Integers
    bytes: Integers
    names: Mapping[int, str] = {}  # what the table calls each symbol
    sites: Sequence[Site | None] = ()


class Samples(NamedTuple):
    name: str
    time: Integers
    value: NDArray[np.float64]


Batch = Ranges | DeviceWork | Samples
