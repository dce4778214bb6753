"""What one run spent on each name, in all or per step, as medians over its repeats."""

import collections
import statistics
from collections.abc import Callable
from typing import NamedTuple

from nvtxbridge.report.model.keys import WALL, Key
from nvtxbridge.report.model.paths import MergedPath, rank_totals
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.summary import without_helpers

_MAD_TO_DEVIATION = 1.4826  # for a normal distribution
_OFTEN = 3


class Estimate(NamedTuple):
    """A median over repeats."""

    ns: float
    spread_ns: float | None
    """The standard deviation, judged by the median absolute deviation so that one disturbed repeat does not count."""
    repeats: int
    best_ns: float
    """The least of the repeats that have any time."""


class Timing(NamedTuple):
    mean: Estimate
    """Over the ranks."""
    slowest: Estimate | None
    """The time of whichever rank took longest. None where the ranks' times on this clock are not known."""
    calls: float
    """Per rank."""
    share: float
    slowest_share: float


def estimate(samples: list[float]) -> Estimate:
    if len(samples) == 1:
        return Estimate(samples[0], None, 1, samples[0])
    middle = statistics.median(samples)
    deviation = statistics.median(abs(sample - middle) for sample in samples)
    return Estimate(middle, _MAD_TO_DEVIATION * deviation, len(samples), min(filter(None, samples), default=0))


def _time(totals: Row | MergedPath, clock: str) -> int:
    figures = totals.totals if isinstance(totals, MergedPath) else totals
    return figures.device_ns if clock == "gpu" else figures.total_ns or 0


def keeps_compiling(report: Report) -> bool:
    """A function that is first needed late in a loop is compiled there once, and only if its cache is cold."""
    often = _OFTEN * len(report.main_sources)
    return report.loop is not None and any(row.kind == "compile" and row.count >= often for row in report.all_rows)


class _Repeat:
    def __init__(self, report: Report) -> None:
        self._report = report
        self.ranks = max(len(report.ranks), 1)
        self.steps = max((source.steps for source in report.sources), default=0) or 1
        self._rows: dict[Key, list[Row]] = collections.defaultdict(list)
        for row in report.all_rows:  # a kernel has a row for each range that launches it
            self._rows[row.key].append(row)
        self._compiled_inside = self._inside_each_name({"compile"})
        # A copy from a GPU waits for its kernels, as a fence does.
        self._waiting_kinds = {"fence", "copy"} if report.has_gpu_times or report.launches else {"fence"}
        self._waited_inside = self._inside_each_name(self._waiting_kinds)
        main = without_helpers(report)
        tops = main.tree.children.values()
        wholes = {"gpu": main.device_ns, "host": main.tree.extent_ns or sum(node.extent_ns for node in tops)}
        compilations = [path for path in self._compiled_inside[WALL] if not path.is_helper]
        self.whole = {
            clock: (time - sum(_time(path, clock) for path in compilations)) / self.ranks
            for clock, time in wholes.items()
        }

    def _inside_each_name(self, kinds: set[str]) -> dict[Key, list[MergedPath]]:
        """The outermost ranges of these kinds, by the names around them. WALL has them all."""
        found = collections.defaultdict(list)
        for path in self._report.paths:
            if path.key.kind in kinds:
                # A range that never ended has no time to take it from, and one inside itself has its time once.
                around = {outer.key for outer in self._report.chain(path) if outer is not path and outer.totals.count}
                if not any(key.kind in kinds for key in around):
                    for key in (WALL, *around):
                        found[key].append(path)
        return found

    def waiting(self, key: Key) -> float:
        """The host time for which a name waits in fences, or is one."""
        if key.kind in self._waiting_kinds:
            return self.total(key, "host")
        return sum(_time(path, "host") for path in self._waited_inside.get(key, ())) / self.ranks

    def total(self, key: Key, clock: str) -> float:
        compiling = sum(_time(path, clock) for path in self._compiled_inside.get(key, ()))
        return max(sum(_time(row, clock) for row in self._rows.get(key, ())) - compiling, 0) / self.ranks

    def slowest(self, key: Key, clock: str) -> float | None:
        if self.ranks == 1:
            return self.total(key, clock)
        compiling = rank_totals(self._compiled_inside.get(key, ()), self._report.ranks, clock)
        times = {rank: -time for rank, time in compiling.items()}
        for row in self._rows.get(key, ()):
            if row.balance is None or row.balance.clock != clock:
                return None
            for rank, time in row.balance.by_rank.items():
                times[rank] += time
        return max(*times.values(), 0)

    def count(self, key: Key, clock: str) -> float:
        rows = self._rows.get(key, ())
        return sum((clock == "gpu" and row.gpu_count) or row.count for row in rows) / self.ranks

    def has_gpu_time(self, key: Key) -> bool:
        return self.total(key, "gpu") > 0

    def helpers_compiling_ns(self) -> int:
        """They compile side by side."""
        helpers = (source for source in self._report.sources if source.is_helper)
        return max((source.elapsed.compiling_ns for source in helpers if source.elapsed), default=0)

    def wall_ns(self) -> float | None:
        """Without compilation, unless the steady steps keep compiling. Ranks wait for the one that compiles longest."""
        times = [source.elapsed for source in self._report.main_sources if source.elapsed]
        if not times:
            return None
        if keeps_compiling(self._report):
            return max(time.wall_ns for time in times)
        if self.ranks > 1:
            return max(time.wall_ns for time in times) - max(time.compiling_ns for time in times)
        return max(time.wall_ns - time.compiling_ns for time in times)


class Timings:
    """A repeat that lacks a name counts as 0 for it."""

    def __init__(self, report: Report, whole_loop: bool = False) -> None:
        self._scale = report.loop.count if whole_loop and report.loop else 1
        self._repeats = [_Repeat(repeat) for repeat in report.repeats or [report]]
        self._whole = {clock: self._median(lambda repeat: repeat.whole[clock]) for clock in ("gpu", "host")}  # noqa: B023

    def _each(self, figure: Callable[[_Repeat], float | None]) -> list[float]:
        """Per step or per loop, in a report of steps. It lacks the repeats that do not know the figure."""
        values = ((figure(repeat), repeat.steps) for repeat in self._repeats)
        return [value * self._scale / steps for value, steps in values if value is not None]

    def _median(self, figure: Callable[[_Repeat], float]) -> float:
        return statistics.median(self._each(figure))

    def has_gpu_time(self, key: Key | None) -> bool:
        return key is not None and any(repeat.has_gpu_time(key) for repeat in self._repeats)

    def of(self, key: Key, clock: str) -> Timing:
        mean = estimate(self._each(lambda repeat: repeat.total(key, clock)))
        known = self._each(lambda repeat: repeat.slowest(key, clock))
        slowest = estimate(known) if len(known) == len(self._repeats) else None
        count = self._median(lambda repeat: repeat.count(key, clock))
        shares = (time / max(self._whole[clock], time) if time else 0.0 for time in (mean.ns, (slowest or mean).ns))
        return Timing(mean, slowest, count, *shares)

    def waiting_ns(self, key: Key | None) -> float:
        return self._median(lambda repeat: repeat.waiting(key)) if key else 0

    def helpers_compiling_ns(self) -> float:
        return self._median(_Repeat.helpers_compiling_ns)

    def wall(self) -> Timing | None:
        known = self._each(_Repeat.wall_ns)
        return Timing(estimate(known), None, 1, 1.0, 1.0) if len(known) == len(self._repeats) else None
