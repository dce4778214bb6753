"""The tables of what is inside the kernels: their source lines, and their named regions."""

import collections
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeVar

from nvtxbridge._display import CUT
from nvtxbridge.report.model.inside import (
    BY_FUNCTION,
    DeviceRegion,
    KernelLine,
    by_instance,
    by_line,
    by_region,
    in_tree_order,
)
from nvtxbridge.report.model.keys import Key, place_of
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.units import percent
from nvtxbridge.report.writers import rows
from nvtxbridge.report.writers.text import GAP, Screen

_MOST_KERNELS, _MOST_LINES, _LONGEST_TEXT = 5, 10, 100
_Part = TypeVar("_Part", DeviceRegion, KernelLine)


def by_kernel(parts: Iterable[_Part]) -> dict[Key, list[_Part]]:
    found = collections.defaultdict(list)
    for part in parts:
        found[part.kernel].append(part)
    return dict(found)


def selected(parts: list[_Part], filter: str | None = None, kinds: Collection[str] | None = None) -> list[_Part]:
    """The parts of the kernels that --filter and --kind leave."""
    names = rows.matching({part.kernel.name for part in parts}, filter) if filter and parts else None
    return [
        part
        for part in parts
        if (names is None or part.kernel.name in names)
        and (kinds is None or part.kernel.kind.replace(BY_FUNCTION, "kernel") in kinds)
    ]


def instances(report: Report) -> dict[Key, dict[Key, tuple[list[KernelLine], list[DeviceRegion]]]]:
    """For each label that stands for several kernels, the lines and regions of each."""
    return {
        label: {key: (by_line(costs), in_tree_order(by_region(costs))) for key, costs in own.items()}
        for label, own in by_instance(report.instruction_counters.costs).items()
    }


def figures(regions: list[DeviceRegion]) -> dict[str, list[str]]:
    """The columns that these regions have."""
    spellings: dict[str, tuple[str, Callable[..., str]]] = {
        "count": ("count", str),
        "cycles": ("cycles", "{:,}".format),
        "share": ("share", percent),
        "instructions": ("instruction_share", percent),
        "stalls": ("stall_share", percent),
    }
    columns = {heading: [getattr(region, field) for region in regions] for heading, (field, _) in spellings.items()}
    return {
        heading: ["-" if value is None else spellings[heading][1](value) for value in values]
        for heading, values in columns.items()
        if any(value is not None for value in values)
    }


def _print_regions(screen: Screen, regions: list[DeviceRegion]) -> None:
    names = ["  " * (len(region.path) - 1) + region.name for region in regions]
    places = [place_of(region.site) if region.site else "" for region in regions]
    columns = {"region": names, **figures(regions), "where": places}
    screen.table(list(columns), list(columns.values()), (0, -1), has_kinds=False)


def _print_lines(screen: Screen, lines: list[KernelLine], most: int) -> None:
    """Those that stand out by either measure, in the order of their stalls."""
    chosen = sorted(lines, key=lambda line: -max(line.stall_share or 0, line.instruction_share or 0))[:most]
    chosen = [line for line in lines if line in chosen]
    columns = {
        "line": [place_of(line.site) if line.site.file else "(no line)" for line in chosen],
        "instructions": [percent(line.instruction_share) for line in chosen],
        "stalls": [percent(line.stall_share) for line in chosen],
        "mostly waits for": [line.stall_reason or "-" for line in chosen],
    }
    taken = sum(max(map(len, [heading, *cells])) + len(GAP) for heading, cells in columns.items())
    room = max(screen.width - taken, 20) if screen.width else _LONGEST_TEXT
    texts = [" ".join(line.text.split()) for line in chosen]
    columns["source"] = [text if len(text) <= room else text[: room - len(CUT)] + CUT for text in texts]
    screen.table(list(columns), list(columns.values()), (0, -2, -1), has_kinds=False)
    if rest := [line for line in lines if line not in chosen]:
        instructions = percent(sum(line.instruction_share or 0 for line in rest))
        stalls = percent(sum(line.stall_share or 0 for line in rest))
        screen.sentences(
            [f"{len(rest)} more lines have {instructions} of the instructions and {stalls} of the stalls."], "dim"
        )


def write(
    screen: Screen,
    report: Report,
    shown: Mapping[str, str],
    top: int | None,
    filter: str | None,
    kinds: Collection[str] | None,
) -> list[str]:
    """Gives the notes that go with it. Nsight Compute's counters are slow to read, so they need --by line."""
    has_counters = bool(report.names.studies) or any(source.format == "ncu" for source in report.sources)
    if not (report.by == "line" if has_counters else report.measured_regions):
        return []
    lines = by_kernel(selected(report.kernel_lines, filter, kinds))
    regions = by_kernel(selected(report.device_regions, filter, kinds))
    split = instances(report)
    kernels: dict[Key, tuple[list[KernelLine], list[DeviceRegion]]] = {}
    for label in dict.fromkeys([*lines, *regions]):
        kernels |= split.get(label) or {label: (lines.get(label, []), regions.get(label, []))}
    for kernel, (own_lines, own_regions) in list(kernels.items())[:_MOST_KERNELS]:
        screen.paragraph([f"Inside {shown.get(kernel.name, kernel.name)}:"])
        if own_lines:
            _print_lines(screen, own_lines, max(top or 0, _MOST_LINES))
        if own_regions:
            _print_regions(screen, own_regions)
    notes = list(report.instruction_counters.notes)
    if has_counters and not (report.kernel_lines or notes):
        notes.append("For the lines inside a kernel, profile it with `nvtxbridge ncu --inside`.")
    if len(kernels) > _MOST_KERNELS:
        notes.append(f"The insides of {len(kernels) - _MOST_KERNELS} more kernels are not shown; --filter picks one.")
    return notes
