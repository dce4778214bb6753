"""How far the reading of one long file has come. Readers and passes tell it, and whoever reads the file may listen."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

LEAST_SIZE = 1 << 18
"""A file with fewer events or bytes is read in a moment."""
_NEARLY_DONE = 0.99


@dataclass
class _Reading:
    tell: Callable[[float], None]
    size: int = 0
    decoding: float = 0
    done: float = 0


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)


@contextlib.contextmanager
def told_to(tell: Callable[[float], None]) -> Iterator[None]:
    """`tell` gets the part of the file that is done, which grows and stays below 1."""
    token = _reading.set(_Reading(tell))
    try:
        yield
    finally:
        _reading.reset(token)


def expect(size: int, decoding: float = 0.5) -> None:
    """`size` is in events or, if their number is unknown, in bytes. `decoding` is the reader's part of the time."""
    if reading := _reading.get():
        reading.size, reading.decoding = size, decoding


def _advance(reading: _Reading, size: float) -> None:
    if reading.size >= LEAST_SIZE:
        reading.done = min(reading.done + size / reading.size, _NEARLY_DONE)
        reading.tell(reading.done)


def decoded(size: int) -> None:
    if reading := _reading.get():
        _advance(reading, reading.decoding * size)


def analysed(events: float) -> None:
    """A pass counts its share of the events."""
    if reading := _reading.get():
        _advance(reading, (1 - reading.decoding) * events)
