"""Places the library calls of one pass, and the nodes of a backward pass, among the operations of Dynamo's graph.

Inductor names the forward operations above most launches. It does not for the backward pass, the names repeat in each
checkpoint, and a cached graph may have another program's names. So there is further evidence:

- The text of a node's line tells its operation, but not its layer.
- The parameters that a node reads, or gives the gradient of, tell its layer.
- Buffers are numbered along the graph, and the backward pass takes the operations from last to first.
"""

from __future__ import annotations

import bisect
import collections
import re
from collections.abc import Iterable

from . import operators, stacks
from .candidates import Candidates, narrowed, union
from .generated import Code, Launch, with_sources
from .operators import COPY, PRODUCT

_INPUT = re.compile(r"primals_\d+|arg\d+_1")  # the others, such as a random generator's state, are PyTorch's own
_SPELLINGS = {"bias_addmm": "addmm"}  # of a library call, and of its node


class Link:
    """What the forward pass tells about the ATen graph, and the backward pass needs too."""

    def __init__(self, known: Candidates, forward: Code) -> None:
        inputs = [name for name in forward.inputs if _INPUT.fullmatch(name)]
        are_ours = len(inputs) == len(known.readers)  # not so with some tensor subclasses
        readers = dict(zip(inputs, known.readers, strict=True)) if are_ours else {}
        self.parameters = known.parameter_readers if are_ours else []
        """For each input, the operations that read it if it is a parameter."""
        self.readers = dict(zip(inputs, self.parameters, strict=False))
        """The same by name, also for views and casts of a parameter."""
        self.trusts_names = _has_known_names(known, forward) and _has_fitting_names(known, forward, readers)

    def add_views(self, code: Code) -> None:
        for name in code.nodes:
            if readers := self.readers.get(with_sources(code.nodes, name)[-1]):
                self.readers[name] = readers


def _has_known_names(known: Candidates, code: Code) -> bool:
    """In training, some nodes of the backward pass are moved ahead, and go by their own names."""
    own = code.nodes if any(name.startswith("primals") for name in code.inputs) else {}
    return all(name in known.by_name or name in own for launch in code.launches for name in launch.names)


def _has_fitting_names(known: Candidates, code: Code, readers: dict[str, int]) -> bool:
    """Names follow the program's variables, so an equal graph from other source may use ours for other things."""
    if all(node.statement in known.by_statement for node in code.nodes.values() if node.statement):
        return True
    before: dict[int, int] = {}  # for each buffer, the operations that can read it
    for launch in code.launches:
        if named := union(known.by_name.get(name, 0) for name in launch.names):
            needs = [*(readers.get(name) for name in launch.arguments), *map(before.get, launch.reads)]
            if not all(named & need for need in needs if need):
                return False
            before |= dict.fromkeys(launch.writes, known.from_first(named))
    return True


