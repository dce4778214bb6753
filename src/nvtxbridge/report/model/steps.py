"""The steps of a loop, and the parts into which their time divides."""

import collections
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.course import Course
from nvtxbridge.report.model.keys import Frame, Key, Site, place_of
from nvtxbridge.report.model.windows import Cadence, Stretch

PARTS = tuple("compute communication copy rank input host launch sync allocation compile other".split())
PAGEABLE, PINNED, ROUND_TRIP = "pageable", "pinned", "round trip"
"""The sorts of transfer between the host and a GPU."""
LEAST_TRANSFER_BYTES = 1 << 18
"""A smaller copy takes no longer than its launch."""
BEYOND_CHANCE_NS = 100_000_000
"""The system may hold a program up once, but not this long."""
SLOW = 1.5
"""A step is slow if it takes this many times as long as the median."""


class Choice(NamedTuple):
    """Which steps count. They are numbered from 1."""

    marker: str | None = None
    first: int | None = None
    """None for the first after the warm-up."""
    last: int | None = None
    restricts: bool = False
    """The rows and the timeline cover these steps too, and not the whole run."""


class Place(NamedTuple):
    """Where, and on what, some of a step's time went."""

    part: str
    chain: tuple[Frame, ...] = ()
    """The ranges around it, outermost first."""
    sample: Frame | None = None
    """For host code: what a look at the stack found."""
    after: Frame | None = None
    before: Frame | None = None
    """For host code: the ranges on either side."""
    transfer: str = ""
    """Its sort, for a transfer or for the host's wait in one."""

    @property
    def owner(self) -> Frame | None:
        """The innermost range that the author knows."""
        own = next((frame for frame in self.chain[::-1] if not frame.key.is_kokkos_fence), None)
        if own and not own.site:
            return own._replace(site=self.chain[-1].site)
        return own or next(iter(self.chain), None)

    @property
    def function(self) -> str | None:
        if not self.sample:
            return None
        name = self.sample.site.to_change.function if self.sample.site else self.sample.key.name
        return None if name == "<module>" else name

    @property
    def name(self) -> str | None:
        return self.function or (self.owner.key.name if self.owner else None)

    @property
    def site(self) -> Site | None:
        frames = (self.sample,) if self.sample else (self.owner, self.after, self.before)
        site = next((frame.site for frame in frames if frame and frame.site), None)
        # Where a package fetches its batches says nothing of the loader.
        return site and ((site.context.own or site) if self.part == "input" else site.to_change)

    @property
    def between(self) -> str:
        """The lines or the ranges on either side, as in ` between a.py:3 and a.py:9`."""
        after, before = (
            frame and (place_of(frame.site.to_change) if frame.site and frame.site.line else f'"{frame.key.name}"')
            for frame in (self.after, self.before)
        )
        if after and before:
            return f" between {after} and {before}" if after != before else f" near {after}"
        return f" after {after}" if after else f" before {before}" if before else ""


class Cost(NamedTuple):
    """Over all counted steps of all processes."""

    ns: int = 0
    times: int = 0
    profiler_ns: int = 0
    """The part of `ns` that is estimated to be the profiler's own."""
    slow_ns: int = 0
    """The part of `ns` by which slow steps exceed the others."""
    peak: tuple[float, int | None] = (0, None)
    """The most that one process has in a step, and its rank."""

    @property
    def own_ns(self) -> int:
        return self.ns - self.profiler_ns

    @property
    def own_slow_ns(self) -> int:
        return self.slow_ns * self.own_ns // max(self.ns, 1)

    def plus(self, other: "Cost") -> "Cost":
        sums = (own + more for own, more in zip(self[:4], other[:4], strict=True))
        return Cost._make((*sums, max(self.peak, other.peak, key=lambda peak: peak[0])))


Costs = dict[Place, Cost]


def add_to(costs: Costs, more: Iterable[tuple[Place, Cost]]) -> Costs:
    for place, cost in more:
        costs[place] = costs[place].plus(cost) if place in costs else cost
    return costs


def total(costs: Iterable[Cost]) -> Cost:
    found = Cost()
    for cost in costs:
        found = found.plus(cost)
    return found


def alike(place: Place) -> Hashable:
    if place.part == "host":
        return place.name, bool(place.function), None if place.name else place.site
    return place.name, place.site


def grouped(costs: Costs, identity: Callable[[Place], Hashable] = alike) -> list[tuple[Place, Cost]]:
    """Each group's costliest place with the cost of all of them, costliest first."""
    groups = collections.defaultdict(list)
    for place in sorted(costs, key=lambda place: -costs[place].ns):
        groups[identity(place)].append(place)
    sums = [(places[0], total(costs[place] for place in places)) for places in groups.values()]
    return sorted(sums, key=lambda entry: -entry[1].ns)


