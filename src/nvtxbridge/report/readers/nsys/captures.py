"""The ranges in which CUDA graphs were captured before a window; see c/sinks/nvtx/captures.c."""

import collections
import re
from collections.abc import Iterator

import numpy as np

from nvtxbridge import _constants as c
from nvtxbridge.report.readers.bridge.facts import Facts
from nvtxbridge.report.readers.nsys.events import CATEGORY_NAME, MARK, PUSH_POP, TABLE, Events, Sort
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export
from nvtxbridge.report.trace.arrays import Integers, joined
from nvtxbridge.report.trace.tables import Ranges

_EVENT = re.compile(rb"([-+*]) (\d{1,18}) (\d{1,8}) (\d{1,10}) (\d{1,18}) ([^\x1e]*)\x1e")
_TIES_AT_ONCE = 3


def _ties(export: Export, process: int) -> tuple[Integers, Integers]:
    """Moments on the library's clock, and how far nsys's was ahead of each. A delay can only make that larger."""
    query = f"""SELECT CAST(text AS INTEGER), start FROM {TABLE} WHERE eventType = {CATEGORY_NAME}
                AND category >= {c.CATEGORY_CLOCK} AND globalTid >> {THREAD_BITS} = ? ORDER BY category"""
    ties = np.array(export.rows(TABLE, query, process), np.int64).reshape(-1, 2)
    own, theirs = ties[: len(ties) - len(ties) % _TIES_AT_ONCE].T.reshape(2, -1, _TIES_AT_ONCE)
    return own[:, 0], (theirs - own).min(axis=1)


def _ranges(log: bytes) -> Iterator[tuple[int, int, int, Sort, int]]:
    """One that the log does not end lasts until its thread's last event."""
    stacks, latest = collections.defaultdict[int, list[tuple[int, Sort, int]]](list), {}
    for action, *numbers, name in _EVENT.findall(log):
        time, thread, category, value = map(int, numbers)
        latest[thread] = time
        if action == b"*":
            yield time, time, thread, Sort(name, category, 0, MARK, False), value
        elif action == b"+":
            stacks[thread].append((time, Sort(name, category, 0, PUSH_POP, False), value))
        elif stacks[thread]:
            start, sort, value = stacks[thread].pop()
            yield start, time, thread, sort, value
    for thread, stack in stacks.items():
        yield from ((start, latest[thread], thread, sort, value) for start, sort, value in reversed(stack))


def add_to(events: Events, export: Export, facts: Facts) -> None:
    for process, own in list(events.ranges.items()):
        log = b"".join(part.text for part in sorted(facts.of("capture", process & ID_MASK)))
        if not (found := list(_ranges(log))):
            continue
        moments, ahead = _ties(export, process)
        if not len(moments):
            continue
        start, end, thread, sorts, value = zip(*found, strict=True)
        codes = {sort: code for code, sort in enumerate(dict.fromkeys(sorts), len(events.sorts))}
        events.sorts += codes
        # Floats hold only the small differences exactly.
        times = np.array([start, end])
        times += ahead[0] + np.rint(np.interp(times - moments[0], moments - moments[0], ahead - ahead[0])).astype(int)
        is_bridge = np.array([sort.category >= c.CATEGORY_FIRST for sort in events.sorts])[own.style]
        opened = int(own.start[is_bridge].min(initial=np.iinfo(np.int64).max))  # from then on, nsys has them itself
        style = np.array([codes[sort] for sort in sorts], np.int32)
        logged = Ranges(times[0], np.minimum(times[1], opened - 1), np.array(thread, np.int32), style, np.array(value))
        events.ranges[process] = joined([logged[logged.start < opened], own])
