"""The DPC++ SYCL runtime. The library's XPTI subscriber does the marking."""

import nvtxbridge


def attach(bridge: nvtxbridge.Bridge) -> None:
    bridge.connect_runtime("sycl")
