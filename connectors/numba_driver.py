"""numba-cuda's layer over the CUDA driver, of which numba-cuda-mlir has a copy."""

import functools
from types import ModuleType

import nvtxbridge


def mark_waits(bridge: nvtxbridge.Bridge, driver: ModuleType) -> None:
    wrap = functools.partial(bridge.wrap, outermost="cuda.core")
    wrap(driver.Context, "synchronize", name="numba.cuda.synchronize", kind="fence")
    wrap(driver.Stream, "synchronize", name="numba.cuda.Stream.synchronize", kind="fence")
    wrap(driver.Event, "synchronize", name="numba.cuda.Event.synchronize", kind="fence")
    wrap(driver, "device_to_host", name="numba copy to host", kind="copy")
