"""Two runs, name by name."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.report.analysis.matching import match
from nvtxbridge.report.analysis.timings import Estimate, Timing, Timings
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import WALL, Key
from nvtxbridge.report.model.report import Report

# With five repeats a side, chance alone exceeds this many standard errors in a few comparisons of a hundred.
_STANDARD_ERRORS = 2.5
_MAY_WAIT = ("region", "section", "fence")
_MEDIAN_ERROR = math.sqrt(math.pi / 2)  # a median's standard error over a mean's


def _percent(old: float | None, new: float | None) -> float | None:
    return 100 * (new / old - 1) if old and new is not None else None


class _Growth(NamedTuple):
    """Of the mean rank or of the slowest one."""

    old_ns: float | None
    new_ns: float | None
    share: float | None
    noise_ns: float | None
    best_percent: float | None

    def exceeds(self, over_percent: float, excused_ns: float, beyond_noise: bool) -> bool:
        """A busy machine can slow most repeats alike, which their spread does not show. It rarely slows the best."""
        growth = (self.new_ns or 0) - (self.old_ns or 0) - excused_ns
        is_noise = growth <= (self.noise_ns or 0) or (
            self.best_percent is not None and self.best_percent <= over_percent
        )
        return growth > (self.old_ns or 0) * over_percent / 100 and not (beyond_noise and is_noise)


@dataclass(frozen=True)
class Change:
    """One name's total time in two runs, without compilation: the mean over ranks, and the median over repeats."""

    name: str
    kind: str
    clock: str
    """`gpu` where both runs have GPU times and the name has some, else `host`."""
    old_ns: float | None
    """None for a name that is new."""
    new_ns: float | None
    """None for a name that has vanished."""
    share: float
    """The name's part of its run's time, in the run where that is larger."""
    old_name: str | None = None
    """Only where the old run has another name for the same label."""
    old_count: float | None = None
    """Calls per rank or, on the GPU's clock, executions."""
    new_count: float | None = None
    old_spread_ns: float | None = None
    """How much the repeats differ, as a standard deviation. None for a single run."""
    new_spread_ns: float | None = None
    noise_ns: float | None = None
    """The largest difference that the spreads can explain. None if neither run was repeated."""
    old_slowest_ns: float | None = None
    """The time on the slowest rank. Only with several ranks, as are the other figures of that rank."""
    new_slowest_ns: float | None = None
    slowest_noise_ns: float | None = None
    slowest_share: float | None = None
    best_percent: float | None = None
    """The change from the best repeat of one run to that of the other. None unless both were repeated."""
    slowest_best_percent: float | None = None
    launch_only: bool = False
    """The times are those of a kernel's launches, and say nothing of the kernel. They never count as grown."""
    excused_ns: float = 0
    """The part of its growth that is only waiting: in fences, if the wall time did not grow with that, or for helpers
    that compiled. A host that has become faster waits longer for the same work."""
    slowest_excused_ns: float = 0
    judged: bool = True
    """False if the gate leaves it out, or gives no verdict at all."""

    @property
    def percent(self) -> float | None:
        return _percent(self.old_ns, self.new_ns)

    @property
    def slowest_percent(self) -> float | None:
        return _percent(self.old_slowest_ns, self.new_slowest_ns)

    @property
    def old_call_ns(self) -> float | None:
        return self.old_ns / self.old_count if self.old_ns is not None and self.old_count else None

    @property
    def new_call_ns(self) -> float | None:
        return self.new_ns / self.new_count if self.new_ns is not None and self.new_count else None

    def grew(self, over_percent: float, small_percent: float = 1.0, beyond_noise: bool = True) -> bool:
        """On average or on the slowest rank. A new name grew, and one below `small_percent` of both runs did not."""
        mean = _Growth(self.old_ns, self.new_ns, self.share, self.noise_ns, self.best_percent)
        slowest = _Growth(
            self.old_slowest_ns,
            self.new_slowest_ns,
            self.slowest_share,
            self.slowest_noise_ns,
            self.slowest_best_percent,
        )
        return not self.launch_only and any(
            100 * (growth.share or 0) >= small_percent and growth.exceeds(over_percent, excused_ns, beyond_noise)
            for growth, excused_ns in ((mean, self.excused_ns), (slowest, self.slowest_excused_ns))
        )

    def is_regression(self, over_percent: float, small_percent: float = 1.0) -> bool:
        """Whether it fails `nvtxbridge diff --fail-over` with these limits."""
        return self.judged and self.grew(over_percent, small_percent)


