"""numba-cuda-mlir, which has a dispatcher of its own and does not import numba."""

import functools
from typing import Any

from numba_cuda_mlir import descriptor

import nvtxbridge

from . import numba_driver


def attach(bridge: nvtxbridge.Bridge) -> None:
    def name(dispatcher: Any) -> str:
        return bridge.function_name(dispatcher, lambda dispatcher: dispatcher.py_func)

    # kernel[grid, block] gives a marshaller, which holds the dispatcher and the stream.
    bridge.wrap(
        descriptor._ArgMarshaller,
        "__call__",
        name=lambda marshaller: name(marshaller._dispatcher),
        wait=lambda marshaller: bridge.wait_for_cuda(marshaller._launch_stream),
        wait_on="self",
        outermost="cuda.core",
    )
    for method in ("_compile", "compile"):  # for a launch, and for an explicit signature
        bridge.wrap(
            descriptor.MLIRDispatcher,
            method,
            name=lambda dispatcher: bridge.compilation_label(name(dispatcher), dispatcher.py_func),
            kind="compile",
            outermost=True,
        )
    bridge.when_imported(
        "numba_cuda_mlir.numba_cuda.cudadrv.driver", functools.partial(numba_driver.mark_waits, bridge)
    )
