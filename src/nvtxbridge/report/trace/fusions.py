"""Gives each kernel inside a jitted function a scope of its own, inside those of its modules."""

import enum
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SYMBOL, Frame, Key, Site, with_shape
from nvtxbridge.report.model.workloads import Workload
from nvtxbridge.report.trace import jitted_calls, matching
from nvtxbridge.report.trace.arrays import NONE, Integers, distinct, distinct_pairs
from nvtxbridge.report.trace.tables import KERNEL, Instruction, Trace, Work

_STEERS_A_GRAPH = re.compile(r"set_\w+_condition")
_UNMATCHED = "the order of the kernels in {} could not be matched to XLA's schedule, so some of them have no line."


class _Order(enum.IntEnum):
    """What is known of the order in which a call launched its kernels."""

    WHOLE = 0
    BY_SORT = 1
    """That of its fusions, and that of the libraries' kernels."""
    UNKNOWN = 2


class _Row(NamedTuple):
    frame: Frame
    is_library_call: bool = False
    """Its kernels that follow each other make one run."""
    workload: Workload | None = None


def _common_site(instructions: Sequence[Instruction]) -> Site | None:
    """Instructions that cannot be told apart may still be of one line and module."""
    sites = [instruction.site for instruction in instructions]
    places = {site and (site, site.context.modules[:1], site.context.is_backward) for site in sites}
    if len(places) != 1 or not (site := sites[0]):
        return None
    if all(other and other.context == site.context for other in sites):
        return site
    return site.within(site.context._replace(modules=site.context.modules[:1], fused=(), callers=()))


class _Namer:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._automata = trace, matching.Automata(trace.schedules)
        self._numbers: dict[object, int] = {}
        self.rows: list[_Row] = []
        self.unmatched: dict[str, None] = {}
        self._row, self.of_call = functools.cache(self._find_row), functools.cache(self._match)

    def _find_row(self, function: str, code: int, automaton: matching.Automaton, states: frozenset[int]) -> int:
        own, instructions = self._trace.work_names[code], [automaton.instructions[state] for state in sorted(states)]
        names = {instruction.name for instruction in instructions}
        key = own.key
        if len(names) == 1 or not automaton.is_library(own.short):  # numbers repeat between functions
            key = Key(f"{function}/{min(names) if len(names) == 1 else own.short}", SYMBOL)
        site, loads = _common_site(instructions), {instruction.workload for instruction in instructions}
        is_library_call = len(names) == 1 and instructions[0].twins is None
        is_one_run = is_library_call or all(instruction.twins is not None for instruction in instructions)
        workload = loads.pop() if len(loads) == 1 and is_one_run else None
        if workload and self._trace.by_shape:
            site = with_shape(site, workload.title)
        row = _Row(Frame(key, site), is_library_call, workload)
        number = self._numbers.setdefault((row, row.frame.site and row.frame.site.context), len(self.rows))
        if number == len(self.rows):
            self.rows.append(row)
        if own.label:
            self._trace.process.labels.setdefault(key, own.label)
        return number

    def _match(self, style: int, kernels: bytes, order: int) -> Integers:
        """The row of each kernel, or NONE if the call stays whole."""
        own, codes = self._trace.styles[style], np.frombuffer(kernels, np.int64).tolist()
        name, symbols = jitted_calls.name_of(own), [self._trace.work_names[code].short for code in codes]
        whole, parts = self._automata.of(name), dict[bool | None, list[int]]()
        rows = [self._row(own.key.name, code, whole, frozenset()) for code in codes]
        for index, symbol in enumerate(symbols):
            if not _STEERS_A_GRAPH.fullmatch(symbol):
                parts.setdefault(not whole.is_library(symbol) if order == _Order.BY_SORT else None, []).append(index)
        for only_fusions, indices in parts.items():
            automaton, some = self._automata.of(name, only_fusions), [symbols[index] for index in indices]
            if (found := None if order == _Order.UNKNOWN else automaton.match(some)) is None:
                found = automaton.by_symbol(some)
                if whole.instructions and not own.key.name.startswith("jax."):
                    self.unmatched[own.key.name] = None
            for index, states in zip(indices, found, strict=True):
                rows[index] = self._row(own.key.name, codes[index], automaton, states)
        # An eager operation has its name and its line, unless it runs the program's code, as a scan does.
        sites = (self.rows[row].frame.site for row in rows)
        if own.key.name.startswith("jax.") and not any(site and site.line for site in sites):
            return np.full(len(rows), NONE)
        return np.array(rows)


