"""NVIDIA Warp, which launches through a function whose argument is the kernel."""

import functools
import sys
from typing import Any

import warp

import nvtxbridge


def attach(bridge: nvtxbridge.Bridge) -> None:
    context: Any = sys.modules[warp.launch.__module__]  # launch_tiled and Warp's own code call the functions there

    def name(kernel: Any, adjoint: bool = False) -> str:
        is_named_by_python = kernel.key == kernel.func.__name__
        plain = bridge.function_name(kernel, lambda kernel: kernel.func) if is_named_by_python else kernel.key
        return f"{plain} backward" if adjoint else plain

    def wait() -> None:
        for device in warp.get_cuda_devices():
            if device.has_context and not device.is_capturing:
                warp.synchronize_device(device)

    wrap = functools.partial(bridge.wrap, wait=wait, outermost=True)
    for module in (warp, context):
        # The later wrapper is the outer one, so the earlier sees only the calls that are no forward launch.
        wrap(module, "launch", argument="kernel", name=lambda kernel: name(kernel, True), unless=_only_records)
        wrap(module, "launch", argument="kernel", name=name, unless=_is_not_forward)
        wrap(module, "copy", name="warp copy", kind="copy")
        for function in ("synchronize", "synchronize_device", "synchronize_event", "synchronize_stream"):
            bridge.wrap(module, function, name=f"warp.{function}", kind="fence", outermost=True)
    wrap(context.Launch, "launch", name=lambda launch: name(launch.kernel, launch.adjoint))
    compiling = "_compile" if hasattr(context.Module, "_compile") else "compile"  # its name in Warp 1.10
    bridge.wrap(context.Module, compiling, name=lambda module: f"compile {module.name}", kind="compile")


def _only_records(*_: object, record_cmd: bool = False, **__: object) -> bool:
    return record_cmd


def _is_not_forward(*_: object, record_cmd: bool = False, adjoint: bool = False, **__: object) -> bool:
    return record_cmd or adjoint
