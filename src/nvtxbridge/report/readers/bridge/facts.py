"""The registered strings that the library leaves in nsys's report, by topic (docs/recording.md)."""

import collections
import re
from collections.abc import Iterable
from typing import NamedTuple

from nvtxbridge._messages import decode


def _key(count: int, before: bytes = b"", after: bytes = b"") -> re.Pattern[bytes]:
    return re.compile(rb"(?P<pid>\d{1,10})%b(?P<numbers>(?: \d{1,20}){%d})%b" % (before, count, after), re.DOTALL)


_KEYS = {
    "loss": _key(4),
    "memory": _key(7, after=rb" (?P<word>.*)"),
    "device": _key(6),
    "pass": _key(8),
    "capture": _key(1),
    "schedule": _key(2, before=rb" (?P<word>\w+)"),
}


class Fact(NamedTuple):
    numbers: tuple[int, ...]
    """Those of its key, without the pid."""
    text: bytes
    word: bytes = b""
    """The part of its key that is no number."""


class Facts:
    def __init__(self, strings: Iterable[bytes]) -> None:
        self.texts: dict[str, dict[bytes, bytes]] = collections.defaultdict(dict)
        """By topic and key, where the key has no numbers to decode."""
        self._numbered: dict[str, dict[int, list[Fact]]] = {topic: {} for topic in _KEYS}
        self._damaged: set[str] = set()
        for string in strings:
            name, *parts = string.removeprefix(b"nvtxbridge.").split(b"\x1f", 2)
            if len(parts) == 2:
                self._add(decode(name), *parts)

    def _add(self, topic: str, key: bytes, text: bytes) -> None:
        if topic not in _KEYS:
            self.texts[topic][key] = text
        elif found := _KEYS[topic].fullmatch(key):
            fact = Fact(tuple(map(int, found["numbers"].split())), text, found.groupdict().get("word", b""))
            self._numbered[topic].setdefault(int(found["pid"]), []).append(fact)
        else:
            self._damaged.add(topic)

    def of(self, topic: str, pid: int) -> list[Fact]:
        return self._numbered[topic].get(pid, [])

    def pids(self, topic: str) -> list[int]:
        return list(self._numbered[topic])

    @property
    def losses(self) -> list[str]:
        return [f"some strings nvtxbridge.{topic} are damaged, and are left out." for topic in sorted(self._damaged)]
