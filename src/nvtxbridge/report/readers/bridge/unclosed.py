"""Which Kokkos region lacks its popRegion. The library lists the suspects (docs/recording.md)."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from nvtxbridge.report.model.keys import Site


class _Suspect(NamedTuple):
    name: str
    pushed: Site | None
    popped: Site | None

    def __str__(self) -> str:
        site = self.pushed
        return f'"{self.name}"' + (f" ({os.path.basename(site.file)}:{site.line})" if site and site.line else "")


def _popping(suspect: _Suspect) -> set[str]:
    """A pop has no label by which its wrappers could be known. It may have as many as the push."""
    if not (suspect.pushed and suspect.popped):
        return set()
    callers = suspect.popped.context.callers[: len(suspect.pushed.context.through)]
    return {site.function for site in (suspect.popped, *callers)}


def _narrowed(suspects: list[_Suspect]) -> list[_Suspect]:
    """Each suspect is the last region that was closed inside the one before. A region that the same function pushed
    and popped is sound, and one that another function popped got its parent's pop. That holds only if a third
    function, or the other one, pushed the parent."""
    left = suspects[:1]
    for parent, child in itertools.pairwise(suspects):
        around, pushed, popped = (site and site.function for site in (parent.pushed, child.pushed, child.popped))
        if not (around and pushed and popped) or around == pushed:
            left.append(child)
        elif pushed in _popping(child):
            break
        else:
            left = [child]
    return left


def explain(listing: str, sites: Mapping[int, Site | None]) -> str:
    records = re.findall(r"\x1e(\d{1,9}) (\d{1,9}) ([^\x1e]*)", listing)
    left = _narrowed(
        [_Suspect(name, sites.get(int(pushed)), sites.get(int(popped))) for pushed, popped, name in records]
    )
    if len(left) == 1 and left[0].name == records[0][2]:
        effect = "it lasts until it begins again or Kokkos ends"
    else:
        effect = "it and the regions around it last too long"
    text = f"the region {' or '.join(map(str, reversed(left)))} is not closed by a popRegion of its own, so {effect}."
    has_lines = all(suspect.pushed and suspect.pushed.line for suspect in left)
    return text if has_lines or len(left) == 1 else f"{text} Compile with -g to narrow that down."
