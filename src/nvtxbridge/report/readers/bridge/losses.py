"""The notes that the library leaves in a recording or in Nsight's report (docs/recording.md)."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers.bridge import unclosed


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


def by_pid(facts: Mapping[bytes, bytes]) -> dict[int, list[Note]]:
    """Takes the registered strings of the topic `loss`. Each note is there many times, with a growing count."""
    found: dict[int, dict[int, Note]] = {}
    for key, text in facts.items():
        if numbers := re.fullmatch(rb"(\d+) (\d+) ([01]) (\d+) ([01])", key):
            pid, index, is_loss, ranges, is_final = map(int, numbers.groups())
            note, known = Note(decode(text), bool(is_loss), ranges, bool(is_final)), found.setdefault(pid, {})
            known[index] = max(note, known.get(index, note), key=lambda one: (one.ranges, one.is_final))
    return {pid: list(notes.values()) for pid, notes in found.items()}
