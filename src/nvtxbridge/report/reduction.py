"""Reduces one profile to the summaries of its processes. That needs nothing but its files, so it can run anywhere."""

import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.report import events, forks, runs
from nvtxbridge.report.inputs import why_unreadable
from nvtxbridge.report.model.gpus import Gpu
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.model.steps import Choice
from nvtxbridge.report.readers import formats, recording
from nvtxbridge.report.readers.formats import Format
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.symbols import binaries

if TYPE_CHECKING:
    from nvtxbridge.report.trace.gpu_usage import Busy
    from nvtxbridge.report.trace.tables import Trace


class Summary(NamedTuple):
    """All that stays of a process's events."""

    process: Process
    busy: dict[Gpu, "Busy"]
    steady_busy: dict[Gpu, "Busy"]


class Task(NamedTuple):
    files: list[tuple[Path, Format | None]]
    """Those that hold the profile, in the order in which to try them."""
    request: Request
    keeps_events: bool = False
    only_steps: bool = False
    """For a recording whose totals are known already."""


@dataclass
class Reduced:
    summaries: list[Summary] = field(default_factory=list)
    file: Path | None = None
    """The one that was read, with all of its processes."""
    faults: list[Error] = field(default_factory=list)
    """Of those that were tried before."""
    traces: list["Trace"] = field(default_factory=list)
    chains: dict[str, dict[binaries.Chain, binaries.Resolved]] = field(default_factory=dict)
    """The native sites that another process looked up."""


def _summarize(found: "Trace | Process", choice: Choice) -> Summary:
    if isinstance(found, Process):
        found.source.window = events.window_of(found.source)
        return Summary(found, {}, {})
    from nvtxbridge.report.trace import gpu_usage, passes  # late: they need NumPy

    passes.summarize(found, choice)
    process, steady = found.process, found.process.steady
    return Summary(process, gpu_usage.of(found, process.source), gpu_usage.of(found, steady.source) if steady else {})


def _decode(task: Task, file: Path, format: Format | None) -> Iterable["Trace | Process"]:
    request = task.request
    if format is None:
        raise Error(why_unreadable(file))
    if format != formats.RECORDING or task.only_steps:
        return events.linked(file, format, request)
    return [events.link(recording.Reader(request.by, request.since, request.skip_frames).read_alone(file), request)]


def reduce(task: Task, decode: Callable[[Task, Path, Format | None], Iterable["Trace | Process"]] = _decode) -> Reduced:
    faults = list[Error]()
    for file, format in task.files:
        reduced = Reduced(file=file, faults=faults)
        try:
            for found in decode(task, file, format):
                reduced.summaries.append(summary := _summarize(found, task.request.steps))
                runs.split_off_repeat(summary.process.source)
                forks.note_gpu_work(file, summary.process)
                if task.keeps_events and not isinstance(found, Process):
                    reduced.traces.append(found)
        except Error as error:
            faults.append(error)
        except OSError as error:
            faults.append(Error(f"cannot read {error.filename or file}: {error.strerror or error}"))
        else:
            return reduced
    return Reduced(faults=faults)


@functools.lru_cache(maxsize=1)
def _session(_reading: str) -> binaries.Session:
    """A worker looks each site up once for all the files of one report."""
    return binaries.Session()


def reduce_elsewhere(task: Task, folder: Path, reading: str) -> Reduced:
    """`folder` is the caller's working directory, and `reading` is different for each report."""
    given = {file if os.getcwd() == str(folder) else folder / file: (file, format) for file, format in task.files}
    with binaries.remembering(_session(reading)) as chains:
        reduced = reduce(task._replace(files=[(file, format) for file, (_, format) in given.items()]))
    reduced.chains = {run: dict(own) for run, own in list(chains.items())}
    for file, (name, _) in given.items():
        reduced.faults = [Error(str(fault).replace(str(file), str(name))) for fault in reduced.faults]
    if reduced.file:
        reduced.file = given[reduced.file][0]
        for process in (each for own, *_ in reduced.summaries for each in (own, own.steady) if each):
            process.source.file, process.gaps = str(reduced.file), list(process.gaps)
    return reduced
