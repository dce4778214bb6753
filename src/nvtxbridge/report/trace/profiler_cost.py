"""How much of each gap is the profiler's own time."""

import numpy as np

from nvtxbridge.report.trace.arrays import NONE, Integers, Running, last_before, look_up
from nvtxbridge.report.trace.busy import Gaps
from nvtxbridge.report.trace.host_thread import HostThread

_SHORT_NS = 1_000_000  # a lead has its limits, since CUDA's queue of launches has


class ProfilerCost:
    """Takes the gaps block by block, in their order."""

    def __init__(self, host: HostThread, since: int) -> None:
        self._host, self._since, self._last_wait = host, since, NONE - 1
        self._so_far, self._at_wait = Running(np.add, 0), Running(np.maximum, 0)
        self._uncovered = Running(np.maximum, 0)

    def of(self, gaps: Gaps) -> tuple[Integers, Integers]:
        """For each gap: what the profiler added between the launches around it, and how much shorter it would be
        without the profiler. That is more for a short gap, since a faster host gains a lead, which it keeps until it
        waits."""
        host, since = self._host, self._since
        wait, idle_ns = last_before(host.waits.end, gaps.next_launch), gaps.ready - gaps.start
        added_ns = host.profiler_ns_before(gaps.next_launch)
        own_ns = np.clip(added_ns - host.profiler_ns_before(gaps.last_launch), 0, idle_ns)
        lead_ns = added_ns - host.profiler_ns_before(np.maximum(look_up(host.waits.end, wait, since), since))
        # The gaps use the lead up in turn. These sums count all that came before the last wait as not covered by it.
        wanted_ns = np.where(idle_ns < _SHORT_NS, idle_ns, own_ns)
        so_far_ns, is_first = self._so_far(wanted_ns), np.diff(wait, prepend=self._last_wait) != 0
        self._last_wait = int(wait[-1])
        at_wait_ns = self._at_wait((so_far_ns - wanted_ns) * is_first)
        uncovered_ns = self._uncovered.with_last(np.maximum(so_far_ns - lead_ns, at_wait_ns))
        left_ns = uncovered_ns[1:] - np.where(is_first, at_wait_ns, uncovered_ns[:-1])
        return own_ns, np.maximum(wanted_ns - left_ns, own_ns)
