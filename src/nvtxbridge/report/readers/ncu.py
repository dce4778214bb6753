"""Nsight Compute's reports, through NVIDIA's ncu-report package."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvtxbridge._messages import Error, decode
from nvtxbridge.report.model.process import OUTSIDE, CallPath, Key, Process, Source, Totals, roll_up_gpu_time
from nvtxbridge.report.readers import categories

_DURATION = "gpu__time_duration.sum"
_METRICS = {
    "compute_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_percent": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
}


def _load(file: Path) -> list[Any]:
    try:
        import ncu_report
    except ImportError as error:
        raise Error(f"reading {file} needs NVIDIA's ncu-report package: pip install ncu-report") from error
    try:
        return [action for stream in ncu_report.load_report(str(file)) for action in stream]
    except Exception as error:
        raise Error(f"{file} is cut off, damaged or newer than the ncu-report package: {error}") from error


def _check_whole(file: Path) -> None:
    """ncu-report reads a cut-off file as far as it goes, in silence. A block's header tells its payload's size."""
    size = file.stat().st_size
    with file.open("rb") as opened:
        opened.seek(4)
        offset = 8 + int.from_bytes(opened.read(4), "little")
        while offset < size:
            opened.seek(offset)
            header_size = int.from_bytes(opened.read(4), "little")
            offset += 4 + header_size + _payload_size(opened.read(min(header_size, size)))
    if offset != size:
        raise Error(f"{file} is cut off")


def _payload_size(header: bytes) -> int:
    """Field 5 of a protocol buffer whose fields are all varints or length-delimited."""
    data = iter(header)

    def varint() -> int:
        value = 0
        for shift, byte in enumerate(data):
            value |= (byte & 0x7F) << 7 * shift
            if byte < 0x80:
                break
        return value

    while tag := varint():
        value = varint()
        if tag == 5 << 3:
            return value
        if tag & 7 == 2:
            bytes(byte for _, byte in zip(range(value), data, strict=False))
    return 0


def _metric(action: Any, name: str) -> float | None:
    metric = action.metric_by_name(name)
    value = None if metric is None else float(metric.as_double())
    return value if value is not None and math.isfinite(value) else None


def _open_ranges(action: Any) -> tuple[list[Key], list[bytes]]:
    """The bridge's ranges around a launch, outermost first, whatever other domains hold; and the default domain's."""
    state = action.nvtx_state()
    ours, default = [], []
    for number in state.domains() if state is not None else ():
        domain = state.domain_by_id(number)
        for index, name in enumerate(domain.push_pop_ranges()):
            details = domain.push_pop_range(index)
            kind = categories.kind_of(details.category()) if details.has_attributes() else None
            if kind:
                ours.append(Key(decode(os.fsencode(name)), kind))
            elif number == 0:
                default.append(os.fsencode(name))
    return ours, default


def read(file: Path) -> Iterator[Process]:
    _check_whole(file)
    launches = [(action, *_open_ranges(action)) for action in _load(file)]
    process = Process(Source(file=str(file), format="ncu"), from_bridge=any(ours for _, ours, _ in launches))
    if rank := re.search(r"\.rank(\d{1,7})\.ncu-rep$", file.name):  # as the launcher names them
        process.source.rank = int(rank[1])
    places: dict[tuple[int, Key], int] = {}
    for action, keys, labels in launches:
        if not process.from_bridge:
            keys = [Key(categories.foreign_name(label), "region") for label in labels]
            keys[-1:] = [key._replace(kind="kernel") for key in keys[-1:]]
        place = -1
        for key in keys or [OUTSIDE]:
            if (place, key) not in places:
                places[place, key] = len(process.paths)
                process.paths.append(CallPath(place, key, Totals(gpu_ns=0)))
            place = places[place, key]
            process.paths[place].totals.count += 1
        _, innermost, totals = process.paths[place]
        duration = round(_metric(action, _DURATION) or 0)
        totals.add(Totals(gpu_ns=duration))
        if " ~" in innermost.name:  # the report keeps no labels, but it has the kernel's own symbol
            process.labels.setdefault(innermost, os.fsencode(action.name(action.NameBase_MANGLED)))
        sums = process.weighted_metrics.setdefault(innermost, {})
        for name, metric in _METRICS.items():
            if (value := _metric(action, metric)) is not None:
                weighted, weight = sums.get(name, (0.0, 0))
                sums[name] = (weighted + value * max(duration, 1), weight + max(duration, 1))
    roll_up_gpu_time(process.paths)
    yield process
