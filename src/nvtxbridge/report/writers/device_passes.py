"""Where on the timeline the warps' passes through device regions belong: inside the launch that made them."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from nvtxbridge.report.model.inside import BY_FUNCTION, Pass
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.trace.tables import KERNEL, Ranges, Trace, Work


class _Span(NamedTuple):
    start: int
    duration: int


def _spans(events: Ranges | Work) -> list[_Span]:
    return sorted(map(_Span, events.start.tolist(), (events.end - events.start).tolist()))


def _runs_on_gpu(trace: Trace, kernel: Key) -> list[_Span]:
    if kernel.kind == BY_FUNCTION:
        matches = trace.work_where(lambda name: name.short == kernel.name)
    else:
        matches = trace.work_owned_by(lambda key: key == kernel)
    return _spans(trace.work[matches & (trace.work.sort == KERNEL)])


def _launches(trace: Trace, kernel: Key) -> list[_Span]:
    return _spans(trace.ranges[trace.ranges_where(lambda style: style.key == kernel)])


class Placer:
    def __init__(self, trace: Trace) -> None:
        self._launches: dict[tuple[Key, int, int], list[Pass]] = collections.defaultdict(list)
        for each in trace.device_passes:
            self._launches[each.region.kernel, each.launch, each.grid].append(each)
        kernels = {kernel for kernel, *_ in self._launches}
        self._on_host = {kernel: _launches(trace, kernel) for kernel in kernels}
        self._on_gpu = {kernel: _runs_on_gpu(trace, kernel) for kernel in kernels}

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
