"""Readable kernel names in NVIDIA Nsight, for Kokkos, CuPy, numba, SYCL, Triton and your own framework."""

from nvtxbridge._bridge import Bridge
from nvtxbridge._connector import Connector, hookimpl
from nvtxbridge._install import install, register, uninstall
from nvtxbridge._messages import Error
from nvtxbridge._profile import profile
from nvtxbridge._region import mark, region

__all__ = [
    "Bridge",
    "Connector",
    "Error",
    "hookimpl",
    "install",
    "mark",
    "profile",
    "region",
    "register",
    "uninstall",
]
