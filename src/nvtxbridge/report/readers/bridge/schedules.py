"""The schedules of compiled programs, which a connector leaves in nsys's report (docs/recording.md)."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from nvtxbridge._messages import DAMAGED
from nvtxbridge.report.model import workloads
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers.bridge.facts import Fact
from nvtxbridge.report.symbols import sites
from nvtxbridge.report.trace.tables import Either, Instruction, Loop, Schedule, Step

_LEFT_OUT = "the stored schedule of a jitted function is damaged or cut off, so its kernels keep their symbols."


def _steps(stored: Any, own_sites: Sequence[Site | None]) -> tuple[Step, ...]:
    def step(
        sort: str, first: Any, site: Any = None, is_optional: bool = False, likeness: Any = "", work: Any = None
    ) -> Step:
        if sort == "loop":
            return Loop(_steps(first, own_sites))
        if sort == "either":
            return Either(tuple(_steps(branch, own_sites) for branch in first))
        own_site = None if site is None else own_sites[site]
        load = workloads.given(int(work[0]), int(work[1]), str(work[2])) if work else None
        if sort == "fusion":
            return Instruction(str(first), own_site, bool(is_optional), int(likeness), "", load)
        return Instruction(str(first), own_site, bool(is_optional), None, str(likeness), load)

    return tuple(step(*fields[:6]) for fields in stored)


def from_facts(facts: Iterable[Fact], process: Process, skip_frames: re.Pattern[str] | None) -> list[Schedule]:
    parts: dict[tuple[bytes, int], dict[int, bytes]] = collections.defaultdict(dict)
    for (number, count), text, digest in facts:
        parts[digest, count][number] = text
    descriptions, found = [], []
    for (_, count), own_parts in sorted(parts.items()):
        with contextlib.suppress(*DAMAGED):
            whole = json.loads(b"".join(own_parts[number] for number in range(count)))
            descriptions.append((whole["names"], whole["steps"], list(map(os.fsencode, whole["sites"]))))
    texts = dict(enumerate(dict.fromkeys(text for *_, own in descriptions for text in own)))
    resolved = sites.resolve(texts, process.source, (), skip_frames)
    site_of = {texts[number]: site for number, site in resolved.by_id.items()}
    for names, steps, own in descriptions:
        with contextlib.suppress(*DAMAGED):
            found.append(Schedule(tuple(map(str, names)), _steps(steps, [site_of[text] for text in own])))
    if len(found) < len(parts):
        process.notes.append(_LEFT_OUT)
    return found
