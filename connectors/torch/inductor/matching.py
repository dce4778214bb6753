"""Finds the operations that each launch computes, and chooses the main one."""

from __future__ import annotations

import collections
from typing import NamedTuple

import nvtxbridge

from . import operators
from .candidates import Candidates, narrowed, singles, union
from .generated import Code, Launch
from .operators import COPY, POINTWISE, PRODUCT, REDUCTION, VIEW
from .placing import Link, Placement
from .traced import Graph


def _backward_of(operator: str) -> str:
    return "threshold_backward" if operator == "relu" else f"{operator}_backward"


class _Part(NamedTuple):
    """One of the operations in a kernel."""

    candidates: int
    rank: int
    is_gradient: bool = False


class Matcher:
    """Takes the forward code of a graph, and then its backward code."""

    def __init__(self, graph: Graph) -> None:
        self._known = Candidates(graph)
        self._link: Link | None = None

    def origins(self, code: Code, is_backward: bool) -> dict[int, nvtxbridge.Origin]:
        """By line."""
        if not self._known.all:
            return {}
        self._link = self._link or Link(self._known, code)
        placement = Placement(self._known, self._link, code, is_backward)
        return _Pass(self._known, placement, code, is_backward).origins()


class _Pass:
    def __init__(self, known: Candidates, placement: Placement, code: Code, is_backward: bool) -> None:
        self._known, self._placement, self._code, self._is_backward = known, placement, code, is_backward
        self._gaps = placement.gaps()
        kernels = [launch for launch in code.launches if not launch.is_library]
        self._writers = collections.Counter(gap for launch in kernels for gap in self._gaps[launch.line])
        ordered = (launch for launch in code.launches if launch.line in placement.ordered)
        self._results = {buffer: placement.ordered[launch.line] for launch in ordered for buffer in launch.writes}
        # The products that a library or a template computes.
        self._multiplied = union([*placement.ordered.values(), *placement.unordered.values()])
        for launch in kernels:
            if launch.kind == "tem":
                self._multiplied |= union(map(placement.by_name, launch.names))

    def origins(self) -> dict[int, nvtxbridge.Origin]:
        found: dict[int, nvtxbridge.Origin] = {}
        needed_by: dict[int, int] = collections.defaultdict(int)  # the checkpoints whose gradients need each buffer
        for launch in reversed(self._code.launches):
            around = window = union(self._gaps[launch.line].values()) or self._known.all
            if self._is_backward:
                named = union(self._placement.gradients.get(name, 0) for name in launch.names)
                own = self._placement.ordered.get(launch.line, 0) if launch.is_library else named
                around = self._known.checkpoints_of(own) or union(needed_by[buffer] for buffer in launch.writes)
                for buffer in launch.reads:
                    needed_by[buffer] |= around
            origin = self._origin(self._parts(launch, window, around))
            found |= dict.fromkeys([launch.line, *launch.helpers], origin)
        return found

    def _parts(self, launch: Launch, window: int, around: int) -> list[_Part]:
        """In the order of the graph."""
        placement = self._placement
        if launch.is_library:
            candidates = placement.ordered.get(launch.line) or narrowed(placement.unordered[launch.line], around)
            return [_Part(candidates, PRODUCT)]
        parts = self._named_parts(launch, around)
        if not any(part.is_gradient == self._is_backward for part in parts) and (launch.stacks or not parts):
            parts += self._unnamed_parts(launch, window)
        texts = (placement.by_text(name) for name in launch.names if name in self._code.nodes)  # as of a constant
        return parts or [
            _Part(narrowed(next(filter(None, texts), 0), window) or self._guess(launch, window), POINTWISE)
        ]

    def _guess(self, launch: Launch, window: int) -> int:
        """Inductor puts work off until it is needed, so it may be from before the window."""
        follows = any(self._results.get(buffer, 0) & window for buffer in launch.reads)
        return window if follows else self._known.up_to_last(window)

    def _named_parts(self, launch: Launch, around: int) -> list[_Part]:
        parts = []
        for name in launch.names:
            if candidates := self._placement.gradients.get(name):
                parts.append(_Part(candidates, operators.rank(self._code.nodes[name].operator), True))
            elif candidates := narrowed(self._placement.by_name(name), around):
                parts.append(_Part(candidates, self._rank(launch, candidates, name == launch.names[-1])))
        # A line may have several operations, but a name such as gelu_backward tells which it is.
        gradients = union(part.candidates for part in parts if part.is_gradient)
        for name, members in self._known.by_operator.items() if gradients else ():
            own = members & gradients & ~self._multiplied
            if own.bit_count() == 1 and _backward_of(name) in launch.operators:
                parts.append(_Part(own, POINTWISE, True))
        return parts

    def _unnamed_parts(self, launch: Launch, window: int) -> list[_Part]:
        found = [narrowed(own, window) for own in map(self._placement.by_stack, launch.stacks) if own]
        # The only kernel between two library calls has those operations between them that are in its name.
        gaps = self._gaps[launch.line]
        is_narrow = gaps and (window & self._multiplied).bit_count() <= 2 * len(gaps)
        if is_narrow and all(self._writers[gap] == 1 for gap in gaps):
            for name, members in self._known.by_operator.items():
                word = _backward_of(name) if self._is_backward else name
                if f"_{word}_" in launch.callee and operators.rank(name) > COPY:
                    found += singles(members & window & ~self._multiplied)
        found.sort(reverse=self._is_backward)
        return [_Part(own, self._rank(launch, own, is_last=False), self._is_backward) for own in found]

    def _rank(self, launch: Launch, candidates: int, is_last: bool) -> int:
        """A kernel also has the name of a product if it only prepares the operands, or reads a view of the result."""
        rank = self._known.rank(candidates)
        if rank != PRODUCT:
            return POINTWISE if rank == REDUCTION and launch.kind == "poi" else rank
        products = {name for name in launch.operators if operators.rank(name) == PRODUCT}
        if launch.kind == "poi" and not candidates & ~self._known.by_operator.get("linear", 0):
            products &= {"mm", "addmm"}
        if launch.operators and not products:
            return VIEW
        if launch.kind == "tem" or (launch.kind in ("red", "per") and not candidates & self._multiplied):
            return PRODUCT
        return POINTWISE if is_last else COPY

    def _origin(self, parts: list[_Part]) -> nvtxbridge.Origin:
        parts = [part for part in parts if part.rank > VIEW] or parts
        exact = union(part.candidates for part in parts if part.candidates.bit_count() == 1)
        # An uncertain part is taken for its candidates that are certainly in the kernel.
        parts = [part._replace(candidates=narrowed(part.candidates, exact)) for part in parts]
        parts = [part for part in parts if (part.candidates & exact).bit_count() <= 1]
        main = max(reversed(parts), key=lambda part: (part.rank > COPY, part.is_gradient, part.rank))
        others = dict.fromkeys(part.candidates for part in parts if part.rank > COPY or part.candidates & exact)
        modules = dict.fromkeys(self._known.module(candidates) or "." for candidates in (main.candidates, *others))
        fused = dict.fromkeys(line for candidates in others for line in self._known.lines(candidates)[:1])
        frames = self._known.lines(main.candidates)
        return nvtxbridge.Origin(frames, [] if set(modules) == {"."} else list(modules), self._is_backward, list(fused))
