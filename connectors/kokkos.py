"""Kokkos inside a Python process. The library's Kokkos Tools callbacks do the marking."""

import nvtxbridge


def attach(bridge: nvtxbridge.Bridge) -> None:
    bridge.connect_runtime("kokkos")
