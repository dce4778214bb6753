"""The schedules of compiled programs, which a connector leaves in nsys's report (docs/recording.md)."""

import collections
import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nvtxbridge.report.model import workloads
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.symbols import sites
from nvtxbridge.report.trace.tables import Either, Instruction, Loop, Schedule, Step

_DAMAGED = (ValueError, TypeError, LookupError)


def _descriptions(facts: Mapping[bytes, bytes], pid: int) -> Iterator[tuple[Any, Any, list[bytes]]]:
    parts: dict[tuple[bytes, int], dict[int, bytes]] = collections.defaultdict(dict)
    for key, text in facts.items():
        if found := re.fullmatch(rb"%d (\w+) (\d+) (\d+)" % pid, key):
            parts[found[1], int(found[3])][int(found[2])] = text
    for (_, count), texts in sorted(parts.items()):
        with contextlib.suppress(*_DAMAGED):  # its kernels keep their symbols
            whole = json.loads(b"".join(texts[number] for number in range(count)))
            yield whole["names"], whole["steps"], list(map(os.fsencode, whole["sites"]))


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


def from_facts(facts: Mapping[bytes, bytes], source: Source, skip_frames: re.Pattern[str] | None) -> list[Schedule]:
    descriptions, found = list(_descriptions(facts, source.pid)), []
    texts = dict(enumerate(dict.fromkeys(text for *_, own in descriptions for text in own)))
    site_of = {texts[number]: site for number, site in sites.resolve(texts, source, (), skip_frames).by_id.items()}
    for names, steps, own in descriptions:
        with contextlib.suppress(*_DAMAGED):
            found.append(Schedule(tuple(map(str, names)), _steps(steps, [site_of[text] for text in own])))
    return found
