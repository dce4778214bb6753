"""An executable from JAX's persistent cache has the lines and scopes of the run that compiled it, since the cache's key
ignores those. This finds each of its operations in the module that this run has lowered."""

import collections
import functools
import re
from collections.abc import Callable, Iterable, Iterator

from nvtxbridge.connectors.jax import operations
from nvtxbridge.connectors.jax.hlo import understood, unescaped
from nvtxbridge.connectors.jax.operations import Frame, Operation, Stack

_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_FUNCTION = re.compile(r'^ *func\.func \w* ?@("[^"]*"|[^(]+)\(', re.MULTILINE)
_USE = re.compile(r"loc\((#loc\d*)\)$", re.MULTILINE)
_CALL = re.compile(r'\b(?:call|decomposition =) @("[^"]*"|[\w.$-]+).*loc\((#loc\d*)\)$', re.MULTILINE)
_SHARD_MAP = re.compile(r"^( +)\S.* sdy\.manual_computation.*\{\n((?:\1 .*\n)*)\1\}", re.MULTILINE)
_NAME = re.compile(r'"(.*)"\((#loc\d*)\)')
_PLACE = re.compile(r'"(.*)":(\d+):(\d+)(?: to \d*:(\d+))?')
_CALL_SITE = re.compile(r"callsite\((#loc\d*) at (#loc\d*)\)")


def _unquoted(text: str) -> str:
    return unescaped(re.sub(r"\\(\\)|\\([0-9A-F]{2})", lambda found: rf"\{found[1] or 'x' + found[2]}", text))


@understood("JAX")
def lowered_operations(text: str) -> set[Operation]:
    """Takes MLIR with its locations. Those inside a function are relative to its call."""
    aliases, (_, *parts) = dict(_ALIAS.findall(text)), _FUNCTION.split(text)
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))

    @functools.cache
    def located(alias: str) -> tuple[str, Stack]:
        if call := _CALL_SITE.fullmatch(aliases[alias]):
            return "", located(call[1])[1] + located(call[2])[1]
        if not (name := _NAME.fullmatch(aliases[alias])):
            return _unquoted(aliases[alias][1:-1]) if aliases[alias].endswith('"') else "", ()
        if place := _PLACE.fullmatch(aliases[name[2]]):
            columns = (int(place[3]), int(place[4] or place[3]))
            return "", (Frame(_unquoted(place[1]), int(place[2]), _unquoted(name[1]), columns),)
        inner, stack = located(name[2])
        return inner or _unquoted(name[1]), stack

    def as_call(region: re.Match[str]) -> str:
        bodies[name := f"region.{len(bodies)}"] = region[2]
        return f"call @{name}"

    @functools.cache
    def inside(function: str) -> set[tuple[str, Stack]]:
        body = _SHARD_MAP.sub(as_call, bodies[function]) if "sdy.manual" in bodies[function] else bodies[function]
        found = set(map(located, set(_USE.findall(body))))
        for callee, alias in set(_CALL.findall(body)):
            outer, callers = located(alias)
            outer = re.sub(r"(?<![^/])jit$", "jit()", outer)
            found |= {
                (f"{outer}/{name}", stack + callers) for name, stack in (inside(callee) if callee in bodies else ())
            }
        return found

    return {operations.named(name)._replace(stack=operations.without_repeats(stack)) for name, stack in inside("main")}


def _without_end(frame: Frame) -> Frame:
    return frame._replace(columns=(frame.columns[0], frame.columns[0]))


def _outline(stack: Stack) -> tuple[object, ...]:
    """What stays the same when lines move."""
    return tuple((frame.function, frame.columns) for frame in stack)


def _by_outline(stacks: Iterable[Stack]) -> dict[tuple[object, ...], list[Stack]]:
    found = collections.defaultdict(list)
    for stack in sorted(set(stacks)):
        found[_outline(stack)].append(stack)
    return found


def _moves(old: set[Stack], new: set[Stack]) -> Iterator[tuple[Stack, Stack]]:
    """The old stacks still end with the frames that called the function."""
    after, inner = _by_outline(filter(None, new)), {}
    for stack in old:
        starts = (stack[:size] for size in range(len(stack), 0, -1))
        inner[stack] = next((start for start in starts if _outline(start) in after), ())
    before = _by_outline(filter(None, inner.values()))
    moved = {stack: stack for stack in inner.values()}
    if not new.issuperset(filter(None, moved)):  # lines that look alike keep their order, if none of them is missing
        pairs = (zip(own, after[key], strict=True) for key, own in before.items() if len(own) == len(after[key]))
        moved = {source: target for some in pairs for source, target in some}
    return ((stack, moved[start]) for stack, start in inner.items() if start and start in moved)


def translation(old: set[Operation], new: set[Operation]) -> Callable[[Operation], Operation]:
    """The function gives an old operation its stack and its scope of today, and leaves out what is in doubt."""
    spans = [frame.columns for operation in old for frame in operation.stack]
    if 2 * sum(first == last for first, last in spans) > len(spans):  # XLA forgets the ends in a sharded module
        new = {operation._replace(stack=tuple(map(_without_end, operation.stack))) for operation in new}
    moves = dict(_moves({operation.stack for operation in old}, {operation.stack for operation in new}))
    has_same_scopes = {operation.scope for operation in old} <= {"", *(operation.scope for operation in new)}
    stacks, scopes = collections.defaultdict(set), collections.defaultdict(set)
    for operation in new:
        stacks[operation[:3]].add(operation.stack)
        scopes[operation[1:]].add(operation.scope)

    def current(operation: Operation) -> Operation:
        stack, namesakes = moves.get(operation.stack, ()), stacks[operation[:3]]
        if not stack and operation.stack and has_same_scopes and len(namesakes) == 1:  # its line was edited
            (stack,) = namesakes
        possible = scopes[operation.direction, operation.primitive, stack] if stack else set()
        if len(possible) == 1:
            return operation._replace(scope=min(possible), stack=stack)
        is_same = has_same_scopes and (operation.scope in possible or not possible)
        return operation._replace(scope=operation.scope if is_same else "", stack=stack if possible else ())

    return current
