"""Chooses the line of a stack that its author would open: past wrappers, and in or before an installed package."""

import collections
import re
from collections.abc import Iterable, Mapping

from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SAMPLE, Context, Key, Site
from nvtxbridge.report.symbols import wrappers
from nvtxbridge.report.symbols.wrappers import Stack

_UNKNOWN = Site("", 0, "")


def _lines_to_enter(pairs: set[tuple[Site, Site]]) -> dict[Site, int]:
    """Each pair is a line of a package and the user's line that led there. A package's lines tell more apart where one
    of the user's leads to more of them than there are ways to any of those. It gives their number."""
    ways = collections.Counter(installed for installed, _ in pairs)
    reached = collections.defaultdict(list)
    for installed, own in pairs:
        reached[own].append(ways[installed])
    return {own: len(counts) for own, counts in reached.items() if len(counts) > max(counts)}


def choose(
    stacks: Mapping[int, Stack], uses: Iterable[tuple[Key, str, int]], skip_frames: re.Pattern[str] | None
) -> dict[int, Site | None]:
    names = collections.defaultdict(list)
    for key, framework, number in uses:
        is_module = framework == "torch" and modules.is_inner_path(key)
        names[number].append(key._replace(kind=wrappers.MODULE) if is_module else key)

    def is_skipped(site: Site) -> bool:
        return bool(skip_frames and (skip_frames.search(site.file) or skip_frames.search(site.function)))

    is_wrapper = is_skipped if skip_frames else wrappers.recognise(stacks, names)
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
