"""Turns files and folders into one report."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.report import events, forks, result, runs, writers
from nvtxbridge.report.analysis import folding
from nvtxbridge.report.inputs import Batch, Inputs, why_unreadable
from nvtxbridge.report.model import roles
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.gpus import Gpu
from nvtxbridge.report.model.process import Process, Since, Source
from nvtxbridge.report.model.steps import Choice
from nvtxbridge.report.model.summary import SPLITS
from nvtxbridge.report.readers import formats, recording
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.steady import Steady, parse_choice
from nvtxbridge.report.symbols import binaries

if TYPE_CHECKING:
    from nvtxbridge.report.trace.gpu_usage import Busy, Usage
    from nvtxbridge.report.trace.tables import Trace

Progress = Callable[[int, int], None]
_MOST_LEFT_OUT = 5
_MOST_TIMELINES = 100  # with more recordings, their totals give the steps


def parse_since(text: str) -> Since:
    name, _, number = text.rpartition(":")
    if not (name and number.isdecimal() and int(number) >= 1):
        raise Error(f"--from takes NAME:N with N from 1 up, such as step:2, and not {text}")
    return Since(name, int(number))


def _parse_skip_frames(text: str | None) -> re.Pattern[str] | None:
    """An empty text matches no frame, where an empty regular expression would match all."""
    try:
        return None if text is None else re.compile(text or "(?!)")
    except re.error as error:
        raise Error(f"--skip-frames takes a regular expression, and {text} is none: {error}") from error


class _Reduced(NamedTuple):
    """All that stays of a process's events."""

    process: Process
    busy: dict[Gpu, "Busy"]
    steady_busy: dict[Gpu, "Busy"]


def _summarize(found: "Trace | Process", choice: Choice) -> _Reduced:
    if isinstance(found, Process):
        return _Reduced(found, {}, {})
    from nvtxbridge.report.trace import gpu_usage, passes  # late: they need NumPy

    passes.summarize(found, choice)
    process, steady = found.process, found.process.steady
    return _Reduced(process, gpu_usage.of(found, process.source), gpu_usage.of(found, steady.source) if steady else {})


class _Loading:
    def __init__(self, inputs: Inputs, request: Request, keeps_events: bool, reads_timelines: bool) -> None:
        self._inputs, self._request, self._keeps_events = inputs, request, keeps_events
        self._builder = Builder(request.by)
        self._recordings = recording.Reader(request.by, request.since, request.skip_frames)
        self._traces, self.steady = events.Traces(request), Steady(request.by, request.steps)
        self._reads_timelines = reads_timelines
        self._usages: tuple[Usage, Usage] | None = None
        """Of the whole run, and of its steady part."""
        self._notes = list(inputs.notes)
        self._faults: list[Error] = []
        self._sources: list[Source] = []
        self._read_any = False

    def _read(self, file: Path) -> list[_Reduced]:
        """All of a file's processes or none."""
        format, summaries, kept = self._inputs.formats[file], [], []
        if format is None:
            raise Error(why_unreadable(file))
        if format is formats.RECORDING:
            decoded = iter([events.link(self._recordings.read(file), self._request)])
        else:
            decoded = events.linked(file, format, self._request)
        for found in decoded:
            summaries.append(summary := _summarize(found, self._request.steps))
            runs.split_off_repeat(summary.process.source)
            forks.note_gpu_work(file, summary.process)
            if self._keeps_events and not isinstance(found, Process):
                kept.append(found)
        if format is not formats.NCU:
            self._traces.add(file, format, min((s.process.source.rank or 0 for s in summaries), default=0), kept)
        return summaries

    def _read_first_whole(self, files: list[Path]) -> list[_Reduced]:
        faults: list[Error] = []
        for file in files:
            try:
                summaries = self._read(file)
            except Error as error:
                faults.append(error)
            except OSError as error:
                faults.append(Error(f"cannot read {error.filename or file}: {error.strerror or error}"))
            else:
                self._notes += (f"{fault}. Read {file} instead." for fault in faults)
                self._read_any = True
                return summaries
        self._faults.append(faults[-1])
        return []

    def add(self, batch: Batch, on_profile: Callable[[], None]) -> None:
        summaries = []
        for files in batch.profiles:
            on_profile()
            summaries += self._read_first_whole(files)
        sources = [process.source for process, *_ in summaries]
        roles.assign(sources, batch.run_has_ranks or any(source.rank is not None for source in sources))
        self._sources += sources
        self._recordings.add_up()
        for process, *_ in summaries:
            self._builder.add(process)
            if not process.source.is_helper:
                self.steady.add(process.source, self._with_steps(process))
        if any(summary.busy for summary in summaries):
            self._add_usage(summaries)
        if self._recordings.is_full:
            self._add_sums()

    def _add_usage(self, summaries: list[_Reduced]) -> None:
        from nvtxbridge.report.trace.gpu_usage import Usage

        whole, steady = self._usages = self._usages or (Usage(), Usage())
        whole.add([(process.source, busy) for process, busy, _ in summaries])
        mains = [summary for summary in summaries if not summary.process.source.is_helper]
        steady.add([(process.steady.source, busy) for process, _, busy in mains if process.steady])

    def _with_steps(self, process: Process) -> Process:
        """A recording's timeline gives its steps, if that is short or certain steps are asked for."""
        source, request = process.source, self._request
        is_wanted = request.steps.restricts or (source.has_short_timeline and self._reads_timelines)
        if process.steps or source.format != "recording" or not source.elapsed or not is_wanted:
            return process
        (found,) = events.linked(Path(source.file), formats.RECORDING, request)
        return _summarize(found, request.steps).process

    def _add_sums(self) -> None:
        for source, paths in self._recordings.take_sums():
            self._builder.add_sum(source, paths)

    def _losses(self) -> Iterator[str]:
        yield from self._inputs.losses
        yield from (f"Left out: {fault}." for fault in self._faults[:_MOST_LEFT_OUT])
        if self._faults[_MOST_LEFT_OUT:]:
            yield f"Left out: {len(self._faults) - _MOST_LEFT_OUT} more files that cannot be read."
        planned, found = max(self._inputs.repeats.values(), default=1), {source.repeat for source in self._sources}
        if len(found) < planned > 1:
            yield f"Only {len(found)} of the run's {planned} repeats left a profile."

    def _note_since(self, since: Since) -> None:
        most = max((source.since_found or 0 for source in self._sources), default=0)
        if most < since.number:
            has = f"has only {most} of" if most else "has no range called"
            cause = f"the run {has} {since.name}"
            if any(source.timeline_end_ns is not None for source in self._sources):
                cause = f"the timeline was cut, and until then {has} {since.name}. Record with a higher --limit"
            raise Error(f"--from {since.name}:{since.number}: {cause}")
        note = f"Only what began with or after call {since.number} of {since.name} is counted."
        found = [source.since_found or 0 for source in self._sources if source.since_found or not source.is_helper]
        if short := sum(count < since.number for count in found):
            note += f" {short} of {len(found)} processes never got that far, and are left out."
        if len(found) < len(self._sources):
            note += " Processes without that range are left out."
        self._notes.append(note)

    def finish(self, fold: bool, shows_whole_run: bool) -> result.Report:
        if self._faults and not self._read_any:
            raise self._faults[0]
        self._add_sums()
        if self._request.since:
            self._note_since(self._request.since)
        report = self._builder.finish(self._notes, list(self._losses()), folding.families if fold else None)
        self.steady.attach_to(report)
        for each, usage in zip((report, report.steady), self._usages or (), strict=False):
            if each:
                each.gpus = usage.by_gpu()
        if self._request.steps.restricts and report.steady:
            report = report.steady
        report.shows_whole_run = shows_whole_run
        return result.finished(report, self._traces)


