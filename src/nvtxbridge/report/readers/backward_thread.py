"""On a GPU, PyTorch runs the backward pass on a thread of its own, while the caller of backward() waits.

Read apart, the regions around backward() would lack that GPU time. So the two threads are read as one."""

import re

import numpy as np

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.model.timeline import Integers
from nvtxbridge.report.readers import categories
from nvtxbridge.report.readers.arrays import distinct, joined, pick
from nvtxbridge.report.readers.nesting import Intervals, inside_any, put_in_order
from nvtxbridge.report.readers.nsys_events import PUSH_POP
from nvtxbridge.report.readers.nsys_profile import Profile
from nvtxbridge.report.readers.nsys_tables import GRAPH, THREAD_BITS

_NODE = re.compile(rb"\w+Backward\d+|torch::autograd::AccumulateGrad|CompiledFunctionBackward")


def _stacked(profile: Profile, thread: int) -> Intervals:
    """A copy of the thread's push/pop ranges, in order. One that never ended lasts for ever."""
    is_stacked = np.array([style.type == PUSH_POP for style in profile.events.styles])
    ranges = joined([pick(part, is_stacked[part.code]) for part in profile.events.threads[thread]])
    ranges.end[ranges.end < ranges.start] = np.iinfo(np.int64).max
    put_in_order(ranges)
    return ranges


def _any_within(moments: Integers, ranges: Intervals) -> bool:
    return bool(inside_any(moments, moments + 1, ranges.start, ranges.end).any())


def _launching_threads(profile: Profile, number: int) -> list[int]:
    kernels = profile.work.correlation[(profile.work.process == number) & (profile.work.sort <= GRAPH)]
    calls = pick(profile.calls, profile.calls.thread >> THREAD_BITS == number)
    threads = distinct(calls.thread[np.isin(calls.correlation, kernels)])[0]
    return [thread for thread in threads.tolist() if thread in profile.events.threads]


def _only_waits(profile: Profile, caller: int, own: Intervals, backward: Intervals) -> bool:
    """Not so if a part of the pass runs on the CPU, since the caller runs that part itself."""
    kinds = (categories.decode(style.category) for style in profile.events.styles)
    operators = pick(own, np.array([bool(found and found.kind in KERNEL_KINDS) for found in kinds])[own.code])
    ends = own.end[own.end < np.iinfo(np.int64).max]
    events = np.concatenate([own.start, ends, profile.calls.start[profile.calls.thread == caller]])
    return not _any_within(events, backward) and not _any_within(backward.start, operators)


def join_to_its_caller(profile: Profile, number: int, result: Process) -> None:
    """Changes the profile in place, or leaves a note where the caller is not certain."""
    styles = enumerate(profile.events.styles)
    nodes = [code for code, style in styles if categories.decode(style.category) and _NODE.fullmatch(style.text)]
    threads = _launching_threads(profile, number) if nodes else []
    if len(threads) < 2:
        return
    ranges = {thread: _stacked(profile, thread) for thread in threads}
    workers = [thread for thread in threads if np.isin(ranges[thread].code, nodes).any()]
    callers = [thread for thread in threads if thread not in workers]
    if len(workers) == len(callers) == 1 and _only_waits(profile, callers[0], ranges[callers[0]], ranges[workers[0]]):
        profile.events.threads[callers[0]] += profile.events.threads.pop(workers[0])
        for column in (profile.calls.thread, profile.nodes.thread):
            column[column == workers[0]] = callers[0]
    elif any(_any_within(ranges[one].start, ranges[other]) for one in workers for other in threads if other != one):
        result.notes.append(
            "the regions around backward() lack the GPU time of the backward pass, because it ran on several "
            "devices, or several threads launched kernels. It counts under its modules only."
        )
