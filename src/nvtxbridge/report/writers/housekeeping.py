"""Kokkos' own kernels and fences, which would crowd the program's out of a table."""

import collections
import re

from nvtxbridge.report.model.measures import Row, merged

_VIEW = re.compile(r"Kokkos::View::(initialization|destruction)")


def _group_of(row: Row) -> str | None:
    if row.kind == "fence":  # Kokkos 4 names the fence after a View's initialization like the kernel
        return "of Kokkos' own fences" if row.key.is_kokkos_fence else None
    return f"View {view[1]}s" if (view := _VIEW.match(row.name)) else None


def groups(rows: list[Row]) -> dict[str, list[Row]]:
    """Those of several rows, by the name that stands for them."""
    found = collections.defaultdict(list)
    for row in rows:
        found[_group_of(row)].append(row)
    return {f"({len(members)} {title})": members for title, members in found.items() if title and members[1:]}


def grouped(rows: list[Row]) -> list[Row]:
    """The rows, with one in place of each group. Their order is not kept."""
    every = groups(rows)
    taken = {id(row) for members in every.values() for row in members}
    found = [row for row in rows if id(row) not in taken]
    for name, members in every.items():
        first = members[0]
        group = Row(name=name, kind=first.kind, whole_ns=first.whole_ns, steps=first.steps, **merged(members))
        group.cost_in_helpers_ns = sum(row.cost_in_helpers_ns or 0 for row in members) or None
        found.append(group)
    return found
