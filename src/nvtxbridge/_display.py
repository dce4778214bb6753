"""Names as a table shows them, and the way back from what was shown to the name."""

import bisect
import collections
import itertools
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from nvtxbridge import _instances

CUT = ".."
_LONG = 40  # shorter names are read at a glance as they are
_FEWEST_SHARING = 3
_KEPT_ENDS = 4
_HASH = re.compile(r" ~[0-9a-z]{6}$")
_QUALIFIED_ARGUMENT = re.compile(r"(?:<|, )(\w+(?:::\w+)+)(?<!::lambda)(?=[,>])", re.ASCII)
_ROOT_SCOPE = re.compile(r"(?:^|(?<=[</])|(?<=, ))(\w+::)(?=\w)(?!lambda\b|operator\b)", re.ASCII)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|.", re.DOTALL)


class Shown(NamedTuple):
    names: dict[str, str]
    """What to show for each name. No two are alike."""
    dropped: list[str]
    """The namespaces and template arguments that were left out."""


def _without_argument(name: str, argument: str) -> str:
    if _HASH.search(name):  # the name rules have taken its namespaces already
        argument = argument.rpartition("::")[2]
    literal = re.escape(argument)
    for place in (rf"(?:(?<=<)|(?<=, )){literal}, ", rf", {literal}(?=>)", rf"(?<=\w)<{literal}>"):
        name = re.sub(place, "", name)
    return name


def _without_scope(name: str, scope: str) -> str:
    return _ROOT_SCOPE.sub(lambda found: "" if found[1] == scope else found[1], name)


def _shared(names: dict[str, str], part: re.Pattern[str]) -> str | None:
    """A part that most of the C++ templates with any such part have, if it makes one of them long."""
    having = [(name, parts) for name, shown in names.items() if "<" in name and (parts := set(part.findall(shown)))]
    # A class looks like a namespace once its arguments have gone, so the part must be in the name itself.
    counts = collections.Counter(text for name, parts in having for text in sorted(parts) if text in name)
    for text, count in counts.most_common(1):
        is_long = any(len(name) > _LONG for name, parts in having if text in parts)
        if count >= _FEWEST_SHARING and 2 * count > len(having) and is_long:
            return str(text)
    return None


def shown(names: Iterable[str]) -> Shown:
    """Drops what the names share."""
    found = Shown({name: name for name in names}, [])
    steps: list[tuple[re.Pattern[str], Callable[[str, str], str]]] = [
        (_QUALIFIED_ARGUMENT, _without_argument),
        (_ROOT_SCOPE, _without_scope),
    ]
    for part, without in steps:
        while (text := _shared(found.names, part)) and text not in found.dropped:
            shorter = {name: without(current, text) for name, current in found.names.items()}
            if len(set(shorter.values())) < len(shorter):  # it tells two rows apart
                break
            found = Shown(shorter, [*found.dropped, text])
    return found


def _common_length(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _forks(names: list[str]) -> dict[str, set[int]]:
    """For each of the sorted names, the places where some other name first differs from it."""
    common = [_common_length(*pair) for pair in itertools.pairwise(names)]
    forks: dict[str, set[int]] = {name: set() for name in names}
    for followers, lengths in ((names[1:], common), (names[-2::-1], common[::-1])):
        places: list[int] = []
        for name, length in zip(followers, lengths, strict=True):
            places = [*(place for place in places if place < length), length]
            forks[name].update(places)
    return forks


def _cut(name: str, forks: set[int], width: int) -> str:
    """Cuts whole words out of the longest stretches that hold no word at which another name differs."""
    hashed = _HASH.search(name)
    end = hashed.start() if hashed else len(name)
    words = [word.span() for word in _WORD.finditer(name)]
    places = forks | _instances.kept_in(name) | {*range(_KEPT_ENDS), *range(end - _KEPT_ENDS, len(name))}
    kept = [word for word in words if not places.isdisjoint(range(*word))]
    gaps, reached = [], 0
    for start, stop in kept:
        gaps.append((reached, start))
        reached = stop
    cuts, excess = [], len(name) - width
    for start, stop in sorted(gaps, key=lambda gap: gap[0] - gap[1]):
        length = min(stop - start, excess + len(CUT))
        if length > len(CUT):
            edges = [edge for edge, _ in words if start <= edge <= stop]
            choices = [
                (first, edges[bisect.bisect_left(edges, first + length)]) for first in edges if first + length <= stop
            ]
            cuts.append(min(choices, key=lambda cut: (cut[1] - cut[0], abs(sum(cut) - start - stop))))
            excess -= cuts[-1][1] - cuts[-1][0] - len(CUT)
    for start, stop in sorted(cuts, reverse=True):
        name = name[:start] + CUT + name[stop:]
    return name


def cut(names: Iterable[str], among: Collection[str], width: int) -> dict[str, str]:
    """Cuts the names to `width` characters, as far as they can still be told from all the others."""
    alike = collections.defaultdict(list)
    for name in among:
        alike[name[:_KEPT_ENDS], name[-_KEPT_ENDS:]].append(name)
    forks, found = _forks(sorted(set(among))), {}
    for name in names:
        short = _cut(name, forks[name], width) if len(name) > width else name
        others = alike[name[:_KEPT_ENDS], name[-_KEPT_ENDS:]] if short != name else ()
        found[name] = name if any(other != name and _fits(short, other) for other in others) else short
    return found


def _fits(short: str, name: str) -> bool:
    first, *middle, last = short.split(CUT)
    if not (name.startswith(first) and name.endswith(last)):
        return False
    place = len(first)
    for piece in middle:
        if (place := name.find(piece, place)) < 0:
            return False
        place += len(piece)
    return place <= len(name) - len(last)


def literal(text: str) -> str:
    """A regular expression for the text, without any sign that ncu's filters would take for their own."""
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda sign: f"\\x{ord(sign[0]):02x}", text)


def pattern(text: str) -> str:
    """A regular expression, for Python and for ncu, that matches each whole name for which `text` may be shown."""
    if hashed := _HASH.search(text):
        return f".*{hashed[0]}"
    scopes, comma = r"(\w\w*::)*", literal(", ")
    argument = rf"\w\w*::{scopes}\w\w*"
    arguments = f"(<{argument}({comma}{argument})*>)?"
    around = {
        CUT: ".*",
        "<": f"<({argument}{comma})*{scopes}",
        ", ": f"{comma}({argument}{comma})*{scopes}",
        "/": literal("/") + scopes,
        ">": f"({comma}{argument})*>",
    }
    pieces = re.findall(r"\.\.|, |\w+|.", re.sub(r"\.{3,}", CUT, text), re.DOTALL | re.ASCII)
    parts = [scopes]
    for piece, following in itertools.pairwise([*pieces, ""]):
        parts.append(around.get(piece) or literal(piece))
        if (piece == CUT or piece[-1].isalnum() or piece[-1] == "_") and following in ("", "/", ":", ">", ", "):
            parts.append(arguments)
    return "".join(parts)


def meant(text: str, names: Iterable[str]) -> set[str]:
    """The names that were shown as `text` or, if there are none, with `text` in them."""
    wanted, choice = re.compile(pattern(text), re.DOTALL), set(names)
    return set(filter(wanted.fullmatch, choice)) or set(filter(wanted.search, choice))
