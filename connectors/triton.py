"""Triton, through its launch hooks, which also see kernels that were compiled ahead of their call."""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton

import nvtxbridge


class _Launch(threading.local):
    handle = 0


def attach(bridge: nvtxbridge.Bridge) -> None:
    runtime: Any = getattr(getattr(triton, "knobs", None), "runtime", None)
    if not hasattr(getattr(runtime, "launch_enter_hook", None), "add"):
        raise nvtxbridge.Error(f"Triton {triton.__version__} is not supported; it needs 3.5 or later")
    launch = _Launch()

    @bridge.guard
    def before_launch(metadata: Any) -> None:
        if bridge.is_inside("triton"):  # as inside Inductor's launcher, which the torch connector marks
            return
        # Not metadata.get(), which would run the kernel's own launch_metadata function.
        known = metadata.data if metadata else {}
        wait = functools.partial(bridge.wait_for_cuda, known.get("stream"))
        launch.handle = bridge.begin(known.get("name", "triton kernel"), wait=wait)

    @bridge.guard
    def after_launch(metadata: Any = None) -> None:
        if handle := launch.handle:
            launch.handle = 0
            bridge.end(handle)

    def close_failed_launches(driver: ModuleType) -> None:
        """Triton skips the exit hook when a launch fails."""
        launcher, original = driver.CudaLauncher, driver.CudaLauncher.__call__

        @functools.wraps(original)
        def closing(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except BaseException:
                after_launch()
                raise

        def restore() -> None:
            if launcher.__call__ is closing:
                launcher.__call__ = original

        launcher.__call__ = closing
        bridge.on_uninstall(restore)

    _add_unlisted(bridge, runtime.launch_enter_hook, before_launch, is_first=False)
    _add_unlisted(bridge, runtime.launch_exit_hook, after_launch, is_first=True)
    bridge.when_imported("triton.backends.nvidia.driver", close_failed_launches)
    if hasattr(triton.JITFunction, "_do_compile"):
        bridge.wrap(triton.JITFunction, "_do_compile", name=lambda kernel: f"compile {kernel.__name__}", kind="compile")
    autotuner = triton.runtime.Autotuner
    if hasattr(autotuner, "_bench"):
        bridge.wrap(autotuner, "_bench", name=lambda tuned: f"autotune {tuned.base_fn.__name__}", kind="compile")


def _add_unlisted(bridge: nvtxbridge.Bridge, chain: Any, hook: Callable[..., object], *, is_first: bool) -> None:
    """Inductor gives up its static launcher when a chain lists a hook. So the chain's class calls this one."""
    original: Any = type(chain)

    class HookChain(original):
        def __call__(self, metadata: Any = None, *args: Any, **kwargs: Any) -> None:
            if is_first:
                hook(metadata)
            if self.calls:
                super().__call__(metadata, *args, **kwargs)
            if not is_first:
                hook(metadata)

    chain.__class__ = HookChain
    bridge.on_uninstall(lambda: setattr(chain, "__class__", original))
