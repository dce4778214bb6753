"""The names of the different kernels under one label, such as `Flux {Hlld<1>}`, and the way back to their symbols."""

import collections
import itertools
import re
from collections.abc import Collection

_TOKEN = re.compile(r"\w+|\S| ")
_LAUNCHER = re.compile(r"^(void )?Kokkos::Impl::\w+_parallel_launch\w*")
_NAME = re.compile(r"(.+) \{(.+)\}", re.DOTALL)
_PLAIN_TYPES = frozenset("true false bool char short int long unsigned signed float double const".split())
_ANY_ARGUMENTS = "([^<>]|<([^<>]|<([^<>]|<[^<>]*>)*>)*>)*"
_LONGEST = 48
_CUT, _AND = "..", " + "


def name_of(label: str, instance: str) -> str:
    return f"{label} {{{instance}}}"


def parts_of(name: str) -> tuple[str, str] | None:
    """The label and the instance."""
    found = _NAME.fullmatch(name)
    return found and (found[1], found[2])


def as_plain_label(label: str) -> str:
    """A label that itself ends in braces is cut there, so that --kernel does not take it for an instance."""
    return label.replace(" {", _CUT) if parts_of(label) else label


def _opening(tokens: list[str], place: int) -> int | None:
    """Where the innermost template's arguments or lambda around a place begin."""
    depth = 0
    for index in reversed(range(place)):
        depth += {">": 1, "}": 1, "<": -1, "{": -1}.get(tokens[index], 0)
        if depth < 0:
            return index
    return None


def _closing(tokens: list[str], opening: int) -> int:
    depths = itertools.accumulate({"<": 1, "{": 1, ">": -1, "}": -1}.get(token, 0) for token in tokens[opening:])
    return next((index for index, depth in enumerate(depths, opening) if not depth), len(tokens) - 1)


def _part_at(tokens: list[str], place: int) -> str:
    """A name that differs says enough. A number or a plain type needs its template, and a lambda has its number."""
    token, opening = "".join(tokens[place : place + 1]), _opening(tokens, place)
    if opening is not None and tokens[opening] == "{":
        return f"lambda#{tokens[_closing(tokens, opening) - 1]}"
    if not opening or (token.isidentifier() and token not in _PLAIN_TYPES):
        return token.strip() or "".join(tokens[place - 1 : place])
    start, end = opening - 1, _closing(tokens, opening)
    whole = "".join(tokens[start : end + 1]).replace(" >", ">")
    if len(whole) <= _LONGEST:
        return whole
    before = re.search(r"[\w*&-]*$", "".join(tokens[opening:place]))
    argument, comma, _ = "".join(tokens[place:end]).partition(",")
    is_first = "," not in tokens[opening:place]
    return f"{tokens[start]}<{'' if is_first else f'{_CUT}, '}{before and before[0]}{argument}{comma and f', {_CUT}'}>"


def _differences(symbols: dict[str, list[str]], start: int) -> dict[str, list[str]]:
    """Of symbols whose tokens are the same up to `start`."""
    columns = enumerate(itertools.zip_longest(*(tokens[start:] for tokens in symbols.values())), start)
    place = next((index for index, column in columns if len(set(column)) > 1), None)
    if place is None:
        return {symbol: [] for symbol in symbols}
    alike: dict[str, dict[str, list[str]]] = collections.defaultdict(dict)
    for symbol, tokens in symbols.items():
        alike[_part_at(tokens, place)][symbol] = tokens
    return {
        symbol: [part, *further] if len(alike) > 1 else further
        for part, members in alike.items()
        for symbol, further in _differences(members, place + 1).items()
    }


def _joined(parts: list[str]) -> str:
    """`Hll<1>` says all that `Hll` does."""
    return _AND.join(part for part in dict.fromkeys(parts) if not any(other.startswith(f"{part}<") for other in parts))


def tell_apart(symbols: Collection[str]) -> dict[str, str]:
    """What differs in each of these C++ names. How Kokkos launches a kernel is no difference."""
    tokens = {symbol: _TOKEN.findall(_LAUNCHER.sub("", symbol)) for symbol in symbols}
    return {symbol: _joined(parts) for symbol, parts in _differences(tokens, 0).items()}


def kept_in(name: str) -> set[int]:
    """The places that a table must not cut out of a name, since `pattern` needs them."""
    if not (found := _NAME.fullmatch(name)):
        return set()
    brace, arguments = found.start(2) - 1, name.find("<", found.start(2))
    return {brace - 1, brace, *range(arguments if arguments >= 0 else brace, len(name))}


def pattern(instance: str) -> str:
    """A regular expression that finds the instance in a symbol as ncu spells it, with casts before its numbers."""

    def spelled(found: re.Match[str]) -> str:
        token = found[0]
        if token == _CUT:
            return _ANY_ARGUMENTS if "<" in instance[: found.start()] else r"\w*"
        if token == _AND:
            return ".*"
        if token.startswith("lambda#"):
            return rf"(instance |#){token.removeprefix('lambda#')}\b"
        if number := re.fullmatch(r"(-?\d+)[ul]*|(true)|false", token):
            return rf"(\([^()]*\))?({number[1] or int(bool(number[2]))}|{token})"
        return token if token[0].isalnum() or token[0] == "_" else f" *{re.escape(token.strip())} *"

    parts = re.sub(r"lambda#\d+|\.\.| \+ |-?\w+|\S ?| ", spelled, instance)
    return rf"\b{parts}\b" if instance[-1].isalnum() else rf"\b{parts}"