def _in_launch_order(trace: Trace, rows: Integers) -> tuple[Integers, Integers]:
    """Also gives each its `_Order`. A graph may run its nodes side by side. They are numbered in the schedule's order,
    but the libraries' kernels after all fusions."""
    work = trace.work
    rows = rows[np.lexsort([column[rows] for column in (work.start, work.launched, work.device, work.owner)])]
    own: Work = work[rows]
    is_sibling = (np.diff(own.correlation) == 0) & (own.node[1:] > 0)
    launch = np.append(0, np.cumsum(~is_sibling))
    fusions = np.flatnonzero(trace.work_where(lambda name: matching.is_fusion(name.short))[rows])
    goes_back = (np.diff(launch[fusions]) == 0) & (np.diff(own.node[fusions]) < 0)
    # A loop or a branch changes the stream as it begins and ends, and its nodes' numbers tell no order.
    has_branches = np.isin(launch, launch[own.is_conditional])
    may_change = own.is_conditional | trace.work_where(lambda name: _STEERS_A_GRAPH.fullmatch(name.short))[rows]
    is_beside = (np.diff(own.stream) != 0) & (~may_change[:-1] | (own.start[1:] < own.end[:-1]))
    is_parallel = np.isin(launch, launch[1:][is_sibling & is_beside])
    is_parallel |= np.isin(launch, launch[fusions[1:][goes_back]]) & ~has_branches
    order = np.select([is_parallel & has_branches, is_parallel], [_Order.UNKNOWN, _Order.BY_SORT], _Order.WHOLE)
    return np.where(is_parallel, rows[np.lexsort((own.node, launch))], rows), order


def _put_in_modules(trace: Trace, rows: Integers, codes: Integers, named: list[_Row]) -> None:
    work = trace.work
    own = ((row.frame.site.context.modules if row.frame.site else ()) for row in named)
    chains = [modules.enclosing(outer) if (outer := modules.common(names)) else [] for names in own]
    for depth in range(max(map(len, chains))):
        names = sorted({chain[depth] for chain in chains if len(chain) > depth})
        number = {name: index for index, name in enumerate(names)}
        module = np.array([number[chain[depth]] if len(chain) > depth else NONE for chain in chains])[codes]
        inside = rows[module != NONE]
        parent, module, scope = distinct_pairs(work.owner[inside], module[module != NONE])
        frames = [Frame(Key(name, "region")) for name in names]
        path = trace.paths.place_all(trace.path_of(parent), module, np.full(len(parent), NONE), frames.__getitem__)
        work.owner[inside] = trace.add_scopes(parent, path)[scope]
        trace.process.frameworks |= {frame.key: "jax" for frame in frames}


def _put_in_rows(trace: Trace, rows: Integers, codes: Integers, named: list[_Row]) -> None:
    work = trace.work
    goes_on = np.array([row.is_library_call for row in named])[codes[1:]] & (np.diff(codes) == 0)
    is_first = np.append(True, ~goes_on | (np.diff(work.owner[rows]) != 0) | (np.diff(work.device[rows]) != 0))
    parent, frames = work.owner[rows[is_first]], [row.frame for row in named]
    trace.process.frameworks |= {frame.key: "jax" for frame in frames}
    path = trace.paths.place_all(trace.path_of(parent), codes[is_first], np.full(len(parent), NONE), frames.__getitem__)
    added = trace.add_scopes(parent, path)
    work.owner[rows] = added[np.cumsum(is_first) - 1]
    first = max(trace.workloads, default=NONE) + 1
    trace.workloads |= {first + code: row.workload for code, row in enumerate(named) if row.workload}
    has_workload = np.array([bool(row.workload) for row in named])[codes[is_first]]
    trace.stated.append((added[has_workload], first + codes[is_first][has_workload]))


def give_scopes(trace: Trace) -> None:
    work = trace.work
    if not jitted_calls.has_any(trace):
        return
    if not len(rows := np.flatnonzero(jitted_calls.owns(trace) & (work.sort == KERNEL))):
        return
    rows, order = _in_launch_order(trace, rows)
    firsts = np.flatnonzero(np.append(True, (np.diff(work.owner[rows]) != 0) | (np.diff(work.device[rows]) != 0)))
    orders = np.maximum.reduceat(order, firsts).tolist()
    namer, styles = _Namer(trace), trace.ranges.style[work.owner[rows[firsts]]].tolist()
    calls = zip(styles, np.split(work.name[rows].astype(np.int64), firsts[1:]), orders, strict=True)
    codes = np.concatenate([namer.of_call(style, names.tobytes(), order) for style, names, order in calls])
    trace.process.notes += map(_UNMATCHED.format, namer.unmatched)
    if (codes != NONE).any():
        used, index = distinct(codes[codes != NONE])
        named = [namer.rows[code] for code in used.tolist()]
        _put_in_modules(trace, rows[codes != NONE], index, named)
        _put_in_rows(trace, rows[codes != NONE], index, named)
