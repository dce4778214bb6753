"""numba's compiled functions and ufuncs, and numba-cuda's kernels."""

import threading
from types import ModuleType
from typing import Any

import nvtxbridge


@nvtxbridge.hookimpl
def nvtxbridge_connectors() -> list[nvtxbridge.Connector]:
    return [nvtxbridge.Connector(name="numba", modules=("numba",), attach=attach)]


def python_name(dispatcher: Any) -> str:
    return str(dispatcher.py_func.__qualname__)


def attach(bridge: nvtxbridge.Bridge) -> None:
    import numba

    if numba.version_info.short < (0, 59):
        raise nvtxbridge.Error(f"numba {numba.__version__} is not supported; it needs 0.59 or later")
    from numba.core.registry import CPUDispatcher
    from numba.np.ufunc.dufunc import DUFunc
    from numba.np.ufunc.gufunc import GUFunc

    bridge.wrap(CPUDispatcher, "__call__", name=python_name)
    # An argument's __array_ufunc__ may call the ufunc again, for the same launch.
    bridge.wrap(DUFunc, "__call__", name=lambda ufunc: python_name(ufunc._dispatcher), outermost=True)
    bridge.wrap(GUFunc, "__call__", name=lambda ufunc: python_name(ufunc.gufunc_builder), outermost=True)
    _mark_compilation(bridge)
    bridge.when_imported("numba.cuda.dispatcher", lambda module: _attach_cuda(bridge, module))


def _mark_compilation(bridge: nvtxbridge.Bridge) -> None:
    from numba.core import event

    class Listener(event.Listener):
        def __init__(self) -> None:
            self.handles: dict[tuple[int, int], int] = {}

        def on_start(self, compilation: Any) -> None:
            function = getattr(compilation.data["dispatcher"], "py_func", None)
            label = f"compile {getattr(function, '__qualname__', 'a lifted block')}"
            self.handles[threading.get_ident(), id(compilation.data)] = bridge.begin(label, "compile")

        def on_end(self, compilation: Any) -> None:
            bridge.end(self.handles.pop((threading.get_ident(), id(compilation.data)), 0))

    listener = Listener()
    event.register("numba:compile", listener)
    # During a compilation the listener stays, to close that range. Detached, it opens no other.
    bridge.on_uninstall(lambda: listener.handles or event.unregister("numba:compile", listener))

    # Ufuncs compile through a dispatcher of their own, which sends no event.
    from numba.np.ufunc.ufuncbuilder import UFuncDispatcher

    bridge.wrap(UFuncDispatcher, "compile", name=_compile_name, kind="compile")


def _compile_name(dispatcher: Any) -> str:
    return f"compile {python_name(dispatcher)}"


def _attach_cuda(bridge: nvtxbridge.Bridge, module: ModuleType) -> None:
    bridge.wrap(module._Kernel, "launch", name=_kernel_name, wait=bridge.wait_for_cuda)
    bridge.wrap(module.CUDADispatcher, "compile", name=_compile_name, kind="compile")


def _kernel_name(kernel: Any) -> str:
    # A kernel loaded from numba's cache has only its mangled symbol, which the name rules decode.
    return python_name(kernel) if hasattr(kernel, "py_func") else str(kernel.entry_name)
