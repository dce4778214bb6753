"""torch.compile. Nothing here is in code that Dynamo traces, so it changes no graph and no guard."""

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

import torch

import nvtxbridge

from . import _callbacks, generated_work
from .modules import encode, title

_names: dict[str, str] = {}  # by compile id, such as "0/1"
_NOTHING = contextlib.nullcontext()


def attach(bridge: nvtxbridge.Bridge) -> None:
    # The region of the compiled function is around it already.
    _callbacks.define(_callbacks.FUNCTIONS, b"CompiledFunction", _callbacks.IGNORED, b"")
    for module, attach_part in (
        ("torch._dynamo.convert_frame", _mark_compilation),
        ("torch._dynamo.callback", _mark_backward_compilation),
        ("torch._inductor.runtime.triton_heuristics", _mark_triton_kernels),
        ("torch._inductor.codecache", _mark_generated_modules),
    ):
        bridge.when_imported(module, functools.partial(attach_part, bridge))


@contextlib.contextmanager
def _compiling(label: bytes, inner: contextlib.AbstractContextManager[object] = _NOTHING) -> Iterator[None]:
    """Operators and modules inside are only being traced, so they get no ranges."""
    try:
        _callbacks.enter_compilation(label)
        with inner:
            yield
    finally:
        _callbacks.leave_compilation(label)


def _label(name: str) -> bytes:
    return encode(f"compile {name}")


def _function_name(code: CodeType, variables: Mapping[str, Any]) -> str:
    name = str(getattr(code, "co_qualname", code.co_name))
    if resumed := re.fullmatch(r"(.*?)(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)*_at_(\d+)", name):
        return f"{resumed[1]}{resumed[2]} from line {resumed[3]}"  # the part after a graph break
    # A decorator's inner function, such as the one that Dynamo puts around PyTorch's own modules.
    decorated = next((variables.get(free) for free in code.co_freevars if free in ("fn", "func", "function")), None)
    if isinstance(decorated, torch.nn.Module):
        return f"{title(decorated)}.forward"
    if code.co_flags & inspect.CO_VARARGS and hasattr(decorated, "__qualname__"):
        return str(decorated.__qualname__)  # type: ignore[union-attr]
    return name


def _name_region(compile_id: object, name: str) -> None:
    _names[str(compile_id)] = name
    region = f"Torch-Compiled Region: {compile_id}".encode()
    _callbacks.define(_callbacks.FUNCTIONS, region, _callbacks.SCOPE, encode(name))


def _mark_compilation(bridge: nvtxbridge.Bridge, convert_frame: ModuleType) -> None:
    def compile_frame(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        name = _function_name(args[0], args[2] or {})
        _name_region(kwargs.get("compile_id"), name)
        with _compiling(encode(bridge.compilation_label(name, args[0]))):
            return original(*args, **kwargs)

    if convert_frame._compile.__code__.co_varnames[:3] != ("code", "globals", "locals"):
        raise nvtxbridge.Error("its _compile has other parameters than expected")
    bridge.intercept(convert_frame, "_compile", compile_frame)
    for code in filter(None, (reference() for reference in convert_frame.input_codes.seen)):  # compiled earlier
        for entry in torch._C._dynamo.eval_frame._debug_get_cache_entry_list(code):
            _name_region(entry.compile_id, _function_name(code, {}))


def _mark_backward_compilation(bridge: nvtxbridge.Bridge, callback: ModuleType) -> None:
    """A callback registered in the usual way would be lost at torch.compiler.reset()."""
    lazy_backward = callback.CallbackTrigger.LAZY_BACKWARD

    def install(original: Callable[..., Any], handler: Any, trigger: Any, compile_id: str) -> Any:
        callbacks = original(handler, trigger, compile_id)
        if trigger is not lazy_backward:
            return callbacks
        return _compiling(_label(f"{_names.get(compile_id, compile_id)} backward"), callbacks)

    bridge.intercept(callback.CompilationCallbackHandler, "install_callbacks", install)


def _kernel_name(kernel: Any) -> str:
    return str(kernel.inductor_meta.get("kernel_name") or kernel.fn.__name__)


def _mark_triton_kernels(bridge: nvtxbridge.Bridge, heuristics: ModuleType) -> None:
    def tune(original: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
        with _compiling(_label(_kernel_name(kernel))):
            return original(kernel, *args, **kwargs)

    # Not Triton's launch hooks, with which Inductor gives up its static launcher.
    wait = _callbacks.wait_for_device
    bridge.wrap(
        heuristics.CachingAutotuner,
        "run",
        name=_kernel_name,
        wait=wait,
        outermost="triton",
        flops=generated_work.flops,
        bytes=generated_work.bytes,
        precision=generated_work.precision,
    )
    bridge.intercept(heuristics.CachingAutotuner, "autotune_to_one_config", tune)
    bridge.intercept(heuristics.CachingAutotuner, "coordinate_descent_tuning", tune)


def _mark_generated_modules(bridge: nvtxbridge.Bridge, codecache: ModuleType) -> None:
    """Inductor runs a graph from a module in its cache. Its lines are not the user's. On the CPU, each kernel is
    one of its global functions."""

    def adopt(module: ModuleType) -> ModuleType:
        if folder := os.path.dirname(module.__file__ or ""):
            bridge.skip_frames_of(f"{folder}/")
        for name, kernel in list(vars(module).items()):
            if name.startswith("cpp_") and type(kernel) is type(len):
                bridge.wrap(module, name, name=name)
        return module

    def load(original: Callable[..., ModuleType], *args: Any, **kwargs: Any) -> ModuleType:
        return adopt(original(*args, **kwargs))

    bridge.intercept(codecache.PyCodeCache, "load_by_key_path", load)
    for module in codecache.PyCodeCache.modules:
        adopt(module)
