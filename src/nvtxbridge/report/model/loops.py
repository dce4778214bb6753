"""Finds a program's loops in its totals by call path, and for each a marker: a name that occurs once in a step."""

import collections
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import families
from nvtxbridge.report.model.keys import JAX_UPLOAD, SYMBOL, Key, Site
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import ROOT, names_meant
from nvtxbridge.report.model.steps import LEAST_TRANSFER_BYTES

PROFILER_STEP = Key("ProfilerStep#", "region")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#.*\.step")
_LAST_NUMBER = re.compile(r"(?<=[ _=:#])\d+(?=(/\d+)?$)")
_KERNELS = (*KERNEL_KINDS, SYMBOL)
_FEWEST = 3
_FEWEST_WITHOUT_SITE = 12  # the layers of one pass through a network repeat their kernels too
_MANY = 5  # a range that repeats less often may be a phase, with the true loop inside it
_MOST_LOOPS = 4
_PROMPT_NS = 5_000_000


class Path(Protocol):
    parent: int
    key: Key
    site: Site | None

    @property
    def totals(self) -> Totals: ...


@dataclass(slots=True)
class Series:
    """The calls of one name at one place. Times are those of a mean process, and moments are since 1970."""

    key: Key
    parent: "Series | None"
    has_site: bool = False
    paths: list[int] = field(default_factory=list)
    count: float = 0
    first_end: int = 1 << 63
    last_end: int = 0
    work_ns: float = 0
    """The time of the kernels in it, on the GPU if that is known."""
    compiling_ns: float = 0
    longest_ns: int = 0
    is_upload: bool = False
    is_given: bool = False
    """The user has named it as the marker."""
    overlaps_itself: bool = False
    """Its calls run side by side on one thread, as those of asyncio's tasks do."""
    is_ignored: bool = False
    """It is a part of a compilation, or of loading a batch."""
    has_backward: bool = False

    @property
    def span_ns(self) -> int:
        return max(self.last_end - self.first_end, 0)

    def overlap_ns(self, other: "Series") -> int:
        return min(self.last_end, other.last_end) - max(self.first_end, other.first_end)

    def coincides_with(self, other: "Series") -> bool:
        """A slow first step can make either far longer than the other."""
        return other is self or self.overlap_ns(other) >= min(self.span_ns, other.span_ns) / 2


AreApart = Callable[[Series, Series], bool]
"""Whether they run in phases of their own, which only a timeline can tell."""


class Loop(NamedTuple):
    marker: Series
    time_ns: float


def _numbered_epochs(paths: Sequence[Path], folded: dict[Key, Key], processes: int) -> dict[Key, Key]:
    """Regions such as `epoch 1` and `epoch 2` are too few to be folded, but count as one if they hold the same loop."""
    calls = collections.Counter[tuple[Key, Key]]()
    for path in paths:
        outer = None if path.parent == ROOT else paths[path.parent]
        if outer and outer.key.kind == "region" and outer.totals.count <= processes and outer.key not in folded:
            calls[outer.key, folded.get(path.key, path.key)] += path.totals.count
    holders = collections.defaultdict(list)
    for (outer_key, inner_key), count in calls.items():
        if count >= _FEWEST * processes and (name := _LAST_NUMBER.sub("#", outer_key.name)) != outer_key.name:
            holders[Key(name, "region"), inner_key].append(outer_key)
    return {key: family for (family, _), keys in holders.items() if len(keys) > 1 for key in keys}


