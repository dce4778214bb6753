"""How far the reading of one long file has come. Readers and passes tell it, and whoever reads the file may listen."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

FEWEST_EVENTS = 1 << 18
"""A file with fewer is read in a moment."""
_DECODING = 0.5  # its part of the time
_NEARLY_DONE = 0.99


@dataclass
class _Reading:
    tell: Callable[[float], None]
    events: int = 0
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


def expect(events: int) -> None:
    if reading := _reading.get():
        reading.events = events


def _advance(events: float) -> None:
    if (reading := _reading.get()) and reading.events >= FEWEST_EVENTS:
        reading.done = min(reading.done + events / reading.events, _NEARLY_DONE)
        reading.tell(reading.done)


def decoded(events: int) -> None:
    _advance(_DECODING * events)


def analysed(events: float) -> None:
    """A pass counts its share of the events."""
    _advance((1 - _DECODING) * events)
