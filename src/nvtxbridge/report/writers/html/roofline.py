"""The kernels whose FLOP and bytes are known, against the peaks of the GPU on which they ran."""

from typing import Any

from nvtxbridge._messages import printable
from nvtxbridge.report.model.devices import MEMORY, Device
from nvtxbridge.report.model.hardware import Limit
from nvtxbridge.report.model.limits import WORK
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.units import flops
from nvtxbridge.report.writers import limits
from nvtxbridge.report.writers.html.costliest import Costliest

_MOST_POINTS = 12


def _device(row: Row) -> Device | None:
    """None unless the row has a place in the picture."""
    devices = {limit.device for limit in row.bounds or ()}
    is_known = row.limit_source == WORK and row.flops and row.moved_bytes and row.device_work_ns
    return devices.pop() if is_known and len(devices) == 1 else None


def _point(row: Row) -> dict[str, Any]:
    intensity, rate = (row.flops or 0) / (row.moved_bytes or 1), 1e9 * (row.flops or 0) / row.device_work_ns
    return {
        "intensity": intensity,
        "rate": rate,
        "ns": row.device_work_ns,
        "limit": limits.of_rows([row])[0].cells[0],
        "text": f"{flops(rate)}/s at {intensity:.3g} FLOP a byte. {limits.on_row(row)[0]}",
    }


def of(costliest: Costliest, by_name: list[Row]) -> dict[str, Any] | None:
    stated = [row for row in by_name if row.kind == "region" and row.work and row.work.is_given]
    known = sorted(filter(_device, (*costliest.kernels, *stated)), key=lambda row: -row.device_work_ns)
    if not known or not (device := _device(known[0])):
        return None
    rows = [row for row in known if _device(row) == device][:_MOST_POINTS]
    precisions = {limit.name for row in rows for limit in row.bounds or ()} - {MEMORY} or {"fp32"}
    roofs = sorted((device.peak(name), name) for name in precisions if device.peak(name))
    return {
        "device": printable(device.name),
        "memory": [device.bandwidth, limits.spelled(Limit(device, MEMORY))],
        "roofs": [[peak, limits.spelled(Limit(device, name))] for peak, name in roofs],
        "points": [costliest.link(row) | _point(row) for row in rows],
    }
