"""Triton, through its launch hooks, which also see kernels that were compiled ahead of their call."""

import functools
import threading
from types import ModuleType
from typing import Any

import nvtxbridge


@nvtxbridge.hookimpl
def nvtxbridge_connectors() -> list[nvtxbridge.Connector]:
    return [nvtxbridge.Connector(name="triton", modules=("triton",), attach=attach)]


class _Launch(threading.local):
    handle = 0


def _wait(bridge: nvtxbridge.Bridge) -> None:
    import torch

    # PyTorch captures graphs on non-blocking streams, which only PyTorch can tell of.
    if not torch.cuda.is_current_stream_capturing():
        bridge.wait_for_cuda()


def attach(bridge: nvtxbridge.Bridge) -> None:
    import triton

    runtime: Any = getattr(getattr(triton, "knobs", None), "runtime", None)
    if not hasattr(getattr(runtime, "launch_enter_hook", None), "add"):
        raise nvtxbridge.Error(f"Triton {triton.__version__} is not supported; it needs 3.5 or later")
    launch = _Launch()

    def close() -> None:
        handle, launch.handle = launch.handle, 0
        bridge.end(handle)

    def enter(metadata: Any) -> None:
        if bridge.wants("sync"):
            _wait(bridge)
        # Not metadata.get(), which would run the kernel's own launch_metadata function.
        launch.handle = bridge.begin(metadata.data["name"] if metadata else "triton kernel")

    def leave(metadata: Any) -> None:
        if launch.handle and bridge.wants("sync"):
            _wait(bridge)
        close()

    def guard_launcher(driver: ModuleType) -> None:
        """Triton skips the exit hook when a launch fails."""
        launcher, original = driver.CudaLauncher, driver.CudaLauncher.__call__

        @functools.wraps(original)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                close()

        def restore() -> None:
            if launcher.__call__ is guarded:
                launcher.__call__ = original

        launcher.__call__ = guarded
        bridge.on_uninstall(restore)

    enter_hooks, exit_hooks = runtime.launch_enter_hook, runtime.launch_exit_hook
    enter_hooks.add(enter)
    exit_hooks.add(leave)
    bridge.on_uninstall(lambda: (enter_hooks.remove(enter), exit_hooks.remove(leave)))
    bridge.when_imported("triton.backends.nvidia.driver", guard_launcher)
    if hasattr(triton.JITFunction, "_do_compile"):
        bridge.wrap(triton.JITFunction, "_do_compile", name=lambda kernel: f"compile {kernel.__name__}", kind="compile")
