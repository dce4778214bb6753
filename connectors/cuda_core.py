"""cuda.core, which launches through a function whose argument is the kernel."""

from typing import Any

from cuda import core  # cuda has no such attribute yet while the program's import is finishing
from cuda.bindings import driver

import nvtxbridge


def attach(bridge: nvtxbridge.Bridge) -> None:
    if not hasattr(core, "launch"):
        raise nvtxbridge.Error(f"cuda.core {core.__version__} is not supported; it needs 0.5 or later")
    # Frameworks that launch through cuda.core join this group, so that their launches are marked once.
    wait = bridge.wait_for_cuda
    bridge.wrap(core, "launch", argument="kernel", name=_symbol, wait=wait, wait_on="stream", outermost=True)
    bridge.wrap(core.Program, "compile", name="compile cuda.core program", kind="compile", outermost=True)
    for owner in (core.Device, core.Stream, core.Event):
        bridge.wrap(owner, "sync", name=f"cuda.core.{owner.__name__}.sync", kind="fence", outermost=True)
    bridge.when_imported(
        "cuda.core.graph", lambda graph: bridge.follow_captures(graph.GraphBuilder, "begin_building", "end_building")
    )


def _symbol(kernel: Any) -> str:
    """A Kernel keeps no name, but the driver does. The name rules demangle it."""
    status, symbol = driver.cuKernelGetName(kernel._handle)
    return str(symbol.decode("utf-8", "backslashreplace")) if status == 0 else "cuda.core kernel"
