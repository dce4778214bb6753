"""Matches the kernels of one call to the schedules that it may have run.

A symbol does not tell its instruction: equal fusions share one, and a library's kernels have names of their own. But
XLA launches in the schedule's order. So the schedules make an automaton, as a regular expression does, and a kernel
may be each instruction that some complete path through it gives to that kernel."""

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from nvtxbridge.report.trace.tables import Either, Instruction, Loop, Schedule, Step

_FUSION = re.compile(r"(\w+_)?fusion(_\w+)?|wrapped_\w+|triton_softmax\w*")
_NEVER_FIRST = re.compile(r"splitKreduce")  # cuBLAS adds up the parts of a product in a second kernel
_START = 0

_States = frozenset[int]


def is_fusion(symbol: str) -> bool:
    """Whether it looks like the symbol of a kernel that XLA generated."""
    return bool(_FUSION.fullmatch(symbol))


def instructions_of(steps: Iterable[Step]) -> Iterator[Instruction]:
    for step in steps:
        if isinstance(step, Instruction):
            yield step
        else:
            for inner in [step.steps] if isinstance(step, Loop) else step.branches:
                yield from instructions_of(inner)


def symbol_of(instruction: Instruction) -> str:
    return re.sub(r"\W", "_", instruction.name)


class Automaton:
    """A state is the instruction that launched the last kernel. `only_fusions` leaves out the libraries' calls if it
    is true, and the fusions if it is false."""

    def __init__(self, schedules: Sequence[Schedule], only_fusions: bool | None = None) -> None:
        self.instructions: dict[int, Instruction] = {}
        self._only_fusions = only_fusions
        self._next: list[set[int]] = [set()]
        self._fusions: dict[str, set[int]] = collections.defaultdict(set)
        self._libraries: dict[str, set[int]] = collections.defaultdict(set)  # by how their symbols begin
        self._ends: set[int] = set()
        for schedule in schedules:
            first = len(self._next)
            self._ends |= self._add(schedule.steps, {_START})
            self._note_symbols(range(first, len(self._next)))
        self._forward, self._backward = functools.cache(self._after), functools.cache(self._leading_to)

    def _add(self, steps: Iterable[Step], before: set[int]) -> set[int]:
        """Takes the states that can come before these steps, and returns those that can come last."""
        for step in steps:
            if isinstance(step, Either):
                before = set[int]().union(*(self._add(branch, before) for branch in step.branches))
                continue
            state = len(self._next)
            self._next.append(set())
            if isinstance(step, Loop):  # its own state only collects those with which a round begins
                lasts = self._add(step.steps, before | {state}) - {state}
                for last in lasts:
                    self._next[last] |= self._next[state]
                before = before | lasts
            elif self._only_fusions in (None, step.twins is not None):
                self.instructions[state] = step
                for last in before:
                    self._next[last].add(state)
                before = before | {state} if step.is_optional else {state}
        return before

    def _note_symbols(self, states: Iterable[int]) -> None:
        twins = collections.defaultdict(set)
        for state in filter(self.instructions.__contains__, states):
            twins[self.instructions[state].twins].add(state)
        for state in twins.pop(None, ()):
            self._libraries[self.instructions[state].prefix].add(state)
        for alike in twins.values():
            for state in alike:
                self._fusions[symbol_of(self.instructions[state])] |= alike

    def is_library(self, symbol: str) -> bool:
        return symbol not in self._fusions and not is_fusion(symbol)

    def _after(self, states: _States, symbol: str) -> _States:
        following = set[int]().union(*(self._next[state] for state in states))
        if not self.is_library(symbol):
            return frozenset(following.intersection(self._fusions.get(symbol, ())))
        calls = self._libraries[max(filter(symbol.startswith, self._libraries), key=len, default="")]
        going_on = states & calls  # a call may launch several kernels
        return going_on if going_on and _NEVER_FIRST.search(symbol) else going_on | (following & calls)

    def _leading_to(self, states: _States, symbol: str, targets: _States) -> _States:
        if len(states) == 1:
            return states
        return frozenset(state for state in states if self._forward(frozenset([state]), symbol) & targets)

    def _walk(self, symbols: Iterable[str]) -> Iterator[_States]:
        states = frozenset([_START])
        for symbol in symbols:
            if not (states := self._forward(states, symbol)):
                return
            yield states

    def match(self, symbols: Sequence[str]) -> list[_States] | None:
        """The possible states of each kernel, or None if no schedule has these kernels."""
        found = list(self._walk(symbols))
        if not found or len(found) < len(symbols) or not found[-1] & self._ends:
            return None if symbols else []
        found[-1] &= self._ends
        for index in range(len(found) - 1, 0, -1):
            found[index - 1] = self._backward(found[index - 1], symbols[index], found[index])
        return found

    def by_symbol(self, symbols: Sequence[str]) -> list[_States]:
        """What the symbols tell without their order, as of a call that was not collected whole."""
        if not all(symbol in self._fusions for symbol in symbols if is_fusion(symbol)):
            return [frozenset()] * len(symbols)
        states = {symbol: frozenset(self._fusions.get(symbol, ())) for symbol in set(symbols)}
        return [states[symbol] for symbol in symbols]

    def lengths(self, symbols: Iterable[str]) -> list[int]:
        """How many of the first kernels can make one whole call."""
        walk = itertools.chain([frozenset([_START])], self._walk(symbols))
        return [length for length, states in enumerate(walk) if states & self._ends]


def _word(name: str) -> str:
    """The same for a function, its calls' name and its module, as for `Module.init` and `init`."""
    return re.sub(r"[\W_]+", "_", name.rpartition(".")[2]).strip("_")


class Automata:
    """A function may have been compiled several times, and a call does not tell which of those it ran."""

    def __init__(self, schedules: Iterable[Schedule]) -> None:
        self._schedules = collections.defaultdict(list)
        for schedule in schedules:
            for word in set(map(_word, schedule.names)):
                self._schedules[word].append(schedule)
        self.of = functools.cache(self._build)

    def _build(self, name: str, only_fusions: bool | None = None) -> Automaton:
        return Automaton(self._schedules.get(_word(name), []), only_fusions)
