"""Gives a scope of its own to each piece of GPU work that no range names."""

import numpy as np

from nvtxbridge.report.model.keys import NAMING_KINDS, OUTSIDE, Frame
from nvtxbridge.report.trace.arrays import NONE, Integers, present
from nvtxbridge.report.trace.tables import Trace


def _put_inside(trace: Trace, rows: Integers, codes: Integers, frames: dict[int, Frame]) -> None:
    work, parent = trace.work, trace.work.scope[rows]
    path = trace.paths.place_all(trace.path_of(parent), codes, work.thread[rows], frames.__getitem__)
    work.scope[rows] = trace.add_scopes(parent, path)


def give_own_names(trace: Trace) -> None:
    work, path = trace.work, trace.path_of(trace.work.owner)
    work.scope = work.owner.copy()
    if not len(work):
        return
    is_named = np.where(
        work.computes,
        trace.paths.are_within(path, NAMING_KINDS) & ~work.lacks_capture,
        trace.paths.are_within(path, {*NAMING_KINDS, "copy"}),
    )
    is_counted = trace.is_work_counted
    outside = np.flatnonzero(is_counted & (work.owner == NONE))
    _put_inside(trace, outside, np.zeros(len(outside), np.int64), {0: Frame(OUTSIDE)})
    unnamed = np.flatnonzero(is_counted & ~is_named)
    names = {code: trace.work_names[code] for code in present(work.name[unnamed])}
    _put_inside(trace, unnamed, work.name[unnamed], {code: Frame(name.key) for code, name in names.items()})
    trace.process.labels |= {name.key: name.label for name in names.values() if name.label}
