"""Where on the timeline the warps' passes through device regions belong: inside the launch that made them."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model.inside import BY_FUNCTION, Pass
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.timeline import DeviceWork, Ranges


class _Span(NamedTuple):
    start: int
    duration: int


class Placer:
    """Give it each batch of a process, and then take `placed`."""

    def __init__(self, passes: list[Pass]) -> None:
        self._launches: dict[tuple[Key, int, int], list[Pass]] = collections.defaultdict(list)
        for each in passes:
            self._launches[each.region.kernel, each.launch, each.grid].append(each)
        self._needed: dict[Key, int] = {}
        for kernel, launch, _ in self._launches:
            self._needed[kernel] = max(launch + 1, self._needed.get(kernel, 0))
        self._on_host: dict[Key, list[_Span]] = collections.defaultdict(list)
        self._on_gpu: dict[Key, list[_Span]] = collections.defaultdict(list)

    def add(self, batch: Ranges | DeviceWork) -> None:
        if isinstance(batch, DeviceWork) and batch.category != "kernel":
            return
        is_host = isinstance(batch, Ranges)
        for kernel, needed in self._needed.items():
            if isinstance(batch, DeviceWork) and kernel.kind == BY_FUNCTION:
                matches = np.isin(batch.symbol, [n for n, name in batch.symbols.items() if name == kernel.name])
            else:
                matches = np.isin(batch.key, [index for index, key in enumerate(batch.keys) if key == kernel])
            spans = (self._on_host if is_host else self._on_gpu)[kernel]
            spans += map(_Span, batch.start[matches].tolist(), batch.duration[matches].tolist())
            spans.sort()
            del spans[needed if is_host else len(spans) :]

    def _span(self, kernel: Key, launch: int, length: int, is_on_gpu: bool) -> _Span | None:
        if kernel.kind == BY_FUNCTION:
            return next(iter(self._on_gpu[kernel]), None)
        if launch >= len(self._on_host[kernel]):
            return None
        start, duration = self._on_host[kernel][launch]
        if not is_on_gpu:
            return _Span(start, duration)
        runs = [run for run in self._on_gpu[kernel] if start <= run.start <= start + duration]
        # The range may begin with a compilation, but it ends just after the kernel.
        at_end = _Span(start + max(duration - length, 0), min(duration, length))
        return max(runs, key=lambda run: run.duration, default=at_end)

    def placed(self) -> Iterator[tuple[Pass, bool]]:
        """Each pass with the timeline's times, and whether its launch is on the timeline at all."""
        free = 0
        for (kernel, launch, _), passes in self._launches.items():
            first = min(each.start_ns for each in passes)
            length = max(each.start_ns + each.duration_ns for each in passes) - first
            found = self._span(kernel, launch, length, bool(passes[0].region.every))
            span = found or _Span(free, length)
            free += 0 if found else length
            room = min(span.duration, length)  # two clocks never quite agree
            for each in sorted(passes, key=lambda each: (each.start_ns, -each.duration_ns, len(each.region.path))):
                start, end = ((each.start_ns + ns - first) * room // max(length, 1) for ns in (0, each.duration_ns))
                yield each._replace(start_ns=span.start + start, duration_ns=end - start), found is not None
