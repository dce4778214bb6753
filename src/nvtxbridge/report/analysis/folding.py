"""Merges labels that differ only in a running number, such as `step 17` or `blur, op_id = 7`.

The word before a number is its counter. A counter may run through one family of labels, or through many.
"""

import collections
import math
import re
import statistics

from nvtxbridge.report.model.keys import UNNAMED, Key
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import renamed

# A whole number after a word or at the start. It is no index in a dotted path, part of a fraction or size like 3x3.
_NUMBER = re.compile(r"(^|(?<![A-Za-z])[A-Za-z]+[ _=:#(\[/-]{0,3})(\d{1,18}|(?<![A-Za-z])#)(?![A-Za-z\d]|\.\d)")
_DIGIT = re.compile(r"[\d#]")  # a far quicker search, which most names fail
_CODE = re.compile(r" ~[0-9a-z]{6}$|lambda#\d|<.*>")
_FEWEST = 8
_FEWEST_JOINED = 32  # for `stage1`, where the number is more often part of a name
_FEWEST_RECURRING = 100
_LEAST_DENSITY = 0.05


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
        is_doubling = all(value & (value - 1) == 0 for value in self.values)  # sizes, as in a benchmark
        if is_doubling or len(self.values) < _LEAST_DENSITY * steps:
            return False
        return len(self.values) >= _FEWEST_RECURRING or statistics.median(self.calls) <= 1


def _calls_per_process(reports: tuple[Report, ...]) -> dict[Key, float]:
    found: dict[Key, float] = {}
    for report in reports:
        calls: dict[Key, int] = collections.defaultdict(int)
        for path in report.paths:
            calls[path.key] += path.totals.count
        for key, count in calls.items():
            if key.kind not in UNNAMED:
                found[key] = max(count / len(report.sources), found.get(key, 0))
    return found


def families(*reports: Report) -> dict[Key, Key]:
    """The folded name of each label that has one."""
    calls = _calls_per_process(reports)
    # Split, a name is text, and then any number of times a word, its number and more text.
    numbered = (key for key in calls if _DIGIT.search(key.name) and not _CODE.search(key.name))
    pieces = {key: parts for key in numbered if len(parts := _NUMBER.split(key.name)) > 1}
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


def fold(*reports: Report) -> list[Report]:
    """The reports with their numbered labels merged, into the same families in all of them."""
    found = families(*reports)
    return [renamed(report, found) if found else report for report in reports]
