"""numba's compiled functions and ufuncs, and numba-cuda's kernels."""

import functools
import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numba

import nvtxbridge

from . import numba_driver

# In the names of jitclasses and of functions as arguments. They differ in every run.
ADDRESS = re.compile(r" at 0x[0-9a-f]+|#[0-9a-f]+(?=<)")


def attach(bridge: nvtxbridge.Bridge) -> None:
    if numba.version_info.short < (0, 59):
        raise nvtxbridge.Error(f"numba {numba.__version__} is not supported; it needs 0.59 or later")
    from numba.core.registry import CPUDispatcher
    from numba.np.ufunc.dufunc import DUFunc
    from numba.np.ufunc.gufunc import GUFunc

    bridge.skip_frames_of("numba_cuda")
    name = functools.partial(_name, bridge)
    bridge.wrap(CPUDispatcher, "__call__", name=name)
    for ufunc_type in (DUFunc, GUFunc):
        # An argument's __array_ufunc__ may call the ufunc again, for the same launch.
        bridge.wrap(ufunc_type, "__call__", name=name, outermost=True)
    _mark_compilation(bridge)
    bridge.when_imported("numba.cuda.dispatcher", lambda module: _attach_cuda(bridge, module))


def _python_function(compiled: Any) -> Any:
    holder = getattr(compiled, "gufunc_builder", None) or getattr(compiled, "_dispatcher", compiled)
    return getattr(holder, "py_func", None) or getattr(holder, "_pyfunc", None)


def _name(bridge: nvtxbridge.Bridge, compiled: Any) -> str:
    return bridge.function_name(compiled, _python_function)


def _compile_label(bridge: nvtxbridge.Bridge, compiled: Any, types: Iterable[object]) -> str:
    label = bridge.compilation_label(_name(bridge, compiled), _python_function(compiled))
    return f"{label}({ADDRESS.sub('', ', '.join(map(str, types)))})"


def _argument_types(signature: Any) -> tuple[Any, ...]:
    from numba.core.sigutils import normalize_signature

    try:
        return tuple(getattr(signature, "args", None) or normalize_signature(signature)[0])
    except Exception:  # numba-cuda has types of its own, and a bad signature is for numba to report
        return signature if isinstance(signature, tuple) else ()


def _type_of(value: object) -> object:
    try:
        return numba.typeof(value)
    except Exception:  # for numba to report, after it has loaded its extensions
        return type(value).__name__


def _mark_compilation(bridge: nvtxbridge.Bridge) -> None:
    """numba's compile event leaves out its start-up and loads from its cache, so its methods are wrapped."""
    from numba.core import ccallback, dispatcher
    from numba.core.compiler_lock import global_compiler_lock
    from numba.np.ufunc import dufunc, gufunc, ufuncbuilder

    def label(compiled: Any, types: Iterable[object]) -> str | None:
        is_helper = str(_python_function(compiled).__module__).partition(".")[0] == "numba"
        if is_helper and global_compiler_lock.is_locked():  # part of the compilation that needs it
            return None
        return _compile_label(bridge, compiled, types)

    def for_call(compiled: Any, *values: object, **_: object) -> str | None:
        return label(compiled, map(_type_of, values))

    def for_signature(compiled: Any, sig: object, *_: object, **__: object) -> str | None:
        types = _argument_types(sig)
        is_marked = bridge.is_inside("numba call") and not global_compiler_lock.is_locked()
        return None if is_marked or types in getattr(compiled, "overloads", ()) else label(compiled, types)

    def for_ufunc(ufunc: Any, signature: object, *_: object, **__: object) -> str | None:
        return label(ufunc, _argument_types(signature))

    def for_build(ufunc: Any) -> str | None:
        return f"compile {_name(bridge, ufunc)} loops"

    wrap = functools.partial(bridge.wrap, kind="compile", per_call=True)
    wrap(dispatcher.Dispatcher, "_compile_for_args", name=for_call, outermost="numba call")
    wrap(dispatcher.Dispatcher, "compile", name=for_signature)
    wrap(ccallback.CFunc, "compile", name=lambda callback: label(callback, callback._sig.args))
    wrap(dufunc.DUFunc, "_compile_for_argtys", name=for_ufunc, outermost="numba ufunc")
    wrap(gufunc.GUFunc, "add", name=for_ufunc, outermost="numba ufunc")
    wrap(gufunc.GUFunc, "build_ufunc", name=for_build)
    wrap(ufuncbuilder.UFuncDispatcher, "compile", name=for_ufunc, outermost="numba ufunc")
    for lifted in (dispatcher.LiftedLoop, dispatcher.LiftedWith):
        bridge.wrap(lifted, "compile", name="compile a lifted block", kind="compile")


def _attach_cuda(bridge: nvtxbridge.Bridge, module: ModuleType) -> None:
    def kernel_name(kernel: Any) -> str:
        # A kernel loaded from numba's cache has only its mangled symbol, which the name rules decode.
        return _name(bridge, kernel) if hasattr(kernel, "py_func") else str(kernel.entry_name)

    def compile_name(dispatcher: Any, sig: object) -> str | None:
        types = _argument_types(sig)
        return None if types in dispatcher.overloads else _compile_label(bridge, dispatcher, types)

    # numba-cuda links and launches through cuda.core, whose connector must not mark that again.
    wrap = functools.partial(bridge.wrap, outermost="cuda.core")
    wrap(module._Kernel, "launch", name=kernel_name, wait=bridge.wait_for_cuda, wait_on="stream")
    wrap(module.CUDADispatcher, "compile", name=compile_name, per_call=True, kind="compile")
    bridge.when_imported("numba.cuda.cudadrv.driver", functools.partial(numba_driver.mark_waits, bridge))
    if bridge.wants("lines"):
        bridge.intercept(module._Kernel, "__init__", _with_line_tables)


def _with_line_tables(original: Any, *args: Any, **options: Any) -> None:
    """`debug` has them already, and numba warns if both are on."""
    original(*args, **options | ({} if options.get("debug") else {"lineinfo": True}))
