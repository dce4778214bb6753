"""Gives a scope of its own to each piece of GPU work that no range names."""

import numpy as np

from nvtxbridge.report.model.keys import NAMING_KINDS, OUTSIDE, Frame
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, present, rows_where, taken
from nvtxbridge.report.trace.storage import by_block
from nvtxbridge.report.trace.tables import Trace


def _put_inside(trace: Trace, rows: Integers, codes: Integers, frames: dict[int, Frame]) -> None:
    if not len(rows):
        return
    work, parent = trace.work, taken(trace.work.scope, rows)
    path = trace.paths.place_all(trace.path_of(parent), codes, taken(work.thread, rows), frames.__getitem__)
    work.scope[rows] = trace.add_scopes(parent, path)


def _is_named(trace: Trace) -> Flags:
    work, path = trace.work, trace.path_of(trace.work.owner)
    return np.where(
        work.computes,
        trace.paths.are_within(path, NAMING_KINDS) & ~work.lacks_capture,
        trace.paths.are_within(path, {*NAMING_KINDS, "copy"}),
    )


def give_own_names(trace: Trace) -> None:
    work = trace.work
    work.scope = by_block(lambda owner: owner.astype(np.int32), work.owner)
    if not len(work):
        return
    is_counted = trace.is_work_counted
    unnamed = rows_where(is_counted & ~_is_named(trace))
    outside = rows_where(is_counted & (work.scope == NONE))
    _put_inside(trace, outside, np.zeros(len(outside), np.int8), {0: Frame(OUTSIDE)})
    codes = taken(work.name, unnamed)
    names = {code: trace.work_names[code] for code in present(codes)}
    _put_inside(trace, unnamed, codes, {code: Frame(name.key) for code, name in names.items()})
    trace.process.labels |= {name.key: name.label for name in names.values() if name.label}
