"""Ties each piece of GPU work to the call that launched it."""

import numpy as np

from nvtxbridge.report.trace.arrays import NONE, for_codes, look_up, position_in
from nvtxbridge.report.trace.tables import Trace


def find(trace: Trace) -> None:
    calls, work = trace.calls, trace.work
    numbered = np.flatnonzero(calls.correlation != NONE)
    numbered = numbered[np.argsort(calls.correlation[numbered], kind="stable")]
    work.call = look_up(numbered, position_in(calls.correlation[numbered], work.correlation))
    work.thread = look_up(calls.thread, work.call)
    work.launched = np.where(work.call == NONE, work.start, look_up(calls.start, work.call))
    work.sort = for_codes(lambda name: name.sort, trace.work_names, work.name, np.int8)
