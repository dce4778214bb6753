"""The notes that the library leaves in a recording or in Nsight's report (docs/recording.md)."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers.bridge import unclosed
from nvtxbridge.report.readers.bridge.facts import Fact


class Note(NamedTuple):
    text: str
    is_loss: bool
    ranges: int = 0
    is_final: bool = True

    def __str__(self) -> str:
        if not self.ranges:
            return self.text
        ranges = "1 range" if self.ranges == 1 else f"{self.ranges:,} ranges"
        return f"{self.text} This concerns {'' if self.is_final else 'at least '}{ranges}."


def add_to(process: Process, notes: Iterable[Note], sites: Mapping[int, Site | None]) -> None:
    for note in notes:
        text = unclosed.explain(note.text, sites) if note.text.startswith("\x1e") else str(note)
        (process.losses if note.is_loss else process.notes).append(text)


def from_facts(facts: Iterable[Fact]) -> list[Note]:
    """Takes those of the topic `loss`. Each note is there many times, with a growing count."""
    known: dict[int, Note] = {}
    for (index, is_loss, ranges, is_final), text, _ in facts:
        note = Note(decode(text), bool(is_loss), ranges, bool(is_final))
        known[index] = max(note, known.get(index, note), key=lambda one: (one.ranges, one.is_final))
    return list(known.values())
