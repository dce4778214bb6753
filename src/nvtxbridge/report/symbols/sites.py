"""Call sites as the library spells them (docs/recording.md), and the line that each stands for."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.symbols import binaries
from nvtxbridge.report.symbols.binaries import Address, Chain


class Sites(NamedTuple):
    by_id: dict[int, Site | None]
    notes: list[str]


def _parse(text: bytes) -> tuple[Chain, Site | None]:
    chain: list[Address] = []
    line = None
    for record in os.fsdecode(text).split("\x1e"):
        with contextlib.suppress(ValueError):  # a record that is damaged, or of a newer sort, is no site
            sort, file, first, *rest = record.split("\x1f")
            if sort == "source":
                line = Site(file, int(first), "".join(rest))
            elif sort == "native":
                chain += [Address(file, first, int(offset, 16) % 2**64) for offset in rest]
    return tuple(chain), line


def resolve(texts: Mapping[int, bytes], source: Source) -> Sites:
    """A C++ line comes first, then a Python line, and then a C++ function without its line."""
    parsed = {number: _parse(text) for number, text in texts.items()}
    native = binaries.resolve((chain for chain, _ in parsed.values() if chain), source)
    found, notes = {}, []
    for number, (chain, line) in parsed.items():
        site, note, _ = native.get(chain, binaries.Resolved(None))
        if line and not (site and site.line):
            site, note = line, ""
        found[number] = site
        notes.append(note)
    return Sites(found, list(filter(None, dict.fromkeys(notes))))
