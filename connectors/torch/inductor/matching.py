"""Finds the operations of Dynamo's graph that each launch computes.

Inductor names the forward operations above most launches. It does not for the backward pass or for C++ kernels, the
names repeat in each checkpoint, and a cached graph may have another program's names. What is left is found from

- the text of a node's line, which tells the operation but not the layer,
- the parameters that a node reads or gives the gradient of, which tell the layer,
- the order: buffers are numbered along the graph, and the backward pass takes the operations from last to first.
"""

from __future__ import annotations

import bisect
import collections
import re
from typing import NamedTuple

import nvtxbridge

from . import operators, stacks
from .candidates import Candidates, narrowed, union
from .generated import Code, Launch, origin_of_view
from .operators import COPY, POINTWISE, PRODUCT, REDUCTION, VIEW
from .traced import Graph

_SPELLINGS = {"bias_addmm": "addmm"}  # of a library call, and of its node
_BACKWARD_OF = {"relu": "threshold", "layer_norm": "native_layer_norm", "softmax": "softmax"}


class _Part(NamedTuple):
    """One of the operations in a kernel."""

    candidates: int
    rank: int
    is_gradient: bool = False


class Matcher:
    """Takes the forward code of a graph, and then its backward code."""

    def __init__(self, graph: Graph) -> None:
        self.candidates, self._are_parameters = Candidates(graph), graph.are_parameters
        self.readers: dict[str, int] = {}  # of the ATen values that are an input, or a view or cast of one
        self.parameter_readers: dict[str, int] = {}
        self.of_inputs: list[int] = []  # the readers of each input, if it is a parameter
        self.trusts_names = True

    def origins(self, code: Code, is_backward: bool) -> dict[int, nvtxbridge.Origin]:
        if not self.candidates.all:
            return {}
        if not is_backward and len(code.inputs) == len(self.candidates.readers):  # not so with some tensor subclasses
            self.readers = dict(zip(code.inputs, self.candidates.readers, strict=True))
            self.of_inputs = [
                readers * is_one for readers, is_one in zip(self.readers.values(), self._are_parameters, strict=True)
            ]
            self.parameter_readers = dict(zip(code.inputs, self.of_inputs, strict=True))
        for name in code.nodes:
            if readers := self.parameter_readers.get(origin_of_view(code.nodes, name)):
                self.parameter_readers[name] = readers
        return _Pass(self, code, is_backward).origins()


