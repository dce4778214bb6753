"""What an export tells of the GPUs themselves: their limits, their launches' sizes, and their counters."""

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.devices import Config, Device
from nvtxbridge.report.readers.nsys.export import Export, integers
from nvtxbridge.report.trace.arrays import NO_ROWS, NONE, Integers, distinct, position_in
from nvtxbridge.report.trace.storage import Column, by_block
from nvtxbridge.report.trace.tables import GpuSamples

_KERNELS, _METRICS, _NAMES = "CUPTI_ACTIVITY_KIND_KERNEL", "GPU_METRICS", "TARGET_INFO_GPU_METRICS"
_LIMITS = """smCount maxWarpsPerSm maxRegistersPerSm maxShmemPerSm maxBlocksPerSm clockRate memoryBandwidth
    l2CacheSize""".split()
_COUNTERS = ("DRAM Read", "DRAM Write", "SM Issue", "Tensor Active")  # how their names begin in all versions
_FIELD_BITS = 20
_GPU_MASK = 0xFF


def devices(export: Export) -> dict[int, Device | None]:
    """By nsys's own number of each GPU."""
    rows = export.select("TARGET_INFO_GPU", "id", "name", "computeMajor", "computeMinor", *_LIMITS)
    return {
        number: Device(decode(name or b""), (major or 0, minor or 0), *(int(each or 0) for each in limits)).completed()
        for number, name, major, minor, *limits in rows
    }


def launches(export: Export) -> tuple[Integers, Integers, list[Config]]:
    """Each kernel's number of blocks, and its place among the configs. They are empty if the export lacks them."""
    if not export.has(_KERNELS, "registersPerThread"):
        return NO_ROWS, NO_ROWS, []
    # One number stands for a config, since turning numbers into text is most of the cost.
    fields = ("blockX * blockY * blockZ", "registersPerThread", "staticSharedMemory + dynamicSharedMemory")
    packed = " | ".join(f"(({field}) << {_FIELD_BITS * place})" for place, field in enumerate(fields))
    grids, codes, found = Column(), Column(), set[int]()
    for blocks, code in export.computed(_KERNELS, f"min(gridX * gridY * gridZ, {2**31 - 1})", packed):
        grids.append(blocks.astype(np.int32))
        codes.append(code)
        found.update(distinct(code)[0].tolist())
    mask, ordered = (1 << _FIELD_BITS) - 1, sorted(found)
    configs = [Config(*(code >> _FIELD_BITS * place & mask for place in range(3))) for code in ordered]
    is_known = np.array([0 < config.threads <= 1024 for config in configs], bool)

    def config_of(blocks: Integers, code: Integers) -> Integers:
        index = np.searchsorted(np.array(ordered, np.int64), code)
        return np.where(is_known[index] & (blocks > 0), index, NONE).astype(np.int32)

    blocks = grids.finish()
    return blocks, by_block(config_of, blocks, codes.finish()), configs


def _series(export: Export, source: int, metric: int) -> tuple[Integers, Integers]:
    query = "SELECT group_concat(timestamp), group_concat(CAST(value AS INTEGER)) FROM (SELECT * FROM {}) WHERE {}"
    wanted = f"typeId = {int(source)} AND metricId = {int(metric)}"
    parts = list(
        export.batches(_METRICS, lambda database, rows: database.execute(query.format(rows, wanted)).fetchone())
    )
    time, value = (np.concatenate([NO_ROWS, *(integers(part[column]) for part in parts)]) for column in (0, 1))
    order = np.argsort(time, kind="stable")
    return time[order], value[order]


def samples(export: Export) -> dict[int, GpuSamples]:
    """By nsys's own number of each GPU."""
    metrics: dict[int, dict[str, int]] = {}
    for source, metric, name in export.select(_NAMES, "typeId", "metricId", "metricName"):
        for counter in _COUNTERS:
            if decode(name or b"").startswith(counter):
                metrics.setdefault(source, {}).setdefault(counter, metric)
    found = {}
    for source, own in metrics.items():
        series = [_series(export, source, own[counter]) for counter in _COUNTERS if counter in own]
        if len(series) < len(_COUNTERS) or len(time := series[0][0]) < 2:
            continue
        places = [position_in(times, time[:-1]) for times, _ in series]  # a sample bears the time at which it began
        is_whole = np.min(places, axis=0) != NONE
        read, written, issue, tensor = (values[at[is_whole]] for (_, values), at in zip(series, places, strict=True))
        found[source & _GPU_MASK] = GpuSamples(time[:-1][is_whole], time[1:][is_whole], read + written, issue, tensor)
    return found
