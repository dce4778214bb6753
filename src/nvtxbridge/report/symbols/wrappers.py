"""Chooses the line of a stack that its author would open: past wrappers, and in or before an installed package."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SAMPLE, Context, Key, Site

_FEWEST_LABELS = 3
_UNKNOWN = Site("", 0, "")

_Place = tuple[str, int | str]
_Use = tuple[tuple[_Place, ...], frozenset[str]]
"""A stack, innermost first, and the labels that were begun there."""


class Stack(NamedTuple):
    frames: tuple[Site, ...]
    """Those outside the frameworks, innermost first."""
    own: int | None
    """The first frame that is the user's. Those before it are of installed packages."""
    compiled: Context | None = None
    """For code that a compiler made from these frames."""
    take_lambdas: frozenset[Site] = frozenset()
    offsets: tuple[int, ...] = ()


def _place(site: Site) -> _Place:
    """All instances of a template have one place."""
    return site.file, site.line or site.function.partition("<")[0]


def _by_innermost(uses: Iterable[_Use]) -> dict[_Place, list[_Use]]:
    found = collections.defaultdict(list)
    for places, labels in uses:
        if places:
            found[places[0]].append((places[1:], labels))
    return found


def _told_apart(uses: list[_Use]) -> set[str]:
    """The labels that have a caller to themselves."""
    told: set[str] = set()
    for further in _by_innermost(uses).values():
        labels = set[str]().union(*(labels for _, labels in further))
        told |= labels if len(labels) == 1 else _told_apart(further)
    return told


def _wrappers_among(uses: list[_Use]) -> set[_Place]:
    """A wrapper begins several labels, and its callers tell them apart. A caller may be a wrapper in turn."""
    wrappers: set[_Place] = set()
    while True:
        lines = _by_innermost((tuple(at for at in places if at not in wrappers), labels) for places, labels in uses)
        found = {place for place, callers in lines.items() if len(_told_apart(callers)) >= _FEWEST_LABELS}
        if not found:
            return wrappers
        wrappers |= found


def _passing_lambdas_on(stacks: list[Stack]) -> set[_Place]:
    """A template that gets a lambda and launches from one line is a wrapper, however seldom it is used. One that
    launches from several, such as a solver, has kernels of its own."""
    lines = collections.defaultdict(set)
    for stack in stacks:
        for frame, caller in itertools.pairwise(stack.frames):
            if frame not in stack.take_lambdas:
                break
            lines[frame.function, caller].add(_place(frame))
    return {place for places in lines.values() if len(places) == 1 for place in places}


def _calling_themselves(stacks: Mapping[int, Stack], names: Mapping[int, list[Key]]) -> set[_Place]:
    """A layer's class may have a `__call__` of its own, which begins nothing but the region of that layer."""
    places, begun = collections.defaultdict(set), collections.defaultdict(set)
    for number, stack in stacks.items():
        if stack.frames and (site := stack.frames[0]).function.endswith("__call__"):
            places[site.file, site.function].add(_place(site))
            for key in names.get(number, ()):
                if _group_of(key) or modules.is_inner_path(key):
                    begun[site.file, site.function].add(
                        modules.is_inner_path(key) and modules.without_indices(key.name)
                    )
    return {place for function, own in begun.items() if len(own) == 1 and all(own) for place in places[function]}


def _group_of(key: Key) -> str | None:
    """None for a name that no caller can have passed."""
    if key.kind in (SAMPLE, "compile") or key.is_backward_node or modules.is_inner_path(key):
        return None
    return "kernel" if key.kind in KERNEL_KINDS else key.kind


def _recognise(stacks: Mapping[int, Stack], names: Mapping[int, list[Key]]) -> Callable[[Site], bool]:
    groups: dict[str | None, list[_Use]] = collections.defaultdict(list)
    with_kernels = []
    for number, stack in stacks.items():
        if len(stack.frames) < 2 or stack.compiled:
            continue
        labels = collections.defaultdict(set)
        for key in names.get(number, ()):
            labels[_group_of(key)].add(key.name)
        places = tuple(dict.fromkeys(map(_place, stack.frames)))  # the depth of a recursion passes no label
        for group, own in labels.items():
            groups[group].append((places, frozenset(own)))
        if "kernel" in labels and stack.take_lambdas:
            with_kernels.append(stack)
    wrappers = _passing_lambdas_on(with_kernels) | _calling_themselves(stacks, names)
    wrappers.update(*(_wrappers_among(uses) for group, uses in groups.items() if group))
    return lambda site: _place(site) in wrappers


def _lines_to_enter(pairs: set[tuple[Site, Site]]) -> dict[Site, int]:
    """Each pair is a line of a package and the user's line that led there. A package's lines tell more apart where one
    of the user's leads to more of them than there are ways to any of those. It gives their number."""
    ways = collections.Counter(installed for installed, _ in pairs)
    reached = collections.defaultdict(list)
    for installed, own in pairs:
        reached[own].append(ways[installed])
    return {own: len(counts) for own, counts in reached.items() if len(counts) > max(counts)}


def choose(
    stacks: Mapping[int, Stack], uses: Iterable[tuple[Key, int]], skip_frames: re.Pattern[str] | None
) -> dict[int, Site | None]:
    names = collections.defaultdict(list)
    for key, number in uses:
        names[number].append(key)

    def is_skipped(site: Site) -> bool:
        return bool(skip_frames and (skip_frames.search(site.file) or skip_frames.search(site.function)))

    is_wrapper = is_skipped if skip_frames else _recognise(stacks, names)
    innermost = {
        number: next((index for index, site in enumerate(stack.frames) if not is_wrapper(site)), 0)
        for number, stack in stacks.items()
    }
    own = {
        number: next((index for index in range(stack.own, len(stack.frames)) if not is_wrapper(stack.frames[index])), 0)
        for number, stack in stacks.items()
        if stack.own and innermost[number] < stack.own
    }
    launching = {
        number: stack.frames
        for number, stack in stacks.items()
        if stack.frames and {key.kind for key in names[number]} != {SAMPLE}
    }
    pairs = {
        (frames[innermost[number]], frames[own[number]]) for number, frames in launching.items() if own.get(number)
    }
    entered = _lines_to_enter(pairs)
    lines = len({frames[innermost[number]] for number, frames in launching.items()}) if entered else 0

    def site_of(number: int, stack: Stack) -> Site | None:
        frames, index, context = stack.frames, innermost[number], stack.compiled or Context(offsets=stack.offsets)
        if not frames:
            return _UNKNOWN.within(context) if context.modules or context.is_backward else None
        if own.get(number) and (users := frames[own[number]]) in entered:
            context = context._replace(own=users, is_in_main_package=2 * entered[users] > lines)
        elif own.get(number):
            index = own[number]
        return frames[index].within(context._replace(callers=frames[index + 1 :], through=frames[:index]))

    return {number: site_of(number, stack) for number, stack in stacks.items()}
