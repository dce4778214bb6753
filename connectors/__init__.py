"""The built-in connectors. Each is a module with an `attach` function, and imports only nvtxbridge's public names
and its own framework. To add one, write its module and give it a row here."""

from __future__ import annotations

import importlib

import nvtxbridge


class BuiltIn:
    """Has the fields of a `Connector`, but imports the connector's module only to attach it."""

    def __init__(self, name: str, modules: tuple[str, ...], aliases: tuple[str, ...] = ()) -> None:
        self.name, self.modules, self.aliases = name, modules, aliases

    def attach(self, bridge: nvtxbridge.Bridge) -> None:
        importlib.import_module(f"{__name__}.{self.name.replace('.', '_').replace('-', '_')}").attach(bridge)


BUILT_IN = (
    BuiltIn("cuda.core", ("cuda.core",)),
    BuiltIn("cupy", ("cupy",)),
    BuiltIn("jax", ("jax",)),
    # Any package may hold Kokkos, and some start it on import, so there is no module to wait for.
    BuiltIn("kokkos", ()),
    BuiltIn("numba", ("numba",)),
    BuiltIn("numba-cuda-mlir", ("numba_cuda_mlir",)),
    BuiltIn("sycl", ("dpctl",), aliases=("dpctl", "dpnp")),
    BuiltIn("torch", ("torch",)),
    BuiltIn("triton", ("triton",)),
    BuiltIn("warp", ("warp",)),
)