def _noise(*sides: Estimate | None) -> float | None:
    """A run that was not repeated is taken to vary as much as the other."""
    known = [side.spread_ns for side in sides if side and side.spread_ns is not None]
    if not known:
        return None
    variances = ((known[0] if side.spread_ns is None else side.spread_ns) ** 2 / side.repeats for side in sides if side)
    return _STANDARD_ERRORS * _MEDIAN_ERROR * math.sqrt(sum(variances))


def _best_percent(old: Estimate | None, new: Estimate | None) -> float | None:
    return _percent(old.best_ns, new.best_ns) if old and new and min(old.repeats, new.repeats) > 1 else None


def _change(
    key: Key, clock: str, old: Timing | None, new: Timing | None, by_rank: bool, old_name: str | None
) -> Change:
    present = [timing for timing in (old, new) if timing]
    by_rank = by_rank and all(timing.slowest for timing in present)
    slowest = [timing.slowest if timing and by_rank else None for timing in (old, new)]
    return Change(
        key.name,
        key.kind,
        clock,
        old.mean.ns if old else None,
        new.mean.ns if new else None,
        share=max(timing.share for timing in present),
        old_name=old_name if old_name != key.name else None,
        old_count=old.calls if old else None,
        new_count=new.calls if new else None,
        old_spread_ns=old.mean.spread_ns if old else None,
        new_spread_ns=new.mean.spread_ns if new else None,
        noise_ns=_noise(*(timing.mean for timing in present)),
        old_slowest_ns=slowest[0].ns if slowest[0] else None,
        new_slowest_ns=slowest[1].ns if slowest[1] else None,
        slowest_noise_ns=_noise(*slowest),
        slowest_share=max(timing.slowest_share for timing in present) if by_rank else None,
        best_percent=_best_percent(old and old.mean, new and new.mean),
        slowest_best_percent=_best_percent(*slowest),
    )


def compare(old: Report, new: Report, whole_loops: bool) -> list[Change]:
    """The change of the wall time, if both runs have one, and then that of each name, the greatest first."""
    both_gpu = old.has_gpu_times and new.has_gpu_times
    both_host = old.has_host_times and new.has_host_times
    if old.rows and new.rows and not both_gpu and not both_host:
        raise Error("one run has only host times and the other only GPU times, so nothing can be compared")
    before, after = Timings(old, whole_loops), Timings(new, whole_loops)
    by_rank = max(len(old.ranks), len(new.ranks)) > 1
    old_wall, new_wall = before.wall(), after.wall()
    wall_growth = new_wall.mean.ns - old_wall.mean.ns if old_wall and new_wall else math.inf
    longer_compilation = max(after.helpers_compiling_ns() - before.helpers_compiling_ns(), 0)
    changes, ranks = [], max(len(new.ranks), 1)
    for was, now in match(old, new):
        on_gpu = both_gpu and (not both_host or before.has_gpu_time(was) or after.has_gpu_time(now))
        clock = "gpu" if on_gpu else "host"
        keys = [key for key in (was, now) if key]
        key = Key(keys[-1].name, keys[-1 if new.from_bridge else 0].kind)
        timings = before.of(was, clock) if was else None, after.of(now, clock) if now else None
        change = _change(key, clock, *timings, by_rank, was.name if was else None)
        if not both_gpu and (was in old.launches or now in new.launches):
            change = replace(change, launch_only=True)
        if modules.is_inside_jit(key, (new if now else old).names.frameworks):  # XLA moves work between scopes
            change = replace(change, judged=False)
        longer_wait = after.waiting_ns(now) - before.waiting_ns(was) if clock == "host" and was else 0
        excused_ns = longer_wait if wall_growth < longer_wait / 2 else 0
        if clock == "host" and was and key.kind in _MAY_WAIT:
            excused_ns = max(excused_ns, longer_compilation)
        if excused_ns > 0:  # all of the ranks' longer wait may be that of one
            change = replace(change, excused_ns=excused_ns, slowest_excused_ns=excused_ns * ranks)
        changes.append(change)
    changes.sort(key=lambda change: (-abs((change.old_ns or 0) - (change.new_ns or 0)), change.name, change.kind))
    if old_wall and new_wall:
        wall = _change(WALL, "host", old_wall, new_wall, by_rank=False, old_name=None)
        changes.insert(0, replace(wall, excused_ns=longer_compilation))
    return changes
