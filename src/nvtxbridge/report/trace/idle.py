"""Finds why the GPU was idle, from the calls that the host made meanwhile."""

from dataclasses import dataclass

import numpy as np

from nvtxbridge.report.model.keys import COPY_TO_HOST
from nvtxbridge.report.model.stalls import Stall, Stalls
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import NONE, Integers, Table, groups, look_up, sums
from nvtxbridge.report.trace.intervals import covered_before
from nvtxbridge.report.trace.tables import Calls, Role, Trace, Work

# No framework needs longer for a launch. A longer gap is the program's own work on the host.
_LAUNCH_NS = 100_000


@dataclass
class _Gaps(Table):
    """Stretches in which a device had no work, because the host had launched none."""

    before: Integers
    after: Integers
    """The rows of the work on either side."""
    length: Integers
    last_launch: Integers
    next_launch: Integers


def _charge(trace: Trace, cause: str, scope: Integers, idle_ns: Integers) -> None:
    path = trace.path_of(scope[scope != NONE])
    times = np.bincount(path)
    total = sums(path, idle_ns[scope != NONE], len(times))
    for index in np.flatnonzero(times).tolist():
        totals, found = trace.paths[index].totals, Stalls(**{cause: Stall(int(times[index]), int(total[index]))})
        totals.stalls = Stalls.merged([totals.stalls, found]) if totals.stalls else found


def _first_known(*choices: Integers) -> Integers:
    """Outside all ranges, a stall is known by work next to it: by the range of that, or else by its own name."""
    return np.select([scope != NONE for scope in choices], choices, NONE)


def _gaps(trace: Trace, rows: Integers) -> _Gaps:
    """Between these pieces of one device's work."""
    work = trace.work
    rows = rows[np.argsort(work.start[rows], kind="stable")]
    before, after = rows[:-1], rows[1:]
    length = work.start[after] - np.maximum.accumulate(work.end[before])
    gaps = _Gaps(before, after, length, np.maximum.accumulate(work.launched[before]), work.launched[after])
    # Work that was queued already, such as a graph's next node, did not wait for the host.
    return gaps[(gaps.length > 0) & (gaps.next_launch > gaps.last_launch)]


def _explain(trace: Trace, gaps: _Gaps, waits: Calls, memory_calls: Calls) -> None:
    """Takes the calls of the thread that ended these gaps, and looks at those between the launches around each."""
    # Waits around an allocation are a part of it.
    gaps = gaps[np.equal(*np.searchsorted(memory_calls.start, [gaps.last_launch, gaps.next_launch]))]
    first, last = np.searchsorted(waits.start, [gaps.last_launch, gaps.next_launch])
    has_wait = last > first

    stalled, wait = gaps[has_wait], waits[first[has_wait]]
    waited_before = np.append(0, np.cumsum(waits.end - waits.start))
    # Leaving a wait out saves no more than the wait took. Nor does it save the time that other programs had on the
    # GPU, between the launch and its start.
    waited, on_host = (waited_before[last] - waited_before[first])[has_wait], stalled.next_launch - wait.end
    idle_ns = np.minimum(np.minimum(stalled.length, waited), on_host + _LAUNCH_NS)
    work, around = trace.work, nesting.innermost(trace, wait.thread, wait.start)
    _charge(trace, "sync", _first_known(around, work.owner[stalled.before], work.scope[stalled.before]), idle_ns)

    is_brief = work.end[gaps.before] - work.start[gaps.before] <= gaps.length
    is_prompt = (gaps.length <= _LAUNCH_NS) & (work.start[gaps.after] - gaps.next_launch <= _LAUNCH_NS)
    starved = gaps[~has_wait & is_brief & is_prompt]
    _charge(trace, "launch", _first_known(work.owner[starved.after], work.scope[starved.after]), starved.length)


def _next_launches(work: Work, calls: Calls) -> Integers:
    """The work that each call's thread launched next."""
    found = np.full(len(calls), NONE)
    for thread, rows in groups(calls.thread):
        launches = np.flatnonzero(work.thread == thread)
        launches = launches[np.argsort(work.launched[launches], kind="stable")]
        following = np.searchsorted(work.launched[launches], calls.start[rows])
        found[rows] = look_up(launches, np.where(following < len(launches), following, NONE))
    return found


def _find_reallocations(trace: Trace, calls: Calls) -> None:
    """Set-up only allocates and tear-down only frees. A loop does one after the other, again and again."""
    again = np.flatnonzero((calls.role[:-1] == Role.FREE) & (calls.role[1:] == Role.ALLOCATE)) + 1
    if len(again) < 2:
        return
    # A free waits for the GPU, and that part of it is not lost.
    busy_before = covered_before(np.append(calls.start, calls.end), trace.work.start, trace.work.end)
    lost = calls.end - calls.start - (busy_before[len(calls) :] - busy_before[: len(calls)])
    # The longest tenth is cut down, since a few of the stretches may hold the set-up of a new phase.
    stretches = np.diff(np.append(0, np.cumsum(lost))[again])
    typical = int(np.minimum(stretches, np.percentile(stretches, 90, method="lower")).mean())
    around = nesting.innermost(trace, calls.thread[again], calls.start[again])
    work, kernels = trace.work, trace.work[trace.work.computes]
    next_range = look_up(work.owner, _next_launches(work, calls[again]))
    users = _first_known(around, next_range, look_up(kernels.scope, _next_launches(kernels, calls[again])))
    _charge(trace, "allocation", users, np.full(len(again), typical))


def _in_order(calls: Calls) -> Calls:
    return calls[np.argsort(calls.start, kind="stable")]


def find_causes(trace: Trace) -> None:
    """Gives each call path its stalls."""
    work, calls, counted = trace.work, trace.calls, trace.is_work_counted
    if not counted.any():
        return
    to_host = trace.work_where(lambda name: name.key == COPY_TO_HOST)  # the host waits for these
    is_wait = calls.role == Role.WAIT
    is_wait[work.call[to_host & (work.call != NONE)]] = True
    waits = _in_order(calls[is_wait])
    memory_calls = _in_order(calls[(calls.role == Role.ALLOCATE) | (calls.role == Role.FREE)])
    is_launch = counted & ~to_host & (work.call != NONE)
    for _, rows in groups(work.device):
        gaps = _gaps(trace, rows[is_launch[rows]])
        for thread, own in groups(work.thread[gaps.after]):
            _explain(trace, gaps[own], waits[waits.thread == thread], memory_calls[memory_calls.thread == thread])
    _find_reallocations(trace, memory_calls[memory_calls.start >= work.launched[counted].min()])
