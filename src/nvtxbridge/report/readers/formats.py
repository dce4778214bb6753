"""The formats that can be read. They are told apart by their content, and a reader is imported only when it is needed,
since NumPy takes longer to import than a recording to read."""

import contextlib
import importlib
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers import recording
from nvtxbridge.report.readers.request import Request

if TYPE_CHECKING:
    from nvtxbridge.report.trace.tables import Trace

_HEAD_BYTES = 1 << 20
_FARTHEST_NS, _MOST_DEVICES = 1 << 62, 1 << 22  # an old trace has a pid in place of the device
# Other tools write Chrome's trace format too, but not with these keys or categories.
_OF_KINETO = (
    rb'(?s)"schemaVersion"\s*:.*"(deviceProperties|distributedInfo|traceEvents)"\s*:'
    rb'|"cat"\s*:\s*"(cpu_op|user_annotation|python_function|cuda_runtime)"'
)


def _check_bounds(trace: "Trace", file: Path) -> None:
    """The passes subtract times from each other, and index by the device."""
    from nvtxbridge.report.trace.arrays import extent

    if not 0 <= (origin := trace.process.source.origin_ns) < _FARTHEST_NS:
        raise Error(f"{file} is damaged: it would have begun {origin:,} ns after 1970")
    ranges, calls, work = trace.ranges, trace.calls, trace.work
    for times in (ranges.start, ranges.end, calls.start, calls.end, work.start, work.end):
        if len(times) and abs(time := max(extent(times), key=abs)) >= _FARTHEST_NS:
            raise Error(f"{file} is damaged: it has an event at {time:,} ns")
    if len(work) and not -1 <= (device := max(extent(work.device), key=abs)) < _MOST_DEVICES:
        raise Error(f"{file} is damaged: it has work on GPU {device}")


class Format(NamedTuple):
    reader: str
    """A module in this package, and its function that takes the file and the request."""
    start: bytes
    """A pattern for the file's first bytes."""
    confirm: Callable[[Path], bool] = bool

    def read(self, file: Path, request: Request) -> Iterator["Trace | Process"]:
        module, function = self.reader.split(":")
        for found in getattr(importlib.import_module(f"{__package__}.{module}"), function)(file, request):
            if not isinstance(found, Process):
                _check_bounds(found, file)
            yield found


def _is_ncu_report(file: Path) -> bool:
    from nvtxbridge.report.readers.ncu.file import is_report

    return is_report(file)


def _is_kineto_trace(file: Path) -> bool:
    with file.open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    with contextlib.suppress(zlib.error):
        head = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)  # gzip
    return bool(re.search(_OF_KINETO, head))


RECORDING = Format("recording.timeline:read", recording.MAGIC)
NSYS_EXPORT = Format("nsys.processes:read_export", b"SQLite format 3\0")
NSYS_REPORT = Format("nsys.processes:read_report", b"NVIDIA Tegra Profiler Report")
NCU = Format("ncu.launches:read", rb"NVR\0|\x28\xb5\x2f\xfd", _is_ncu_report)
KINETO = Format("kineto:read", rb"(\xef\xbb\xbf)?\s*\{|\x1f\x8b", _is_kineto_trace)
FORMATS = [RECORDING, NSYS_EXPORT, NSYS_REPORT, NCU, KINETO]


def format_of(file: Path) -> Format | None:
    with file.open("rb") as opened:
        start = opened.read(32)
    return next((known for known in FORMATS if re.match(known.start, start) and known.confirm(file)), None)