def _shows_instructions(written_as: str | None, by: str) -> bool:
    return written_as in (None, "json", "html") or (written_as == "table" and by == "line")


def load(
    *paths: str | os.PathLike[str],
    run: str | None = None,
    progress: Progress | None = None,
    by: str = "name",
    since: str | None = None,
    fold: bool = False,
    written_as: str | None = None,
    steps: str | None = None,
    marker: str | None = None,
    skip_frames: str | None = None,
) -> result.Report:
    """Read recordings, reports of Nsight, traces of PyTorch's profiler, and folders of them.

    Of a folder with several runs' recordings, the newest run is read, or the one that `run` names, or "all".
    `by`, `fold`, `steps`, `marker` and `skip_frames` mean what the options of those names mean, and `since` is --from.
    `progress(done, total)` is called as files are read. With the name of a format in `written_as`, it reads just what
    that format shows. A file that cannot be read is named in `Report.losses`; if that leaves none, it raises
    nvtxbridge.Error.
    """
    if not paths:
        raise TypeError("load() needs a path")
    if "" in paths:  # as from a shell variable that is not set; Path would make it the current folder
        raise Error("a path is empty")
    if by not in SPLITS:
        raise Error(f"cannot split the rows by {by}; use one of {', '.join(SPLITS)}")
    request = Request(by, None if since is None else parse_since(since), _shows_instructions(written_as, by))
    request.steps, request.skip_frames = parse_choice(steps, marker), _parse_skip_frames(skip_frames)
    try:
        inputs = Inputs([Path(path) for path in paths], run)
        batches = inputs.batches()
    except OSError as error:
        raise Error(f"cannot read {error.filename or 'the input'}: {error.strerror or error}") from error
    total = sum(len(batch.profiles) for batch in batches)

    def read_all() -> _Loading:
        # One profile's events are in memory at once anyway.
        keeps_events = written_as in writers.WITH_EVENTS and total == 1
        reads_timelines = total <= _MOST_TIMELINES and written_as not in ("trace", "sites")  # these show no steps
        loading = _Loading(inputs, request, keeps_events, reads_timelines)
        done = itertools.count()
        for batch in batches:
            loading.add(batch, lambda: progress(next(done), total) if progress else None)
        return loading

    with binaries.remembering():
        loading = read_all()
        if choice := loading.steady.common_choice():
            request.steps = choice
            loading = read_all()
    return loading.finish(fold, shows_whole_run=steps == "all" or since is not None)