class Repetitions:
    """A process's call paths, in which `step 1` and `step 2` count as one name."""

    def __init__(self, paths: Sequence[Path], processes: int = 1) -> None:
        calls: dict[Key, float] = collections.defaultdict(float)
        for path in paths:
            if families.may_fold(path.key):
                calls[path.key] += path.totals.count / processes
        self.folded = families.of(calls)
        self.folded |= {key: PROFILER_STEP for key in calls if key.name.startswith(PROFILER_STEP.name)}
        self.folded |= _numbered_epochs(paths, self.folded, processes)
        self.of_path: list[Series] = []
        known: dict[tuple[int, Key, Site | None], Series] = {}
        for index, path in enumerate(paths):
            parent, key = (
                None if path.parent == ROOT else self.of_path[path.parent],
                self.folded.get(path.key, path.key),
            )
            if not (series := known.get(identity := (id(parent), key, path.site))):
                series = known[identity] = Series(key, parent, path.site is not None)
                series.is_ignored = bool(parent and parent.is_ignored) or key.kind == "compile" or key.is_input
                for outer in _around(series) if key.is_backward_node else ():
                    outer.has_backward = True
            self.of_path.append(series)
            _add_calls(series, index, path.totals, processes)
        self.series = list(known.values())
        self._fences = [series for series in self.series if series.key.kind == "fence"]
        self._on_gpu = any(path.totals.gpu_ns for path in paths)
        self._work_ns = self._weigh(paths, processes)

    def _weigh(self, paths: Sequence[Path], processes: int) -> float:
        """Returns the work of the whole run. Without any kernel, the time in regions stands for it."""
        has_kernels = any(series.key.kind in _KERNELS and not series.is_ignored for series in self.series)
        compilers = {path.parent for path in paths if path.key.kind == "compile"}
        for index, (path, series) in enumerate(zip(paths, self.of_path, strict=True)):
            totals = path.totals
            if series.key.kind == "compile":
                series.compiling_ns += (totals.total_ns or 0) / processes
            elif self._on_gpu and not series.is_ignored and series.key.kind != SYMBOL:
                series.work_ns += (totals.gpu_self_ns or 0) / processes
            elif not (self._on_gpu or series.is_ignored) and (
                series.key.kind in (*_KERNELS, "fence") or not has_kernels
            ):
                first_ns = totals.recurrence.first_ns if index in compilers and totals.recurrence else 0
                series.work_ns += min(totals.self_ns or 0, (totals.total_ns or 0) - first_ns) / processes
        for series in reversed(self.series):
            if series.parent and not series.parent.is_ignored:
                series.parent.work_ns += series.work_ns
                series.parent.compiling_ns += series.compiling_ns
        whole_ns = sum(series.work_ns for series in self.series if not series.parent)
        for path, series in zip(paths, self.of_path, strict=True):
            if series.key.kind == SYMBOL:  # the range around it has that time already
                series.work_ns += (path.totals.gpu_ns or 0) / processes
        return whole_ns

    def named(self, name: str) -> Series | None:
        """All calls of that name as one series, but for those inside another of them."""
        names = names_meant(name, {series.key.name for series in self.series})
        chosen = [series for series in self.series if series.key.name in names and series.count]
        chosen = [series for series in chosen if series.key.kind != SYMBOL] or chosen
        chosen = [series for series in chosen if not any(outer.key.name in names for outer in _around(series))]
        if not chosen:
            return None
        return Series(
            chosen[0].key._replace(name=name),
            None,
            False,
            [path for series in chosen for path in series.paths],
            sum(series.count for series in chosen),
            min(series.first_end for series in chosen),
            max(series.last_end for series in chosen),
            sum(series.work_ns for series in chosen),
        )

    def _declared(self) -> list[Series]:
        """What a framework calls a step. Of a GAN's two optimizers, the one that steps less often comes first."""
        names = {series.key.name for series in self.series if OPTIMIZER_STEP.fullmatch(series.key.name)}
        optimizers = [series for series in self.series if series.key.name in names and not series.is_ignored]
        whole = [series for name in names if (series := self.named(name))]
        # One class may serve twice in a step. Calls from two lines that take turns show that.
        turns = [one for one in optimizers if any(_take_turns(one, other) for other in optimizers)]
        found = turns + [series for series in whole if all(one.key != series.key for one in turns)]
        found = [series for series in found if series.count >= 2]
        return sorted(found, key=lambda series: (series.count, -series.last_end))

    def loops(self, wall_ns: int, frameworks: dict[Key, str], are_apart: AreApart | None = None) -> list[Loop]:
        """The one with the most time comes first."""
        if PROFILER_STEP in self.folded.values() and (profiled := self.named(PROFILER_STEP.name)):
            return [Loop(profiled, profiled.span_ns)]
        left = sorted(filter(_is_outermost, self.series), key=lambda series: -series.work_ns)
        declared, found = self._declared() or _trained_and_evaluated(left)[:1], list[Loop]()
        for _ in range(2 * _MOST_LOOPS):
            if not (declared or left):
                break
            seed = max(declared, key=lambda series: series.span_ns) if declared else left[0]
            inside = [series for series in left if series.coincides_with(seed)]
            members = [s for s in inside if s.overlap_ns(seed) >= seed.span_ns / 2 or abs(s.count - seed.count) <= 1]
            work_ns = sum(series.work_ns for series in inside if not _lies_in(series, inside))
            time_ns = max(seed.span_ns - sum(series.compiling_ns for series in inside), work_ns)
            if self._on_gpu:  # a few long pauses must not make a loop that does little pass for the main one
                time_ns = min(time_ns, 10 * work_ns)
            else:
                waiting_ns = self._final_wait_ns(seed)
                time_ns, work_ns = time_ns + waiting_ns, work_ns + waiting_ns
            alike = [series for series in declared if series.coincides_with(seed)]
            marker = alike[0] if alike else _marker_in_phase(seed, members, are_apart)
            if alike or self._matters(marker, work_ns, time_ns / max(wall_ns, 1)):
                found.append(Loop(marker, time_ns))
            taken = set(map(id, (*inside, *alike)))
            left, declared = ([series for series in some if id(series) not in taken] for some in (left, declared))

        def is_bare(loop: Loop) -> bool:
            """PyTorch's operators outside any module, as when a model's weights are initialized."""
            return not self._on_gpu and loop.marker.key.kind == "kernel" and frameworks.get(loop.marker.key) == "torch"

        found = [loop for loop in found if not is_bare(loop)] or found
        return sorted(found, key=lambda loop: -loop.time_ns)[:_MOST_LOOPS]

    def _final_wait_ns(self, loop: Series) -> int:
        """The work of a loop that only launches is in the fence right behind it."""
        later = ((fence.last_end - loop.last_end, fence.longest_ns) for fence in self._fences)
        return max((min(gap_ns, ns) for gap_ns, ns in later if 0 < gap_ns < ns + _PROMPT_NS), default=0)

    def _matters(self, marker: Series, work_ns: float, share_of_wall: float) -> bool:
        least_share = 0.02 if marker.key.kind == "region" else 0.05 if marker.count >= _MANY else 0.5
        if work_ns >= least_share * self._work_ns > 0:
            return True
        is_regular = marker.key.kind in ("region", "mark") or (marker.count >= 20 and not self._on_gpu)
        return is_regular and share_of_wall >= 0.1


