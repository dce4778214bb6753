"""NVIDIA Warp, which launches through a function whose argument is the kernel."""

import functools
import inspect
import sys
from collections.abc import Callable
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

    only_records, is_adjoint = _flag(warp.launch, "record_cmd"), _flag(warp.launch, "adjoint")

    def is_not_forward(*arguments: object, **keywords: object) -> object:
        return only_records(*arguments, **keywords) or is_adjoint(*arguments, **keywords)

    wrap = functools.partial(bridge.wrap, wait=wait, outermost=True)
    for module in (warp, context):
        # The later wrapper is the outer one, so the earlier sees only the calls that are no forward launch.
        wrap(module, "launch", argument="kernel", name=lambda kernel: name(kernel, True), unless=only_records)
        wrap(module, "launch", argument="kernel", name=name, unless=is_not_forward)
        wrap(module, "copy", name="warp copy", kind="copy")
        for function in ("synchronize", "synchronize_device", "synchronize_event", "synchronize_stream"):
            bridge.wrap(module, function, name=f"warp.{function}", kind="fence", outermost=True)
    wrap(context.Launch, "launch", name=lambda launch: name(launch.kernel, launch.adjoint))
    bridge.when_imported(context.__name__, functools.partial(_mark_compilation, bridge))
    bridge.when_imported(context.__name__, functools.partial(_mark_loading, bridge))


def _flag(function: Callable[..., object], name: str) -> Callable[..., object]:
    """Tells whether a call sets that flag, by position or by keyword."""
    position = list(inspect.signature(function).parameters).index(name)

    def is_set(*arguments: object, **keywords: object) -> object:
        return arguments[position] if len(arguments) > position else keywords.get(name, False)

    return is_set


def _mark_compilation(bridge: nvtxbridge.Bridge, context: Any) -> None:
    compiling = "_compile" if hasattr(context.Module, "_compile") else "compile"  # its name in Warp 1.10
    bridge.wrap(context.Module, compiling, name=lambda module: f"compile {module.name}", kind="compile")


def _mark_loading(bridge: nvtxbridge.Bridge, context: Any) -> None:
    bridge.wrap(context.Module, "load", name=lambda module: f"load {module.name}", kind="compile", unless=_is_loaded)


def _is_loaded(module: Any, device: Any = None, block_dim: int | None = None, *_: object, **__: object) -> bool:
    """Every launch calls `load`. This only reads, since asking for the module's hash here could store a wrong one."""
    try:
        device = warp.get_device(device) if device is None or isinstance(device, str) else device
        if device.is_cuda and not device.has_context:
            return False
        size = module.options["block_dim"] if block_dim is None else block_dim
        is_unchanged = size in module.hashers or module.options["strip_hash"]
        return is_unchanged and (device.context, size) in module.execs
    except (AttributeError, KeyError, ValueError):  # Warp has changed, or is about to refuse this device
        return True
