"""Triton, through its launch hooks, which also see kernels that were compiled ahead of their call."""

import functools
import threading
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton

import nvtxbridge


class _Launch(threading.local):
    handle = 0


def _python_function(kernel: Any) -> Any:
    while hasattr(kernel, "fn"):  # an autotuner or a heuristic holds the jitted function, and that the plain one
        kernel = kernel.fn
    return kernel


class _Names:
    """A launch tells only the kernel's symbol and handle. Two functions may have the same symbol."""

    def __init__(self, bridge: nvtxbridge.Bridge) -> None:
        self._bridge = bridge
        self._unnamed: list[weakref.ref[Any]] = []
        self._by_handle: dict[tuple[object, str], str] = {}
        self._owners: dict[str, str] = {}

    def add(self, original: Callable[..., None], compiled: Any, *args: Any, **kwargs: Any) -> None:
        original(compiled, *args, **kwargs)
        self._unnamed.append(weakref.ref(compiled))

    def _name(self, compiled: Any) -> str:
        symbol, jitted = str(compiled.name), getattr(compiled.src, "fn", None)
        if jitted is None:  # compiled from a file of Triton's IR
            return symbol
        function, full = _python_function(jitted), self._bridge.function_name(jitted, _python_function)
        is_plain = full == function.__qualname__ and self._owners.setdefault(symbol, full) == full
        return symbol if is_plain else full.removesuffix(function.__name__) + symbol

    def of(self, handle: object, symbol: str) -> str:
        if (handle, symbol) not in self._by_handle:
            known = [compiled for reference in self._unnamed if (compiled := reference()) is not None]
            found = next((compiled for compiled in known if compiled.function == handle), None)
            self._unnamed = [weakref.ref(compiled) for compiled in known if compiled is not found]
            self._by_handle[handle, symbol] = symbol if found is None else self._name(found)
        return self._by_handle[handle, symbol]


def attach(bridge: nvtxbridge.Bridge) -> None:
    runtime: Any = getattr(getattr(triton, "knobs", None), "runtime", None)
    if not hasattr(getattr(runtime, "launch_enter_hook", None), "add"):
        raise nvtxbridge.Error(f"Triton {triton.__version__} is not supported; it needs 3.5 or later")
    launch, names = _Launch(), _Names(bridge)
    bridge.intercept(triton.compiler.CompiledKernel, "__init__", names.add)

    @bridge.guard
    def before_launch(metadata: Any) -> None:
        if bridge.is_inside("triton"):  # as inside Inductor's launcher, which the torch connector marks
            return
        # Not metadata.get(), which would run the kernel's own launch_metadata function.
        known = metadata.data if metadata else {}
        wait = functools.partial(bridge.wait_for_cuda, known.get("stream"))
        launch.handle = bridge.begin(names.of(known.get("function"), known.get("name", "triton kernel")), wait=wait)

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
        bridge.wrap(
            triton.JITFunction,
            "_do_compile",
            name=lambda kernel: bridge.compilation_label(kernel.__name__, kernel.fn),
            kind="compile",
        )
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