class Placement:
    def __init__(self, known: Candidates, link: Link, code: Code, is_backward: bool) -> None:
        self._known, self._link, self._code, self._is_backward = known, link, code, is_backward
        link.add_views(code)
        self._libraries = [launch for launch in code.launches if launch.is_library and launch.writes]
        self._libraries.sort(key=lambda launch: min(launch.writes))
        gradients = self._find_gradients()
        self._nodes = self._find_library_nodes(gradients)
        self.gradients = self._place_gradients(list(gradients))
        """The candidates of each node that depends on a gradient."""
        self.ordered = self._place_libraries()
        """By line, those of the library calls that follow the order of this pass."""
        others = (launch for launch in code.launches if launch.is_library and launch.line not in self.ordered)
        self.unordered = {launch.line: narrowed(known.all, *self._library_evidence(launch)) for launch in others}
        """Those of the others, which mostly repeat the forward pass of a checkpoint."""

    def by_text(self, node: str) -> int:
        return self._known.by_statement.get(self._code.nodes[node].statement, 0)

    def by_stack(self, stack: tuple[stacks.Frame, ...]) -> int:
        if not stack:
            return 0
        exact = self._known.by_expression.get(stacks.expression(stack))
        return exact or self._known.by_statement.get(stacks.statement(stack[0].function, stack[0].text), 0)

    def by_name(self, name: str) -> int:
        return self._known.by_name.get(name, 0) if self._link.trusts_names else 0

    def _by_parameters(self, values: Iterable[str]) -> int:
        readers = [self._link.readers.get(name, 0) for name in values]
        return narrowed(union(readers), *readers)

    def _find_gradients(self) -> dict[str, None]:
        """In their order. The other nodes repeat the forward pass, wherever they are first needed."""
        reached = {name for name in self._code.inputs if name.startswith("tangents")}
        for name, node in self._code.nodes.items():
            if not reached.isdisjoint(node.inputs):
                reached.add(name)
        return dict.fromkeys(name for name in self._code.nodes if name in reached)

    def _find_library_nodes(self, gradients: dict[str, None]) -> dict[int, str]:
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
        named = (launch for launch in self._libraries if launch.names and launch.names[-1] in gradients)
        return found | {launch.line: launch.names[-1] for launch in named}

    def _placed(self, evidence: list[tuple[int, int]]) -> list[int]:
        """For items in the order of this pass. Each has an anchor, which is certain, and a clue, which may be stale.
        0 stands for none."""
        known, step = self._known, -1 if self._is_backward else 1
        evidence = evidence[::step]
        windows = known.windows([anchor or known.all for anchor, _ in evidence])
        found, doubts = [], []
        for (anchor, clue), window in zip(evidence, windows, strict=True):
            found.append(narrowed(anchor or known.all, window, clue))
            # A clue that contradicts the order is stale, or else its node has been moved.
            doubts.append(0 if anchor or clue & found[-1] else clue)
        return [own | doubt for own, doubt in zip(known.in_order(found), doubts, strict=True)][::step]

    def _place_gradients(self, names: list[str]) -> dict[str, int]:
        code, known, parameters = self._code, self._known, self._link.parameters
        outputs = zip(code.outputs, parameters, strict=True) if len(code.outputs) == len(parameters) else ()
        results = {name: readers for output, readers in outputs if readers for name in with_sources(code.nodes, output)}
        stack_of = {self._nodes.get(launch.line): launch.stacks[-1] for launch in self._libraries if launch.stacks}
        evidence = []
        for name in names:
            anchor, clue = self._by_parameters(code.nodes[name].inputs) or results.get(name, 0), self.by_text(name)
            if operators.rank(operator := code.nodes[name].operator) == PRODUCT:
                clue = narrowed(clue or known.all, self.by_stack(stack_of.get(name, ())), known.like(operator))
            elif clue and not clue & anchor:  # a sum passes its gradient on as it is
                anchor = 0
            evidence.append((anchor, clue))
        return dict(zip(names, self._placed(evidence), strict=True))

    def _library_evidence(self, launch: Launch) -> tuple[int, int]:
        """The anchor and the clue of a call that belongs to the forward pass."""
        known, node = self._known, self._nodes.get(launch.line)
        anchor = self._by_parameters(self._code.nodes[node].inputs if node else launch.arguments)
        named = [self.by_name(name) for name in launch.names]
        products = [found for found in named if found & known.products]
        if launch.callee.endswith("addmm") and products:
            clue = products[-1]  # Inductor may join a product and a later sum, and keeps the place of the sum
        else:
            texts = [*map(self.by_stack, launch.stacks[-1:]), self.by_text(node) if node else 0]
            own, like = sum(named[-1:]), known.like(launch.callee)
            # A node that a pattern has replaced may have no name. The last name is then that of an input.
            if own and not own & like and (known.rank(own) <= COPY or any(text & like for text in texts)):
                own = 0
            if node and not anchor:
                like &= ~union(self._link.parameters)
            clue = narrowed(known.all, own, *texts, like)
        is_certain = clue.bit_count() == 1 and clue in named
        return narrowed(anchor, clue) or clue * is_certain, clue

    def _place_libraries(self) -> dict[int, int]:
        lines = [launch.line for launch in self._libraries]
        if self._is_backward:
            nodes = ((line, self._nodes.get(line)) for line in lines)
            return {line: self.gradients[node] for line, node in nodes if node in self.gradients}
        return dict(zip(lines, self._placed(list(map(self._library_evidence, self._libraries))), strict=True))

    def gaps(self) -> dict[int, dict[int, int]]:
        """By line: the numbers of the gaps between library calls in which a launch writes, with their operations."""
        known, marks = self._known, [launch for launch in self._libraries if launch.line in self.ordered]
        numbers, bounds = [min(launch.writes) for launch in marks], [self.ordered[launch.line] for launch in marks]
        gaps = []
        for before, after in zip([known.all, *bounds], [*bounds, known.all], strict=True):
            first, last = (after, before) if self._is_backward else (before, after)
            gaps.append(known.from_first(first) & known.up_to_last(last) or known.all)
        for launch in self._libraries:
            if launch.line in self.unordered:
                gaps[bisect.bisect(numbers, min(launch.writes))] |= known.checkpoints_of(self.unordered[launch.line])
        last_line = max((launch.line for launch in marks), default=0)
        found = {}
        for launch in self._code.launches:
            own = {bisect.bisect(numbers, buffer) for buffer in launch.writes}
            if len(own) > 1 and launch.line < last_line and not self._is_backward:
                own.discard(len(marks))  # what is only saved for the backward pass is numbered last
            found[launch.line] = {gap: gaps[gap] for gap in own}
        return found
