"""The DPC++ SYCL runtime. The library's XPTI subscriber does the marking."""

import nvtxbridge


@nvtxbridge.hookimpl
def nvtxbridge_connectors() -> list[nvtxbridge.Connector]:
    return [nvtxbridge.Connector(name="sycl", modules=("dpctl",), attach=attach, aliases=("dpctl", "dpnp"))]


def attach(bridge: nvtxbridge.Bridge) -> None:
    bridge.connect_runtime("sycl")
