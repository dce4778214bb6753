"""The events of a report, for the formats that show a timeline."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from nvtxbridge._messages import Error
from nvtxbridge.report import forks
from nvtxbridge.report.model.process import Process, Source
from nvtxbridge.report.model.windows import Window
from nvtxbridge.report.readers.bridge import step_counts
from nvtxbridge.report.readers.formats import RECORDING, Format
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.symbols import binaries

if TYPE_CHECKING:
    from nvtxbridge.report.trace.tables import Trace


def process_of(found: "Trace | Process") -> Process:
    return found if isinstance(found, Process) else found.process


def window_of(source: Source) -> Window | None:
    count = step_counts.beside(Path(source.file), source.pid)
    return count.window if count else None


def link(found: "Trace | Process", request: Request) -> "Trace | Process":
    if not isinstance(found, Process):
        from nvtxbridge.report.trace import collected_window, passes  # late: they need NumPy

        collected_window.cut(found, window_of(found.process.source))
        found.by_shape = request.by == "shape"
        passes.link(found, request.since)
    return found


def linked(file: Path, format: Format, request: Request) -> Iterator["Trace | Process"]:
    """A file's processes. Those that have a timeline come as a Trace whose events are tied to each other."""
    recorded = set() if format == RECORDING else forks.recorded_pids(file)
    for found in format.read(file, request):
        if forks.keep(process_of(found), recorded):
            yield link(found, request)


def _by_rank(traces: list["Trace"]) -> list["Trace"]:
    return sorted(traces, key=lambda trace: trace.process.source.rank or 0)


class Traces:
    """A job's events need not fit into memory. So unless a file's were kept, it is read again when its turn comes."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._files: list[tuple[int, Path, Format, list[Trace]]] = []

    def add(self, file: Path, format: Format, lowest_rank: int, kept: list["Trace"]) -> None:
        self._files.append((lowest_rank, file.absolute(), format, kept))

    def _read_again(self, file: Path, format: Format) -> list["Trace"]:
        try:
            traces = [found for found in linked(file, format, self._request) if not isinstance(found, Process)]
        except OSError as error:
            raise Error(f"cannot read {file} again, for its timeline: {error.strerror or error}") from error
        if self._request.steps.restricts:
            from nvtxbridge.report.trace import passes

            for trace in traces:
                passes.summarize(trace, self._request.steps)
        return traces

    def __iter__(self) -> Iterator["Trace"]:
        session = binaries.Session()
        for _, file, format, traces in sorted(self._files, key=lambda entry: entry[0]):
            with binaries.remembering(session):
                traces = traces or self._read_again(file, format)
            yield from _by_rank(traces)
