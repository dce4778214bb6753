"""Kokkos inside a Python process. The library's Kokkos Tools callbacks do the marking."""

import nvtxbridge


@nvtxbridge.hookimpl
def nvtxbridge_connectors() -> list[nvtxbridge.Connector]:
    # Any package may hold Kokkos, and some start it on import, so there is no module to wait for.
    return [nvtxbridge.Connector(name="kokkos", modules=(), attach=attach)]


def attach(bridge: nvtxbridge.Bridge) -> None:
    bridge.connect_runtime("kokkos")
