"""Turns files and folders into one report."""

import collections
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from nvtxbridge._messages import Error
from nvtxbridge.report import events, reduction, result, scheduling, writers
from nvtxbridge.report.analysis import folding
from nvtxbridge.report.inputs import Batch, Inputs
from nvtxbridge.report.model import roles
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.process import Process, Since, Source
from nvtxbridge.report.model.summary import SPLITS
from nvtxbridge.report.readers import formats, recording
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.reduction import Reduced, Summary, Task
from nvtxbridge.report.scheduling import Pending
from nvtxbridge.report.steady import Steady, parse_choice
from nvtxbridge.report.symbols import binaries

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from nvtxbridge.report.trace.gpu_usage import Usage

_T = TypeVar("_T")
Progress = Callable[[float, int], None]
_MOST_LEFT_OUT = 5
_MOST_TIMELINES = 100  # with more recordings, their totals give the steps


def parse_since(text: str) -> Since:
    name, _, number = text.rpartition(":")
    if not (name and re.fullmatch(r"\d{1,18}", number) and int(number) >= 1):
        raise Error(f"--from takes NAME:N with N from 1 up, such as step:2, and not {text}")
    return Since(name, int(number))


def _parse_skip_frames(text: str | None) -> re.Pattern[str] | None:
    """An empty text matches no frame, where an empty regular expression would match all."""
    try:
        return None if text is None else re.compile(text or "(?!)")
    except re.error as error:
        raise Error(f"--skip-frames takes a regular expression, and {text} is none: {error}") from error


def _within_files(progress: Progress, total: int) -> Iterator[Callable[[float], None]]:
    """For one file after the other, a function that takes the part of it that is done."""

    def tell(earlier: int, part: float) -> None:
        progress(earlier + part, total)

    return (functools.partial(tell, earlier) for earlier in range(total))


