"""Kokkos' own kernels and fences, which would crowd the program's out of a table."""

import collections
import re

from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.measures import Row, merged

_VIEW = re.compile(r"Kokkos::View::(initialization|destruction)")
_FENCE = re.compile(r"Kokkos::|SharedAllocationRecord|(Host|Cuda\w*|HIP\w*|SYCL\w*)Space\b")


def is_own_fence(key: Key) -> bool:
    """A fence that the program calls without a label has a name from Kokkos too, which says so."""
    return key.kind == "fence" and bool(_FENCE.match(key.name)) and "Unnamed" not in key.name


def _group_of(row: Row) -> str | None:
    if row.kind == "fence":  # Kokkos 4 names the fence after a View's initialization like the kernel
        return "of Kokkos' own fences" if is_own_fence(row.key) else None
    return f"View {view[1]}s" if (view := _VIEW.match(row.name)) else None


def grouped(rows: list[Row]) -> list[Row]:
    """The rows, with one in place of each group of several. Their order is not kept."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[_group_of(row)].append(row)
    found = groups.pop(None, [])
    for title, members in groups.items():
        first = members[0]
        group = Row(name=f"({len(members)} {title})", kind=first.kind, whole_ns=first.whole_ns, **merged(members))
        found.append(group if members[1:] else first)
    return found