def _add_calls(series: Series, index: int, totals: Totals, processes: int) -> None:
    series.paths.append(index)
    series.is_upload |= (totals.uploaded_bytes or 0) >= LEAST_TRANSFER_BYTES * max(totals.count, 1)
    if (began := totals.first or totals.gpu_first) and (calls := totals.recurrence):
        series.longest_ns = max(series.longest_ns, totals.max_ns or 0)
        series.count += totals.count / processes
        first_end = began[0] + calls.first_ns // calls.threads
        series.overlaps_itself |= (totals.total_ns or 0) > 1.5 * (calls.first_ns + calls.span_ns)
        series.first_end = min(series.first_end, first_end)
        series.last_end = max(series.last_end, first_end + calls.span_ns // calls.threads)


def _around(series: Series) -> list[Series]:
    return [series.parent, *_around(series.parent)] if series.parent else []


def _lies_in(series: Series, others: Collection[Series]) -> bool:
    return any(outer is other for outer in _around(series) if outer.count >= _FEWEST for other in others)


def _take_turns(one: Series, other: Series) -> bool:
    return one is not other and one.key == other.key and one.overlap_ns(other) > 0


def _may_be_a_phase(series: Series) -> bool:
    return series.count < _MANY or series.key.name.lower().startswith("epoch")


def _is_outermost(series: Series) -> bool:
    key = series.key
    if series.count < _FEWEST or series.is_ignored or key.kind not in ("region", "mark", "copy", *_KERNELS):
        return False
    if key.view_label is not None or key.is_backward_node or series.overlaps_itself:
        return False
    if key == JAX_UPLOAD:  # it often runs ahead of the steps, or brings the data for several
        return False
    if key.kind in _KERNELS and not series.has_site and series.count < _FEWEST_WITHOUT_SITE:
        return False
    return all(
        outer.count < _FEWEST or (_may_be_a_phase(outer) and series.count >= _MANY * outer.count)
        for outer in _around(series)
        if outer.key.kind != "none"
    )


def _trained_and_evaluated(outermost: list[Series]) -> list[Series]:
    """Without an optimizer, only the backward pass tells a model's training from the evaluations between its epochs."""
    plain = {series.key: series for series in reversed(outermost) if not series.has_backward}
    trained = (series for series in outermost if series.has_backward and series.key in plain)
    return [series for series in trained if series.coincides_with(plain[series.key])]


def _by_frequency(members: list[Series]) -> list[list[Series]]:
    """Those that occur about equally often, the rarest first."""
    classes: list[list[Series]] = []
    for series in sorted(members, key=lambda series: series.count):
        if not classes or series.count > 1.1 * classes[-1][0].count + 1:
            classes.append([])
        classes[-1].append(series)
    return classes


def _marker_among(members: list[Series]) -> Series:
    """What is rarer than the step is an extra, such as output, unless it does real work or brings in the data.
    What is more frequent lies in an inner loop."""

    def work_ns(some: list[Series]) -> float:
        return sum(series.work_ns for series in some)

    whole_ns = work_ns([series for series in members if not _lies_in(series, members)])
    regions = _by_frequency([series for series in members if series.key.kind == "region"])
    if not (chosen := [some for some in regions if work_ns(some) >= whole_ns / 4][-1:]):
        classes = _by_frequency(members)
        heaviest = max(classes, key=work_ns)
        chosen = [
            some
            for some in classes
            if (work_ns(some) >= whole_ns / 20 and (len(some) >= 2 or heaviest[0].count < _MANY * some[0].count))
            or sum(series.key.kind != "copy" for series in some) >= max(3, len(members) / 4)
            or any(series.is_upload for series in some)
        ] or [heaviest]
    # Set-up may call some of them too. A name that stands once in the step is the clearest.
    counts, names = (collections.Counter(values) for values in ((s.count for s in chosen[0]), (s.key for s in members)))
    return max(
        chosen[0],
        key=lambda series: (series.key.kind == "region", counts[series.count], names[series.key] == 1, series.work_ns),
    )


def _marker_in_phase(seed: Series, members: list[Series], are_apart: AreApart | None) -> Series:
    """Loops that take turns, as training and validation do, span the same time. The one with the seed counts."""
    while True:
        marker = _marker_among(members)
        (alike,) = (some for some in _by_frequency(members) if any(series is marker for series in some))
        dropped = set(map(id, alike))
        if id(seed) in dropped or len(alike) == len(members) or not (are_apart and are_apart(seed, marker)):
            return marker
        members = [series for series in members if id(series) not in dropped]