class _Loading:
    def __init__(self, inputs: Inputs, task: Task, reads_timelines: bool, scheduler: scheduling.Scheduler) -> None:
        """`task` is that of every profile, but for its files."""
        self._inputs, self._task, self._request, self._scheduler = inputs, task, task.request, scheduler
        request = task.request
        self._builder = Builder(request.by)
        self._recordings = recording.Reader(request.by, request.since, request.skip_frames)
        self._traces, self.steady = events.Traces(request), Steady(request.by, request.steps)
        self._reads_timelines = reads_timelines
        self._usages: tuple[Usage, Usage] | None = None
        """Of the whole run, and of its steady part."""
        self._notes = list(inputs.notes)
        self._faults: list[Error] = []
        self.sources: list[Source] = []
        self._without_steps: list[Source] = []
        """The recordings whose timelines are still to be read."""
        self._read_any = False
        self._joins_studies = not {formats.NSYS_REPORT, formats.NSYS_EXPORT}.isdisjoint(inputs.formats.values())

    def _totals(self, _task: Task, file: Path, _format: object) -> list[Process]:
        return list(filter(None, [self._recordings.read_totals(file)]))

    def _start(self, files: list[Path], tell: Callable[[float], None]) -> Pending:
        """Recordings' totals are added up here, which is quicker than to hand them over."""
        task = self._task._replace(files=[(file, self._inputs.formats[file]) for file in files])
        if task.files[0][1] is formats.RECORDING and not (
            task.request.since or task.request.by in recording.BY_TIMELINE
        ):
            reduced = reduction.reduce(task, self._totals)
            if reduced.summaries or reduced.faults:
                return scheduling.done(reduced)
        return self._scheduler.start(task, tell)

    def _in_order(self, started: Iterator[tuple[_T, list[Pending]]]) -> Iterator[tuple[_T, list[Pending]]]:
        """Whichever file is read first, they are added in one order. So that does not change the result."""
        waiting = collections.deque[tuple[_T, list[Pending]]]()
        for entry in started:
            waiting.append(entry)
            while waiting and (len(waiting) > self._scheduler.ahead or all(each.is_done() for each in waiting[0][1])):
                yield waiting.popleft()
        while waiting:
            yield waiting.popleft()

    def _take(self, reduced: Reduced) -> list[Summary]:
        if not (file := reduced.file):
            self._faults.append(reduced.faults[-1])
            return []
        self._notes += (f"{fault}. Read {file} instead." for fault in reduced.faults)
        self._read_any = True
        if (format := self._inputs.formats[file]) and format is not formats.NCU:
            lowest_rank = min((process.source.rank or 0 for process, *_ in reduced.summaries), default=0)
            self._traces.add(file, format, lowest_rank, reduced.traces)
        return reduced.summaries

    def read(self, batches: list[Batch], progress: Progress) -> None:
        done, total = itertools.count(1), sum(len(batch.profiles) for batch in batches)
        progress(0, total)
        tells = _within_files(progress, total)
        started = ((batch, [self._start(files, next(tells)) for files in batch.profiles]) for batch in batches)
        for batch, pending in self._in_order(started):
            summaries = []
            for each in pending:
                summaries += self._take(each.result())
                if (count := next(done)) < total:
                    progress(count, total)
            self._add(summaries, batch.run_has_ranks)
        task = self._task._replace(keeps_events=False, only_steps=True)
        tasks = ((own, task._replace(files=[(Path(own.file), formats.RECORDING)])) for own in self._without_steps)
        if total := len(self._without_steps):
            progress(0, total)
        tells = _within_files(progress, total)
        for count, (source, (timeline,)) in enumerate(
            self._in_order((own, [self._scheduler.start(task, next(tells))]) for own, task in tasks), 1
        ):
            reduced = timeline.result()
            if count < total:
                progress(count, total)
            self._faults += reduced.faults
            self.steady.add(source, reduced.summaries[0].process if reduced.summaries else Process(source))

    def _add(self, summaries: list[Summary], run_has_ranks: bool) -> None:
        if self._joins_studies and summaries and summaries[0].process.source.format == "ncu":
            for process, *_ in summaries:
                self._builder.add_counters(process)
            return
        processes = [process for process, *_ in summaries]
        sources = [process.source for process in processes]
        roles.assign(sources, run_has_ranks or any(source.rank is not None for source in sources))
        self.sources += sources
        self._recordings.add_up(processes)
        for process in processes:
            self._builder.add(process)
            if process.source.is_helper:
                continue
            if self._needs_timeline(process):
                self._without_steps.append(process.source)
            else:
                self.steady.add(process.source, process)
        if any(summary.busy for summary in summaries):
            self._add_usage(summaries)
        if self._recordings.is_full:
            self._add_sums()

    def _add_usage(self, summaries: list[Summary]) -> None:
        from nvtxbridge.report.trace.gpu_usage import Usage

        whole, steady = self._usages = self._usages or (Usage(), Usage())
        whole.add([(process.source, busy) for process, busy, _ in summaries])
        mains = [summary for summary in summaries if not summary.process.source.is_helper]
        steady.add([(process.steady.source, busy) for process, _, busy in mains if process.steady])

    def _needs_timeline(self, process: Process) -> bool:
        """A recording's timeline gives its steps, if that is short or certain steps are asked for."""
        source = process.source
        is_wanted = self._request.steps.restricts or (source.has_short_timeline and self._reads_timelines)
        return is_wanted and source.format == "recording" and bool(source.elapsed) and not process.steps

    def _add_sums(self) -> None:
        for source, paths in self._recordings.take_sums():
            self._builder.add_sum(source, paths)

    def _losses(self) -> Iterator[str]:
        yield from self._inputs.losses
        yield from (f"Left out: {fault}." for fault in self._faults[:_MOST_LEFT_OUT])
        if self._faults[_MOST_LEFT_OUT:]:
            yield f"Left out: {len(self._faults) - _MOST_LEFT_OUT} more files that cannot be read."
        planned, found = max(self._inputs.repeats.values(), default=1), {source.repeat for source in self.sources}
        if len(found) < planned > 1:
            yield f"Only {len(found)} of the run's {planned} repeats left a profile."

    def _note_since(self, since: Since) -> None:
        most = max((source.since_found or 0 for source in self.sources), default=0)
        if most < since.number:
            has = f"has only {most} of" if most else "has no range called"
            cause = f"the run {has} {since.name}"
            if any(source.timeline_end_ns is not None for source in self.sources):
                cause = f"the timeline was cut, and until then {has} {since.name}. Record with a higher --limit"
            raise Error(f"--from {since.name}:{since.number}: {cause}")
        note = f"Only what began with or after call {since.number} of {since.name} is counted."
        found = [source.since_found or 0 for source in self.sources if source.since_found or not source.is_helper]
        if short := sum(count < since.number for count in found):
            note += f" {short} of {len(found)} processes never got that far, and are left out."
        if len(found) < len(self.sources):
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
    jobs: int | None = None,
    scheduler: str | None = None,
    executor: "Executor | None" = None,
) -> result.Report:
    """Read recordings, reports of Nsight, traces of PyTorch's profiler, and folders of them.

    Of a folder with several runs, the newest run is read, or the one that `run` names, or "all".
    `by`, `fold`, `steps`, `marker`, `skip_frames`, `jobs` and `scheduler` mean what the options of those names mean,
    and `since` is --from. With `executor`, the files are read on that, whose workers must see the same paths.
    `progress(done, total)` is called as files are read; within a long file, `done` has a fraction. With the name of a
    format in `written_as`, it reads just what that format shows. A file that cannot be read is named in
    `Report.losses`; if that leaves none, it raises nvtxbridge.Error.
    """
    if not paths:
        raise TypeError("load() needs a path")
    if "" in paths:  # as from a shell variable that is not set; Path would make it the current folder
        raise Error("a path is empty")
    if by not in SPLITS:
        raise Error(f"cannot split the rows by {by}; use one of {', '.join(SPLITS)}")
    if [jobs, scheduler, executor].count(None) < 2:
        raise Error("give only one of jobs, scheduler and executor")
    if jobs is not None and jobs < 1:
        raise Error(f"jobs must be at least 1, not {jobs}")
    request = Request(by, None if since is None else parse_since(since), _shows_instructions(written_as, by))
    request.steps, request.skip_frames = parse_choice(steps, marker), _parse_skip_frames(skip_frames)
    try:
        inputs = Inputs([Path(path) for path in paths], run)
        batches = inputs.batches()
    except OSError as error:
        raise Error(f"cannot read {error.filename or 'the input'}: {error.strerror or error}") from error
    total = sum(len(batch.profiles) for batch in batches)
    # One profile's events are in memory at once anyway.
    task = Task([], request, keeps_events=written_as in writers.WITH_EVENTS and total == 1)
    reads_timelines = total <= _MOST_TIMELINES and written_as not in ("trace", "sites")  # these show no steps

    def count_jobs() -> int:
        firsts = (files[0] for batch in batches for files in batch.profiles)
        return min(jobs, total) if jobs else scheduling.default_jobs((file, inputs.formats[file]) for file in firsts)

    with contextlib.ExitStack() as stack:
        stack.enter_context(binaries.remembering())
        if scheduler is not None:
            executor = stack.enter_context(scheduling.dask_executor(scheduler))
        readers = stack.enter_context(scheduling.Scheduler(count_jobs, executor))

        def read_all() -> _Loading:
            loading = _Loading(inputs, task, reads_timelines, readers)
            loading.read(batches, progress or (lambda done, total: None))
            return loading

        loading = read_all()
        if inputs.drop_other_runs(loading.sources, run):
            batches = inputs.batches()
            del loading
            loading = read_all()
        if choice := loading.steady.common_choice():
            request.steps = choice
            del loading
            loading = read_all()
    return loading.finish(fold, shows_whole_run=steps == "all" or since is not None)