class SlowSteps(NamedTuple):
    """Of one process."""

    times: int
    numbers: list[int]
    """The first few, where they are known."""
    every: int | None
    """How many steps apart they are, if that is regular."""
    mean_ns: int
    extra_ns: int
    """What they take beyond the median."""
    contents: list[tuple[Place, int]]
    """What only they contain, with its time. The longest comes first."""
    rank: int | None = None

    @property
    def causes(self) -> list[Place]:
        """The one or two contents that are worth naming."""
        return [place for place, ns in self.contents[:2] if ns >= self.contents[0][1] / 5]

    @property
    def is_explained(self) -> bool:
        is_no_chance = self.times > 1 or self.extra_ns >= BEYOND_CHANCE_NS
        return is_no_chance and sum(ns for _, ns in self.contents) >= self.extra_ns / 2 > 0


class Outside(NamedTuple):
    """The steps of a job that lie outside the window that was collected."""

    job_steps: int
    history: tuple[Stretch, ...]
    mean_ns: int | None = None
    """Of those near the window."""
    is_alike: bool = False
    """They differ from the window's steps by no more than the profiler may have added."""


@dataclass(kw_only=True)
class Steps:
    """Of one process, or the sum over several. A run without a loop is one step that has no marker."""

    marker: str | None
    count: int = 1
    """All that the profile has."""
    first: int = 1
    last: int = 1
    total_ns: int
    """Of the counted steps of all processes."""
    counted: int = 1
    processes: int = 1
    medians: list[int] = field(default_factory=list)
    """One for each process that knows it."""
    max_ns: int | None = None
    left_out_ns: int = 0
    """The time before the first counted step."""
    after_ns: int = 0
    """The time after the last one."""
    warm_up_causes: tuple[str, ...] = ()
    other_loops: list[tuple[str, int]] = field(default_factory=list)
    """Their markers and counts."""
    on_gpu: bool = False
    has_unseen_gpu: bool = False
    """It is a recording of launches, so the GPU may be what holds the steps up."""
    replays: int = 0
    """Of CUDA graphs."""
    is_estimated: bool = False
    """It comes from a recording's totals, and not from a timeline."""
    parts: Costs = field(default_factory=dict)
    reallocations: Costs = field(default_factory=dict)
    """Where the GPU's memory was freed and allocated again. These overlap the parts."""
    slow: SlowSteps | None = None
    course: Course | None = field(default=None, repr=False, compare=False)
    """None if single steps are not timed."""
    cadence: Cadence | None = field(default_factory=Cadence)
    """None if the library cannot count these steps, as when the marker is a kernel without a range."""
    window_first: int | None = None
    """The first step of the profile, where it is a window of a longer job."""
    is_numbered: bool = True
    """False if the numbers count from the start of a window, and not from that of the job."""
    outside: Outside | None = None

    @property
    def warm_up(self) -> int:
        return self.first - (self.window_first or 1)

    @property
    def calls_per_step(self) -> int | None:
        return self.cadence.each if self.cadence else None

    @property
    def mean_ns(self) -> int:
        return round(self.total_ns / self.counted)

    @property
    def p50_ns(self) -> int | None:
        return sorted(self.medians)[len(self.medians) // 2] if self.medians else None

    @property
    def profiler_ns(self) -> int:
        return sum(cost.profiler_ns for cost in self.parts.values())

    def of(self, *parts: str) -> Costs:
        return {place: cost for place, cost in self.parts.items() if place.part in parts}

    def add(self, other: "Steps") -> None:
        self.count, self.last = max(self.count, other.count), max(self.last, other.last)
        self.first, self.left_out_ns = max(self.first, other.first), max(self.left_out_ns, other.left_out_ns)
        self.after_ns = max(self.after_ns, other.after_ns)
        self.total_ns += other.total_ns
        self.counted += other.counted
        self.processes += other.processes
        self.medians += other.medians
        self.max_ns = max(self.max_ns or 0, other.max_ns or 0) or None
        self.on_gpu |= other.on_gpu
        self.has_unseen_gpu |= other.has_unseen_gpu
        self.replays += other.replays
        add_to(self.parts, other.parts.items())
        add_to(self.reallocations, other.reallocations.items())
        self.course = self.course and other.course and self.course.plus(other.course)
        # Ranks wait for the one that writes the output, and that one's steps tell the cause.
        known = filter(None, (self.slow, other.slow))
        self.slow = max(known, key=lambda slow: sum(ns for place, ns in slow.contents if place.name), default=None)


def host_part(key: Key, around: str, is_launch: bool) -> str:
    """What the host's time in a range counts as where there are no GPU times. `around` is that of its parent."""
    if around in ("compile", "input"):
        return around
    if key.is_input or key.kind == "compile":
        return "input" if key.is_input else "compile"
    if key.is_communication:
        return "communication"
    if key.kind in KERNEL_KINDS:
        return "launch" if is_launch else "compute"
    if key.is_kokkos_fence and around != "host":  # a part of the kernel or copy that waits in it
        return "sync" if around == "launch" else around
    return {"fence": "sync", "copy": "copy"}.get(key.kind, around)
