"""The library's ledger of memory, from a recording or from Nsight's report (docs/recording.md)."""

import collections
import re
from collections.abc import Iterable, Mapping

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.memory import of_space
from nvtxbridge.report.model.process import Allocations, Memory
from nvtxbridge.report.readers.bridge.facts import Fact

# Kokkos frees these after it has told its tools that it is done.
_INTERNAL = re.compile("Kokkos::|Internal")


def spaces(entries: Iterable[tuple[str, Allocations]]) -> list[Memory]:
    found = collections.defaultdict(list)
    for space, entry in entries:
        found[space].append(entry._replace(leaked_bytes=0) if _INTERNAL.match(entry.label) else entry)
    return [of_space(space, own) for space, own in found.items()]


def from_facts(facts: Iterable[Fact], sites: Mapping[int, Site | None]) -> list[Memory]:
    """Takes those of the topic `memory`. The whole ledger may be there several times."""
    rounds = collections.defaultdict(list)
    for (number, _, site, times, again, at_peak, leaked), label, space in facts:
        entry = Allocations(decode(label), times, again, at_peak, leaked, sites.get(site))
        rounds[number].append((decode(space), entry))
    return spaces(rounds[max(rounds, default=0)])
