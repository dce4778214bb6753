"""Kokkos' own kernels and fences, which would crowd the program's out of a table."""

import collections
import re

from nvtxbridge.report.model.measures import Row, merged

_VIEW = re.compile(r"Kokkos::View::(initialization|destruction)")


def _group_of(row: Row) -> str | None:
    if row.kind == "fence":  # Kokkos 4 names the fence after a View's initialization like the kernel
        return "of Kokkos' own fences" if row.key.is_kokkos_fence else None
    return f"View {view[1]}s" if (view := _VIEW.match(row.name)) else None


def grouped(rows: list[Row]) -> list[Row]:
    """The rows, with one in place of each group of several. Their order is not kept."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[_group_of(row)].append(row)
    found = groups.pop(None, [])
    for title, members in groups.items():
        first = members[0]
        group = Row(
            name=f"({len(members)} {title})",
            kind=first.kind,
            whole_ns=first.whole_ns,
            steps=first.steps,
            **merged(members),
        )
        group.cost_in_helpers_ns = sum(row.cost_in_helpers_ns or 0 for row in members) or None
        found.append(group if members[1:] else first)
    return found
