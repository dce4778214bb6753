"""The known answers of tests/programs/known_limits*.py, and exports of a made-up run on a real model of GPU."""

import pytest

from support.exports import Export

US, MS = 1000, 1_000_000
H100 = "NVIDIA H100 80GB HBM3"
BANDWIDTH = 3_352_000_000_000
_PER_CYCLE = {"bf16": 4096, "replayed": 4096, "fp32": 256, "tf32": 2048}  # from the data sheet of an H100
_COUNTERS = ("DRAM Read Bandwidth [Throughput %]", "DRAM Write Bandwidth", "SM Issue", "Tensor Active")


def check_torch(report, rates):
    for name in ("copy", "add", "given", "compiled", "compiled and replayed"):
        row = report[name]
        assert row.limited_by == "memory" and row.of_limit == pytest.approx(rates[name] / rates["bandwidth"], abs=0.05)
        assert row.of_limit > 0.8
    for name, per_cycle in _PER_CYCLE.items():
        row = report[name]
        assert row.of_limit == pytest.approx(rates[name] / rates["cycles"] / per_cycle, abs=0.05)
        assert (row.limited_by, row.limit_source, row.flops) == (name.replace("replayed", "bf16"), "work", 12 * 8192**3)
    assert report["autocast"].limited_by == "bf16"


def check_jax(report):
    found = {name: report[name] for name in ("product", "update", "convolution")}
    assert [row.flops for row in found.values()] == [4 * 2 * 8192**3, None, 4 * 2 * 64**3 * 256 * 9 * 256]
    assert found["update"].moved_bytes == 4 * 3 * 4 << 27
    assert [row.limited_by for row in found.values()] == ["bf16", "memory", "bf16"]
    assert all(0.5 < row.of_limit < 1 for row in found.values())


class Gpu(Export):
    TABLES = Export.TABLES | {
        "TARGET_INFO_GPU": "id, busLocation, uuid, name, computeMajor, computeMinor, smCount, maxWarpsPerSm, "
        "maxRegistersPerSm, maxShmemPerSm, maxBlocksPerSm, clockRate, memoryBandwidth, l2CacheSize",
        "CUPTI_ACTIVITY_KIND_KERNEL": Export.TABLES["CUPTI_ACTIVITY_KIND_KERNEL"]
        + ", gridX, gridY, gridZ, blockX, blockY, blockZ, registersPerThread, staticSharedMemory, dynamicSharedMemory",
        "GPU_METRICS": "timestamp, typeId, metricId, value",
        "TARGET_INFO_GPU_METRICS": "typeId, metricId, metricName",
    }

    def __init__(self, name=H100):
        super().__init__()
        limits = (132, 64, 65536, 233472, 32, 1_980_000_000, BANDWIDTH, 50 << 20)
        self.rows["TARGET_INFO_GPU"] = [(0, "0000:00:00.0", "", name, 9, 0, *limits)]
        self.rows["TARGET_INFO_CUDA_DEVICE"] = [(0, 0, self.process >> 24)]

    def launch(self, symbol, start, ns, blocks=10_000, threads=256, registers=32, shared=0, **place):
        self.kernel(symbol, start, ns, **place)
        rows = self.rows["CUPTI_ACTIVITY_KIND_KERNEL"]
        rows[-1] += (blocks, 1, 1, threads, 1, 1, registers, 0, shared)

    def named(self, name, symbol, start, ns, work=None, **launch):
        self.range(name, start, start + 10, "kernel")
        self.launch(symbol, start + 2, ns, **launch)
        if work:
            self.state(work, start + 1)

    def state(self, work, time):
        self.range(work, time, None, "work")
        row = self.rows["NVTX_EVENTS"].pop()
        self.rows["NVTX_EVENTS"].append((*row[:2], 34, *row[3:]))

    def sample(self, until, memory, issue=5, tensor=0, period=200 * US):
        self.rows["TARGET_INFO_GPU_METRICS"] = [(256, number, name) for number, name in enumerate(_COUNTERS)]
        for time in range(0, until, period):
            self.rows["GPU_METRICS"] += [(time, 256, *each) for each in enumerate((memory, 0, issue, tensor))]
