"""Recognises a process's wrappers: the lines that begin ranges for their callers."""

import collections
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import SAMPLE, Context, Key, Site

MODULE = "module"
"""Here, the kind of an inner module's region."""
_FEWEST_LABELS, _MANY_LABELS, _SHORTEST_STEM = 3, 8, 4

_Place = tuple[str, int | str]


class Stack(NamedTuple):
    frames: tuple[Site, ...]
    """Those outside the frameworks, innermost first."""
    own: int | None
    """The first frame that is the user's. Those before it are of installed packages."""
    compiled: Context | None = None
    """For code that a compiler made from these frames."""
    take_lambdas: frozenset[Site] = frozenset()
    offsets: tuple[int, ...] = ()


class _Use(NamedTuple):
    """The labels of one sort that a stack began."""

    frames: tuple[Site, ...]
    labels: frozenset[str]
    stack: Stack


def _place(site: Site) -> _Place:
    """All instances of a template have one place."""
    return site.file, site.line or site.function.partition("<")[0]


def _by_innermost(uses: Iterable[_Use]) -> dict[_Place, list[_Use]]:
    found = collections.defaultdict(list)
    for use in uses:
        if use.frames:
            found[_place(use.frames[0])].append(use)
    return found


def _labels(uses: Iterable[_Use]) -> set[str]:
    return set[str]().union(*(use.labels for use in uses))


def _told_apart(uses: list[_Use]) -> set[str]:
    """The labels of one line that have a caller to themselves."""
    told: set[str] = set()
    for further in _by_innermost(use._replace(frames=use.frames[1:]) for use in uses).values():
        labels = _labels(further)
        told |= labels if len(labels) == 1 else _told_apart(further)
    return told


def _is_one_kernel(uses: list[_Use], labels: set[str]) -> bool:
    """A C++ function that makes a few labels from one stem, such as `halo_u` and `halo_v`, has a kernel of its own."""
    if len(labels) >= _MANY_LABELS or not all(use.stack.offsets for use in uses):
        return False
    if any(use.frames[0] in use.stack.take_lambdas for use in uses):
        return False
    stems = (os.path.commonprefix([label[::order] for label in labels]) for order in (1, -1))  # noqa: RUF071
    functions = {re.sub(r"\b\d+\b", "", use.frames[0].function) for use in uses}
    return len(functions) == 1 and max(map(len, stems)) >= _SHORTEST_STEM


def _taking_labels(lines: dict[_Place, list[_Use]], are_kernels: bool) -> Iterator[_Place]:
    for place, uses in lines.items():
        if len(told := _told_apart(uses)) >= _FEWEST_LABELS and not (are_kernels and _is_one_kernel(uses, told)):
            yield place


def _has_own_label(uses: list[_Use]) -> bool:
    """Its only label is that of several callers, or is its function's name."""
    label, *others = _labels(uses)
    name = uses[0].frames[0].function.partition("<")[0].rpartition("::")[2]
    callers = {_place(use.frames[1]) for use in uses}
    return not others and (len(callers) > 1 or label.rpartition(":")[2].lower() == name.lower())


def _taking_lambdas(lines: dict[_Place, list[_Use]]) -> Iterator[str]:
    """A template that launches a lambda is a wrapper, however seldom it is used. One that launches different labels
    from different lines, such as a solver, has kernels of its own."""
    calls: dict[tuple[str, Site], dict[_Place, set[str]]] = collections.defaultdict(dict)
    for place, every in lines.items():
        uses = [use for use in every if use.frames[1:] and use.frames[0] in use.stack.take_lambdas]
        for (site, caller, *_), labels, _ in uses if uses and not _has_own_label(uses) else ():
            if own := {label for label in labels if not label.startswith("Kokkos::")}:
                calls[site.function, caller].setdefault(place, set()).update(own)
    return (function for (function, _), labels in calls.items() if len(set(map(frozenset, labels.values()))) == 1)


def _calling_themselves(stacks: Mapping[int, Stack], names: Mapping[int, list[Key]]) -> set[_Place]:
    """A layer's class may have a `__call__` of its own, which begins nothing but the region of that layer."""
    places, begun = collections.defaultdict(set), collections.defaultdict(set)
    for number, stack in stacks.items():
        if stack.frames and (site := stack.frames[0]).function.endswith("__call__"):
            function = site.file, site.function
            places[function].add(_place(site))
            for key in names.get(number, ()):
                if key.kind == MODULE:
                    begun[function].add(modules.without_indices(key.name))
                elif _sort_of(key):
                    begun[function].add("")
    return {place for function, own in begun.items() if len(own) == 1 and all(own) for place in places[function]}


def _sort_of(key: Key) -> str | None:
    """None for a name that no caller can have passed."""
    if key.kind in (SAMPLE, MODULE, "compile") or key.is_backward_node:
        return None
    return "kernel" if key.kind in KERNEL_KINDS else key.kind


def _uses_by_sort(stacks: Mapping[int, Stack], names: Mapping[int, list[Key]]) -> dict[str, list[_Use]]:
    found = collections.defaultdict(list)
    for number, stack in stacks.items():
        keys = names.get(number, ())
        # Where a module is called, it is the module that chooses the operators.
        if len(stack.frames) < 2 or stack.compiled or any(key.kind == MODULE for key in keys):
            continue
        frames = tuple({_place(site): site for site in stack.frames}.values())  # a recursion's depth passes no label
        labels = collections.defaultdict(set)
        for key in keys:
            labels[_sort_of(key)].add(key.name)
        for sort, own in labels.items():
            if sort:
                found[sort].append(_Use(frames, frozenset(own), stack))
    return found


def recognise(stacks: Mapping[int, Stack], names: Mapping[int, list[Key]]) -> Callable[[Site], bool]:
    """`names` has those that were begun at each stack."""
    places, functions = _calling_themselves(stacks, names), set[str]()

    def is_wrapper(site: Site) -> bool:
        return site.function in functions or _place(site) in places

    by_sort, known = _uses_by_sort(stacks, names), -1
    while known < len(places) + len(functions):  # a wrapper's caller may be one in turn
        known = len(places) + len(functions)
        for sort, uses in by_sort.items():
            lines = _by_innermost(
                use._replace(frames=tuple(at for at in use.frames if not is_wrapper(at))) for use in uses
            )
            places.update(_taking_labels(lines, sort == "kernel"))
            if sort == "kernel":
                functions.update(_taking_lambdas(lines))
    return is_wrapper
