"""Labels that differ only in a running number or a shape, such as `step 17`, `blur, op_id = 7` or `mlp [9, 64]`.

The word before a number is its counter. A counter may run through one family of labels, or through many.
"""

import collections
import itertools
import math
import re
from collections.abc import Iterable

from nvtxbridge.report.model.keys import UNNAMED, Key

# A whole number after a word or at the start. It is no index in a dotted path, part of a fraction or size like 3x3.
_NUMBER = re.compile(r"(^|(?<![A-Za-z])[A-Za-z]+[ _=:#(\[/-]{0,3})(\d{1,18}|(?<![A-Za-z])#)(?![A-Za-z\d]|\.\d)")
_DIGIT = re.compile(r"[\d#]")  # a far quicker search, which most names fail
_CODE = re.compile(r" ~[0-9a-z]{6}$|lambda#\d|<.*>")
_GENERATED = re.compile(r"\b(?:triton_[a-z]{3}|cpp_fused)_\w+")  # Inductor's kernels, whose numbers tell them apart
# Two or more sizes in brackets or joined by x, or one that is in a list of shapes or has a title.
_SHAPE = re.compile(
    r"[\[(][\d#]+(?:, ?[\d#]+)+[\])]|\([\d#]+,\)|(?:(?<=[\[(=])|(?<=\], )|(?<=: ))\[[\d#]+\]|\b\d+(?:x\d+)+\b"
)
_SIZE = re.compile(r"\d{1,18}")
_FEWEST = 8
_FEWEST_JOINED = 32  # for `stage1`, where the number is more often part of a name
_FEWEST_ROUND = 32
_FEWEST_RECURRING = 100
_LEAST_DENSITY = 0.05


def _is_doubling(values: set[int]) -> bool:
    """As the sizes in a benchmark do."""
    return all(value & (value - 1) == 0 for value in values)


class _Counter:
    def __init__(self) -> None:
        self.values: set[int] = set()
        self.calls: list[float] = []
        self.overflowed = False  # the library has begun to write `#` for it

    def is_running(self, word: str) -> bool:
        if self.overflowed:
            return True
        if len(self.values) < (_FEWEST_JOINED if word[-1:].isalpha() else _FEWEST):
            return False
        least = min(self.values)
        steps = (max(self.values) - least) // math.gcd(*(value - least for value in self.values))
        if _is_doubling(self.values) or len(self.values) < _LEAST_DENSITY * steps:
            return False
        return len(self.values) >= _FEWEST_RECURRING or 2 * sum(calls <= 1 for calls in self.calls) > len(self.calls)


def may_fold(key: Key) -> bool:
    return key.kind not in UNNAMED and bool(_DIGIT.search(key.name)) and not _CODE.search(key.name)


def _split(name: str) -> list[str]:
    """Text, and then any number of times a word, its number and more text."""
    if not (kernel := _GENERATED.search(name)):
        return _NUMBER.split(name)
    after = _split(name[kernel.end() :])
    return [name[: kernel.end()] + after[0], *after[1:]]


def _by_counters(calls: dict[Key, float]) -> dict[Key, Key]:
    pieces = {key: parts for key in calls if len(parts := _split(key.name)) > 1}
    counters: dict[str, _Counter] = collections.defaultdict(_Counter)
    for key, parts in pieces.items():
        for word, number in zip(parts[1::3], parts[2::3], strict=True):
            counter = counters[word]
            if number == "#":
                counter.overflowed = True
            else:
                counter.values.add(int(number))
                counter.calls.append(calls[key])
    running = {word for word, counter in counters.items() if counter.is_running(word)}
    members: dict[tuple[str, str], list[Key]] = collections.defaultdict(list)
    for key, parts in pieces.items() if running else ():
        for index in range(1, len(parts), 3):
            if parts[index] in running:
                parts[index + 1] = "#"
        if (name := "".join(parts)) != key.name:
            members[name, key.kind].append(key)
    # `RK step 1` and `RK step 2`, each run often, only share their word with the count of steps.
    return {
        key: family
        for family, keys in ((Key(*family), keys) for family, keys in members.items())
        if len(keys) >= _FEWEST or family in calls or all(calls[key] <= 1 for key in keys)
        for key in keys
    }


def _with_sizes(name: str, sizes: Iterable[str]) -> str:
    """The name with these texts in place of the sizes in its shapes."""
    texts = iter(sizes)
    return _SHAPE.sub(lambda shape: _SIZE.sub(lambda _: next(texts), shape[0]), name)


def _follows_the_data(sizes: set[int]) -> bool:
    """Not so for coordinates, as in `tile (0, 1)`, or for the few round sizes of a benchmark."""
    are_round = math.gcd(*sizes) > 1 or _is_doubling(sizes)
    return 0 not in sizes and len(sizes) >= (_FEWEST_ROUND if are_round else _FEWEST)


def _by_shapes(keys: Iterable[Key]) -> dict[Key, Key]:
    alike: dict[tuple[Key, int], dict[Key, list[int]]] = collections.defaultdict(dict)
    for key in keys:
        if sizes := [int(size) for shape in _SHAPE.findall(key.name) for size in _SIZE.findall(shape)]:
            alike[key._replace(name=_with_sizes(key.name, itertools.repeat("0"))), len(sizes)][key] = sizes
    found: dict[Key, Key] = {}
    for (template, _), members in alike.items():
        axes = [set(sizes) for sizes in zip(*members.values(), strict=True)]
        if any(map(_follows_the_data, axes)):
            name = _with_sizes(template.name, ("#" if len(axis) > 1 else str(min(axis)) for axis in axes))
            found |= dict.fromkeys(members, template._replace(name=name))
    return found


def of(calls: dict[Key, float]) -> dict[Key, Key]:
    """The folded name of each label that has one. It takes those that may fold, with their calls per process."""
    counted = _by_counters(calls)
    shaped = _by_shapes({*counted.values(), *(calls.keys() - counted.keys())})
    return shaped | {key: shaped.get(family, family) for key, family in counted.items()}
