"""A window of steps in a longer job, and the times of the steps outside it."""

import bisect
import itertools
import re
from typing import NamedTuple

_TITLE = re.compile(r"nvtxbridge window: step=(\d{1,18}) calls=([1-9]\d{0,17}) open=(\d{1,9}) marker=(.*)", re.DOTALL)
_LEAST_NEAR, _FEWEST = 20, 2
_STRETCHES, _LEAST_STRETCH = 8, 2


class Cadence(NamedTuple):
    """Step N ends with call `before + N * each` of the marker."""

    before: int = 0
    each: int = 1


class Moment(NamedTuple):
    """The end of a step. The sums are over the steps so far that no window has slowed down."""

    step: int
    quiet_steps: int
    quiet_ns: int


class Stretch(NamedTuple):
    """Steps outside any window."""

    first: int
    last: int
    timed: int
    total_ns: int

    @staticmethod
    def between(start: Moment, end: Moment) -> "Stretch":
        return Stretch(start.step + 1, end.step, end.quiet_steps - start.quiet_steps, end.quiet_ns - start.quiet_ns)

    @property
    def mean_ns(self) -> int:
        return self.total_ns // self.timed


class Window(NamedTuple):
    """Of one process."""

    first: int | None
    """None if it opened at a time, and not at the start of a step."""
    marker: str | None
    calls_per_step: int
    open_ranges: int
    """Its first ranges are regions that had begun before it."""
    length_ns: int | None = None
    """From its start to the end of its last step."""
    job_steps: int = 0
    near: tuple[Stretch, ...] = ()
    """Right before it and right after it."""
    backlog_ns: int = 0
    """How far the host was ahead of the GPU before it."""
    history: tuple[Stretch, ...] = ()


def from_title(text: str) -> Window | None:
    """None unless it is the name of the range that the library puts around a window."""
    found = _TITLE.fullmatch(text)
    return Window(int(found[1]) or None, found[4] or None, int(found[2]), int(found[3])) if found else None


def _reaching(moments: list[Moment], steps: int) -> Moment:
    """The first that is this many timed steps from the start of the list, or else the last."""
    return next((each for each in moments if abs(each.quiet_steps - moments[0].quiet_steps) >= steps), moments[-1])


def near(moments: list[Moment], first: int, last: int) -> tuple[Stretch, ...]:
    """The first half of the steps before the window may be the warm-up."""
    wanted = max(4 * (last + 1 - first), _LEAST_NEAR)
    before = [moment for moment in reversed(moments) if (first - 1) // 2 <= moment.step < first]
    after = [moment for moment in moments if moment.step >= last]
    found = [Stretch.between(_reaching(before, wanted), before[0])] if before else []
    found += [Stretch.between(after[0], _reaching(after, wanted))] if after else []
    return tuple(stretch for stretch in found if stretch.timed >= _FEWEST)


def history(moments: list[Moment]) -> tuple[Stretch, ...]:
    """The whole job, in stretches with about as many timed steps each."""
    timed = [moment.quiet_steps for moment in moments]
    if not timed or (count := min(_STRETCHES, timed[-1] // _LEAST_STRETCH)) < 2:
        return ()
    edges = [moments[bisect.bisect_left(timed, timed[-1] * part // count)] for part in range(count + 1)]
    return tuple(stretch for stretch in itertools.starmap(Stretch.between, itertools.pairwise(edges)) if stretch.timed)
