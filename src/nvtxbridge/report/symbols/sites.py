"""Call sites as the library spells them (docs/recording.md), and the line that each stands for."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nvtxbridge.report.model.keys import Context, Key, Site
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.symbols import binaries, choice
from nvtxbridge.report.symbols.binaries import Address, Chain
from nvtxbridge.report.symbols.wrappers import Stack

_IS_BACKWARD: dict[str | None, bool] = {"forward": False, "backward": True}


class Sites(NamedTuple):
    by_id: dict[int, Site | None]
    notes: list[str]


def _parse(text: bytes) -> tuple[Chain, Stack]:
    chain: list[Address] = []
    frames, fused, modules, own, direction = list[Site](), list[Site](), list[str](), None, None
    for record in os.fsdecode(text).split("\x1e"):
        with contextlib.suppress(ValueError, IndexError):  # a record that is damaged, or of a newer sort, is no site
            sort, first, *rest = record.split("\x1f")
            if sort in ("source", "installed", "fused"):
                (fused if sort == "fused" else frames).append(Site(first, int(rest[0]), "".join(rest[1:])))
                own = len(frames) - 1 if own is None and sort == "source" else own
            elif sort == "native":
                chain += [Address(first, rest[0], int(offset, 16) % 2**64) for offset in rest[1:]]
            elif sort == "module":
                modules.append(first)
            elif sort == "compiled":
                direction = first
    compiled = Context(
        is_compiled=True, modules=tuple(modules), is_backward=_IS_BACKWARD.get(direction), fused=tuple(fused)
    )
    return tuple(chain), Stack(tuple(frames), own, compiled if direction else None)


def _joined(native: binaries.Resolved, python: Stack) -> tuple[Stack, str]:
    """A C++ line comes first, then a Python line, and then a C++ function without its line."""
    frames = tuple(frame.site for frame in native.frames)
    if not frames or (python.frames and not frames[0].line):
        return python, ""
    with_lambda = frozenset(frame.site for frame in native.frames if frame.takes_lambda)
    return Stack(frames + python.frames, own=0, take_lambdas=with_lambda), native.note


def resolve(
    texts: Mapping[int, bytes],
    source: Source,
    uses: Iterable[tuple[Key, str, int]] = (),
    skip_frames: re.Pattern[str] | None = None,
) -> Sites:
    """`uses` tells which names of which frameworks were begun at which site."""
    if not texts:
        return Sites({}, [])
    parsed = {number: _parse(text) for number, text in texts.items()}
    native = binaries.resolve((chain for chain, _ in parsed.values() if chain), source)
    stacks, notes = {}, []
    for number, (chain, python) in parsed.items():
        stack, note = _joined(native.get(chain, binaries.Resolved()), python)
        stacks[number] = stack._replace(offsets=tuple(address.offset for address in chain))
        notes.append(note)
    return Sites(choice.choose(stacks, uses, skip_frames), list(filter(None, dict.fromkeys(notes))))