class _Pass:
    def __init__(self, matcher: Matcher, code: Code, is_backward: bool) -> None:
        self._matcher, self._code, self._is_backward = matcher, code, is_backward
        self._all = matcher.candidates
        self._gradients = self._find_gradients() if is_backward else {}
        self._trusts_names = matcher.trusts_names and self._are_names_ours()
        matcher.trusts_names = self._trusts_names
        self._libraries = sorted(
            (launch for launch in code.launches if launch.is_library and launch.writes), key=lambda one: min(one.writes)
        )
        self._nodes = self._find_library_nodes()

    def _find_gradients(self) -> dict[str, int]:
        """The nodes that depend on a gradient. The others repeat the forward pass, wherever they are first needed."""
        reached = {name for name in self._code.inputs if name.startswith("tangents")}
        for name, node in self._code.nodes.items():
            if not reached.isdisjoint(node.inputs):
                reached.add(name)
        return {name: self._all.all for name in self._code.nodes if name in reached}

    def _are_names_ours(self) -> bool:
        """Names follow the program's variables, so an equal graph from other source may use ours for other things."""
        code, known = self._code, self._all
        may_be_backward = self._is_backward or any(name.startswith("primals") for name in code.inputs[:1])
        for launch in code.launches:
            if not all(name in known.by_name or (may_be_backward and name in code.nodes) for name in launch.names):
                return False
        if all(node.statement in known.by_statement for node in code.nodes.values() if node.statement):
            return True
        for launch in () if self._is_backward else code.launches:
            named = union(known.by_name.get(name, 0) for name in launch.names)
            if named and not all(named & self._matcher.readers.get(name, named) for name in launch.arguments):
                return False
        return True

    def _find_library_nodes(self) -> dict[int, str]:
        """The ATen node of each library call, by its line. The n-th call of a kind is the n-th node of that kind."""
        nodes, calls = collections.defaultdict(list), collections.defaultdict(list)
        for name, node in self._code.nodes.items():
            nodes[node.operator].append(name)
        for launch in self._libraries:
            calls[_SPELLINGS.get(launch.callee, launch.callee)].append(launch.line)
        found: dict[int, str] = {}
        for kind, lines in calls.items():
            if len(lines) == len(nodes[kind]):
                found.update(zip(lines, nodes[kind], strict=True))
        named = (launch for launch in self._libraries if launch.names and launch.names[-1] in self._gradients)
        return found | {launch.line: launch.names[-1] for launch in named}

    def _by_text(self, name: str) -> int:
        return self._all.by_statement.get(self._code.nodes[name].statement, 0)

    def _by_stack(self, stack: tuple[stacks.Frame, ...]) -> int:
        if not stack:
            return 0
        exact = self._all.by_expression.get(stacks.expression(stack))
        return exact or self._all.by_statement.get(stacks.statement(*stack[0][2:]), 0)

    def _by_parameters(self, values: list[str] | set[str]) -> int:
        readers = [self._matcher.parameter_readers.get(name, 0) for name in values]
        return narrowed(union(readers), *readers)

    def _by_name(self, name: str) -> int:
        return self._all.by_name.get(name, 0) if self._trusts_names else 0

    def _placed(self, anchors: list[int], clues: list[int]) -> list[int]:
        """For items in the order of this pass. An anchor is certain, and a clue may be stale. 0 stands for none."""
        step, everything = -1 if self._is_backward else 1, self._all.all
        anchors, clues = [anchor or everything for anchor in anchors[::step]], clues[::step]
        windows = self._all.windows(anchors)
        found = [narrowed(anchor, window, clue) for anchor, window, clue in zip(anchors, windows, clues, strict=True)]
        # A clue that contradicts the order is stale, or its node has been moved.
        doubts = [
            clue if clue and not clue & own and anchor == everything else 0
            for own, anchor, clue in zip(found, anchors, clues, strict=True)
        ]
        return [own | doubt for own, doubt in zip(self._all.in_order(found), doubts, strict=True)][::step]

    def _place_gradients(self) -> None:
        code, of_inputs = self._code, self._matcher.of_inputs
        outputs = zip(code.outputs, of_inputs, strict=True) if len(code.outputs) == len(of_inputs) else ()
        results = {origin_of_view(code.nodes, name): readers for name, readers in outputs if readers}
        stack_of = {self._nodes.get(launch.line): launch.stacks[-1] for launch in self._libraries if launch.stacks}
        anchors, clues = [], []
        for name in self._gradients:
            node = code.nodes[name]
            anchor, clue = self._by_parameters(node.inputs) or results.get(name, 0), self._by_text(name)
            if operators.rank(node.operator) == PRODUCT:
                clue = narrowed(
                    clue or self._all.all, self._by_stack(stack_of.get(name, ())), self._all.by_rank.get(PRODUCT, 0)
                )
            elif clue and not clue & anchor:  # a sum passes its gradient on as it is
                anchor = 0
            anchors.append(anchor)
            clues.append(clue)
        self._gradients = dict(zip(self._gradients, self._placed(anchors, clues), strict=True))

    def _library_evidence(self, launch: Launch) -> tuple[int, int]:
        """The anchor and the clue of a call of the forward pass, which may run again in the backward pass."""
        name = self._nodes.get(launch.line)
        anchor = self._by_parameters(self._code.nodes[name].inputs if name else launch.arguments)
        named = [found for found in map(self._by_name, launch.names) if found]
        products = self._all.by_rank.get(PRODUCT, 0) if operators.rank(launch.callee) == PRODUCT else 0
        if launch.callee.endswith("addmm") and any(found & products for found in named):
            # Inductor joins a product and a later sum, and keeps the place of the sum.
            clue = [found for found in named if found & products][-1]
        else:
            texts = self._by_stack(launch.stacks[-1]) if launch.stacks else 0, self._by_text(name) if name else 0
            own = self._by_name(launch.names[-1]) if launch.names else 0
            clue = narrowed(self._all.all, own, *texts, products)
        is_certain = self._trusts_names and clue.bit_count() == 1 and clue in named
        return (narrowed(anchor, clue) if anchor else clue * is_certain), clue

    def _place_libraries(self) -> dict[int, _Part]:
        """By line. Only these are in the order of the pass."""
        if self._is_backward:
            nodes = ((launch.line, self._nodes.get(launch.line, "")) for launch in self._libraries)
            return {
                line: _Part(self._gradients[name], PRODUCT, True) for line, name in nodes if name in self._gradients
            }
        evidence = [self._library_evidence(launch) for launch in self._libraries]
        placed = self._placed([anchor for anchor, _ in evidence], [clue for _, clue in evidence])
        return {launch.line: _Part(found, PRODUCT) for launch, found in zip(self._libraries, placed, strict=True)}

    def _find_windows(self, ordered: dict[int, _Part], repeated: dict[int, int]) -> dict[int, dict[int, int]]:
        """For each launch, the gaps between library calls in which it writes buffers, with the operations there."""
        known, marks = self._all, [launch for launch in self._libraries if launch.line in ordered]
        numbers, bounds = [min(launch.writes) for launch in marks], [ordered[one.line].candidates for one in marks]
        gaps = []
        for before, after in zip([known.all, *bounds], [*bounds, known.all], strict=True):
            first, last = (after, before) if self._is_backward else (before, after)
            gaps.append(known.from_first(first) & known.up_to_last(last) or known.all)
        for launch in self._libraries:
            if launch.line in repeated:
                gaps[bisect.bisect(numbers, min(launch.writes))] |= known.checkpoints_of(repeated[launch.line])
        last_line = max((launch.line for launch in marks), default=0)
        found = {}
        for launch in self._code.launches:
            own = {bisect.bisect(numbers, buffer) for buffer in launch.writes}
            if len(own) > 1 and launch.line < last_line and not self._is_backward:
                own.discard(len(marks))  # what is only saved for the backward pass is numbered last
            found[launch.line] = {gap: gaps[gap] for gap in own}
        return found

    def _rank(self, candidates: int) -> int:
        return max(int(rank) for rank, members in self._all.by_rank.items() if members & candidates)

    def _named_parts(self, launch: Launch, around: int) -> list[_Part]:
        parts = []
        for name in launch.names:
            if name in self._gradients:
                parts.append(_Part(self._gradients[name], operators.rank(self._code.nodes[name].operator), True))
            elif found := self._by_name(name):
                found = narrowed(found, around)
                parts.append(_Part(found, self._rank(found)))
        # A kernel that reads a view of a product has its name too.
        if not any(operators.rank(name) == PRODUCT for name in launch.operators):
            parts = [part._replace(rank=VIEW) if part.rank == PRODUCT else part for part in parts]
        return parts

    def _unnamed_parts(self, launch: Launch, window: int, is_alone: bool) -> list[_Part]:
        found = []
        if is_alone:  # then it has the operations of its window that are in its name
            for name, members in self._all.by_operator.items():
                word = f"{_BACKWARD_OF.get(name, name)}_backward" if self._is_backward else name
                if (
                    members & window
                    and operators.rank(name) != PRODUCT
                    and re.search(f"_{re.escape(word)}_", launch.callee)
                ):
                    found += [
                        1 << index
                        for index in range((members & window).bit_length())
                        if (members & window) >> index & 1
                    ]
        found += [narrowed(own, window) for own in map(self._by_stack, launch.stacks) if own]
        exact = union(own for own in found if own.bit_count() == 1)
        found = sorted((own for own in found if own.bit_count() == 1 or not own & exact), reverse=self._is_backward)
        return [_Part(own, self._rank(own), self._is_backward) for own in found]

    def _origin(self, launch: Launch, parts: list[_Part]) -> nvtxbridge.Origin:
        kind = launch.callee.split("_")[1:2]
        # Beside a product, a pointwise kernel only adds its bias or casts its operands.
        ranks = {PRODUCT: COPY, REDUCTION: POINTWISE} if kind == ["poi"] else {}
        if launch.callee.startswith("cpp_") and not any(word in launch.callee for word in ("mm_", "_linear")):
            ranks = {PRODUCT: COPY}
        parts = [part for part in parts if part.rank > VIEW] or parts
        main = max(
            reversed(parts),
            key=lambda part: (
                ranks.get(part.rank, part.rank) > COPY,
                part.is_gradient,
                ranks.get(part.rank, part.rank),
            ),
        )
        every = list(dict.fromkeys(part.candidates for part in (main, *parts)))
        modules = [self._all.module(candidates) or "." for candidates in every]
        fused = [line for candidates in every[1:] for line in self._all.lines(candidates)[:1]]
        return nvtxbridge.Origin(
            self._all.lines(main.candidates), modules if set(modules) != {"."} else (), self._is_backward, fused
        )

    def origins(self) -> dict[int, nvtxbridge.Origin]:
        self._place_gradients()
        ordered = self._place_libraries()
        repeated = {}
        for launch in self._code.launches:
            if launch.is_library and launch.line not in ordered:
                anchor, clue = self._library_evidence(launch)
                repeated[launch.line] = anchor or clue
        windows = self._find_windows(ordered, repeated)
        writers = collections.Counter(
            gap for one in self._code.launches if not one.is_library for gap in windows[one.line]
        )
        found: dict[int, nvtxbridge.Origin] = {}
        needed_by: dict[int, int] = collections.defaultdict(int)  # the checkpoints whose gradients need each buffer
        for launch in reversed(self._code.launches):
            around = window = union(windows[launch.line].values()) or self._all.all
            if self._is_backward:
                own = union(self._gradients.get(name, 0) for name in launch.names)
                own = ordered[launch.line].candidates if launch.line in ordered else own
                around = self._all.checkpoints_of(own) or union(needed_by[buffer] for buffer in launch.writes)
                for buffer in launch.reads:
                    needed_by[buffer] |= around
            if launch.is_library:
                parts = [ordered.get(launch.line) or _Part(narrowed(repeated[launch.line], around), PRODUCT)]
            else:
                parts = self._named_parts(launch, around)
                if not any(part.is_gradient or not self._is_backward for part in parts) and (
                    launch.stacks or not parts
                ):
                    is_alone = bool(launch.writes) and all(writers[gap] == 1 for gap in windows[launch.line])
                    parts += self._unnamed_parts(launch, window, is_alone)
            origin = self._origin(launch, parts or [_Part(window, POINTWISE)])
            found.update(dict.fromkeys([launch.line, *launch.helpers], origin))
        return found
