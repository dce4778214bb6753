"""The source that a compiler made a piece of code from, and its spelling as a call site (docs/recording.md)."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nvtxbridge._native import calls

Line = tuple[str, int, str]
"""A file, a line and a function."""

_DEPTH, _MOST_FUSED, _MOST_BYTES = 4, 16, 7000
_DIRECTIONS = {False: "forward", True: "backward", None: "other"}


class Origin(NamedTuple):
    """What a compiled kernel computes, for `Bridge.map_lines`."""

    frames: Sequence[Line]
    """The stack of its main operation, innermost first. The frames of frameworks are left out for you."""
    modules: Sequence[str] = ()
    """Their paths. One that begins with a dot is relative to the module in which the kernel is launched."""
    is_backward: bool | None = None
    """None for code that is not differentiated, such as an optimizer's."""
    fused: Sequence[Line] = ()
    """The lines of its other operations."""


def _record(sort: bytes, *fields: object) -> bytes:
    return b"\x1f".join([sort, *(os.fsencode(str(field)) for field in fields)])


def _outside_frameworks(lines: Iterable[Line]) -> Iterator[tuple[bytes, Line]]:
    return ((sort, line) for line in lines if (sort := calls.record_of(os.fsencode(line[0]))))


def spell(origin: Origin) -> bytes:
    frames = list(_outside_frameworks(origin.frames))
    own = [frame for frame in frames if frame[0] == b"source"][:1]
    kept = frames[:_DEPTH] + [frame for frame in own if frame not in frames[:_DEPTH]]
    main = [tuple(line) for _, line in frames[:1]]
    fused = dict.fromkeys(tuple(line) for _, line in _outside_frameworks(origin.fused) if tuple(line) not in main)
    records = [
        _record(b"compiled", _DIRECTIONS[origin.is_backward]),
        *(_record(sort, *line) for sort, line in kept),
        *(_record(b"module", module) for module in dict.fromkeys(origin.modules)),
        *(_record(b"fused", *line) for line in itertools.islice(fused, _MOST_FUSED)),
    ]
    text = b"\x1e".join(records)
    return text if len(text) <= _MOST_BYTES else text[:_MOST_BYTES].rpartition(b"\x1e")[0]
