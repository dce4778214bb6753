"""Decides which GPU work belongs to a call of a function that JAX compiled."""

from collections.abc import Iterator

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.trace import matching
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, distinct, first_known, groups, look_up
from nvtxbridge.report.trace.intervals import open_at
from nvtxbridge.report.trace.tables import KERNEL, Style, Trace

_MOST_TRIES = 50  # for each kernel. Calls that are one loop each can be told apart in too many ways.

_Spans = list[tuple[int, int]]


def _is_call(style: Style) -> bool:
    return style.framework == "jax" and style.key.kind == "kernel" and style.domain is None


def has_any(trace: Trace) -> bool:
    return len(trace.work) > 0 and any(map(_is_call, trace.styles.values()))


def name_of(style: Style) -> str:
    """As the connector gave it."""
    return decode(style.label) if style.label else style.key.name


def owns(trace: Trace) -> Flags:
    """For each piece of work: whether such a call is its owner."""
    if not has_any(trace):
        return np.zeros(len(trace.work), bool)
    is_call = np.zeros(len(trace.scopes), bool)
    is_call[: len(trace.ranges)] = trace.ranges_where(_is_call)
    found: Flags = look_up(is_call, trace.work.owner, False)
    return found


def whole_calls(trace: Trace, paths: Integers) -> Integers:
    """Puts its call's path in place of a kernel's, since the host launches a call as one."""
    if not has_any(trace):
        return paths
    keys, calls = {style.key for style in trace.styles.values() if _is_call(style)}, list[int]()
    for index, path in enumerate(trace.paths):
        calls.append(index if path.key in keys else NONE if path.parent == ROOT else calls[path.parent])
    return first_known(look_up(np.array(calls), paths), paths)


def _of_launching_threads(trace: Trace) -> Integers:
    """The work of the threads that launch XLA's kernels outside any compilation, in order."""
    work = trace.work
    is_stray = (work.thread != NONE) & ~np.isin(work.thread, list(trace.stacks))
    is_tuning = trace.work_owned_by(lambda key: key.compiled_function is not None)
    threads = work.thread[is_stray & ~is_tuning & trace.work_where(lambda name: matching.is_fusion(name.short))]
    rows = np.flatnonzero(np.isin(work.thread, distinct(threads)[0]))
    return rows[np.lexsort((work.start[rows], work.launched[rows]))]


def _give_to_open_calls(trace: Trace, rows: Integers, calls: Integers) -> bool:
    """A call for several GPUs waits while a thread for each launches. Returns whether that explains all kernels."""
    work, start, end = trace.work, trace.ranges.start[calls], trace.ranges.end[calls]
    count, only = open_at(work.launched[rows], start, end)
    if len(distinct(work.device[rows])[0]) == 1 or (count == 0)[work.computes[rows]].any():
        return False
    work.owner[rows[count == 1]] = calls[only]
    return True


def _possible_spans(trace: Trace, rows: Integers, calls: Integers, automata: matching.Automata) -> Iterator[_Spans]:
    """For one call after the other: where its kernels may begin and end, after those of the calls before it."""
    work, ranges = trace.work, trace.ranges
    symbols, launched = [trace.work_names[code].short for code in work.name[rows].tolist()], work.launched[rows]
    is_boundary = np.append(True, np.diff(work.correlation[rows], append=NONE) != 0)  # a graph is of one call
    starts, tries = {0}, iter(range(_MOST_TRIES * len(rows)))

    def symbols_from(start: int, moment: int) -> Iterator[str]:
        if start < len(rows) and launched[start] >= moment:
            yield from (symbols[index] for index, _ in zip(range(start, len(rows)), tries, strict=False))

    for call in calls.tolist():
        automaton = automata.of(name_of(trace.styles[ranges.style[call]]))
        spans = [
            (start, start + length)
            for start in starts
            for length in automaton.lengths(symbols_from(start, ranges.start[call]))
            if is_boundary[start + length]
        ]
        if next(tries, None) is None:
            return
        yield spans  # none if it ran on another GPU
        starts = {end for _, end in spans} or starts


def _give_in_order(trace: Trace, rows: Integers, calls: Integers, automata: matching.Automata) -> None:
    """Takes one GPU's kernels. With asynchronous dispatch they come after their call, but in the calls' order."""
    possible = zip(calls.tolist(), _possible_spans(trace, rows, calls, automata), strict=False)
    following = {len(rows)}
    for call, spans in reversed([(call, spans) for call, spans in possible if spans]):
        begins, ends = zip(*([span for span in spans if span[1] in following] or spans), strict=True)
        trace.work.owner[rows[max(begins) : min(ends)]] = call  # the others may be those of a neighbour
        following = set(begins)


def adopt_launches(trace: Trace) -> None:
    """XLA may launch on threads of its own, which have no ranges."""
    if not has_any(trace) or not len(rows := _of_launching_threads(trace)):
        return
    work, ranges = trace.work, trace.ranges
    calls = np.flatnonzero(trace.ranges_where(_is_call))
    calls = calls[np.argsort(ranges.start[calls], kind="stable")]
    if not _give_to_open_calls(trace, rows, calls):
        calls = calls[~np.isin(calls, work.owner[work.computes])]
        kernels, automata = rows[work.sort[rows] == KERNEL], matching.Automata(trace.schedules)
        for _, own in groups(work.device[kernels]):
            _give_in_order(trace, kernels[own], calls, automata)


def set_tuning_apart(trace: Trace) -> None:
    """XLA compiles inside the first call, and times kernels then. That counts beside the call, and not in it."""
    if not has_any(trace):
        return
    work, ranges = trace.work, trace.ranges
    is_call, is_compilation = trace.ranges_where(_is_call), trace.is_work_of_compiler
    rows = np.flatnonzero(is_compilation & (work.owner < len(ranges)))
    compilations, index = distinct(work.owner[rows])
    calls = ranges.parent[compilations].astype(np.int64)
    while len(climbing := np.flatnonzero((calls != NONE) & ~look_up(is_call, calls, False))):
        calls[climbing] = ranges.parent[calls[climbing]]
    inner, parent = compilations[calls != NONE], ranges.parent[calls[calls != NONE]]
    path = trace.paths.place_all(trace.path_of(parent), ranges.path[inner], ranges.thread[inner], trace.paths.frame)
    compilations[calls != NONE] = trace.add_scopes(parent, path)
    work.owner[rows] = compilations[index]
