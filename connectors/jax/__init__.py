"""JAX. Jitted functions and eager operations are objects of one extension type, and compilation sends events."""

import functools
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import jax
from jax._src import array, core, pjit, pmap
from jax._src.lib import xla_client

import nvtxbridge

STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "trace",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lower",
    "/jax/core/compile/backend_compile_duration": "compile",
}
LIBRARIES = ("flax", "optax", "haiku", "equinox", "chex", "jaxtyping")
"""They are to JAX what torch.nn is to PyTorch, so a model's lines are those that call them."""

_PMAP_BODY = "_fun"  # what JAX calls the function that it makes of any pmap


class _Pmap(threading.local):
    name = "jax.pmap"  # of the last one that this thread called or lowered


def attach(bridge: nvtxbridge.Bridge) -> None:
    if not hasattr(jax.monitoring, "unregister_scalar_listener"):
        raise nvtxbridge.Error(f"JAX {jax.__version__} is not supported; it needs 0.10 or later")
    bridge.skip_frames_of("jaxlib", *LIBRARIES)
    context, evaluation = core.trace_ctx, core.eval_trace

    last_pmap = _follow_pmap(bridge)
    launch_names: dict[tuple[object, object], str] = {}

    def name(jitted: Any) -> str:
        if not hasattr(jitted, "_fun"):  # JAX made it, for a transformed function or one compiled ahead of time
            plain = _plain(jitted.__getstate__()["function_name"])
            return _Pmap.name if plain == _PMAP_BODY else plain
        if getattr(_python_function(jitted), "__module__", "") == pmap.__name__:
            return last_pmap.name
        if _users_function(jitted) is None:
            return f"jax.{_python_function(jitted).__name__.lstrip('_')}"
        found = launch_names[_title(_python_function(jitted))] = bridge.function_name(jitted, _users_function)
        return found

    # Under a transformation a call only passes tracers on. What then really runs comes back here without them.
    def is_traced(*_: object, **__: object) -> bool:
        return context.trace is not evaluation

    jitted_type = type(jax.jit(abs))
    wait = jax.block_until_ready
    bridge.wrap(jitted_type, "__call__", name=name, unless=is_traced, outermost=True, wait=wait, wait_on="return")
    # It is not outermost, since a report needs the jitted calls with which it may split an array.
    bridge.wrap(jax, "device_put", name="jax.device_put", kind="copy", unless=is_traced)
    bridge.when_imported("jax._src.xla_bridge", functools.partial(_mark_backend_start, bridge))
    _mark_waits(bridge)
    _mark_compilation(bridge, last_pmap, launch_names)
    if bridge.wants("schedules"):
        _store_schedules(bridge, last_pmap, launch_names)


def _mark_backend_start(bridge: nvtxbridge.Bridge, xla_bridge: ModuleType) -> None:
    has_started = xla_bridge.backends_are_initialized
    bridge.wrap(xla_bridge, "backends", name="jax start backend", kind="compile", unless=has_started)


def _store_schedules(
    bridge: nvtxbridge.Bridge, last_pmap: _Pmap, launch_names: dict[tuple[object, object], str]
) -> None:
    def names_of(module: str) -> list[str]:
        if module == _PMAP_BODY:
            return [last_pmap.name, _Pmap.name]
        return [known] if (known := launch_names.get(_title(_called_function()))) else []

    def follow(compiler: ModuleType) -> None:
        from nvtxbridge.connectors.jax import executables

        executables.follow(bridge, names_of, compiler)

    bridge.when_imported("jax._src.compiler", follow)


def _follow_pmap(bridge: nvtxbridge.Bridge) -> _Pmap:
    last = _Pmap()

    def look_up(original: Callable[..., Any], wrapped: Any, *args: Any) -> Any:
        last.name = bridge.function_name(wrapped, lambda wrapped: _without_partials(wrapped.f))
        return original(wrapped, *args)

    bridge.when_imported(pmap.__name__, lambda module: bridge.intercept(module, "_cached_shard_map", look_up))
    return last


def _mark_waits(bridge: nvtxbridge.Bridge) -> None:
    def is_off_the_cpu(values: Any, *_: object, **__: object) -> bool:
        """On a GPU, DLPack does not wait, and an array has no buffer."""
        return any(device.platform != "cpu" for device in values.sharding.device_set)

    fence = functools.partial(bridge.wrap, kind="fence", outermost=True)
    fence(array.ArrayImpl, "block_until_ready", name="jax.block_until_ready")
    fence(xla_client, "batched_block_until_ready", name="jax.block_until_ready")
    fence(jax, "effects_barrier", name="jax.effects_barrier")
    fence(array.ArrayImpl, "_single_device_array_to_np_array_did_copy", name="jax read value")
    for protocol in ("__buffer__", "__dlpack__"):
        fence(array.ArrayImpl, protocol, name="jax read value", unless=is_off_the_cpu)


def _without_partials(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function


def _python_function(jitted: Any) -> Any:
    return _without_partials(jitted._fun)


def _users_function(jitted: Any) -> Any:
    """None for one of JAX's own, which is an eager operation."""
    function = _python_function(jitted)
    is_own = str(getattr(function, "__module__", "")).partition(".")[0] == "jax" and hasattr(function, "__name__")
    return None if is_own else function


def _plain(name: str) -> str:
    return re.sub(r"^jit\((.*)\)$", r"\1", name)


def _title(function: object) -> tuple[object, object]:
    return getattr(function, "__module__", None), getattr(function, "__qualname__", None)


def _called_function() -> object:
    """The function whose call is being compiled. JAX's event tells only its bare name."""
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "cache_miss" and frame.f_globals is vars(pjit)):
        frame = frame.f_back
    return _without_partials(frame.f_locals.get("fun")) if frame else None


def _mark_compilation(
    bridge: nvtxbridge.Bridge, last_pmap: _Pmap, launch_names: dict[tuple[object, object], str]
) -> None:
    handles: dict[int, list[int]] = {}  # by thread

    def label(stage: str, name: str) -> str:
        function = _called_function() if stage == "compile" else None
        if getattr(function, "__name__", None) == name and _title(function) in launch_names:
            return bridge.compilation_label(launch_names[_title(function)], function)
        return f"{stage} {last_pmap.name if name == _PMAP_BODY else name}"

    @bridge.guard
    def stage_began(event: str, _value: float, fun_name: object = "", **_: object) -> None:
        if event in STAGES:
            handle = bridge.begin(label(STAGES[event], _plain(str(fun_name))), "compile")
            handles.setdefault(threading.get_ident(), []).append(handle)

    @bridge.guard
    def stage_ended(event: str, _seconds: float, **_: object) -> None:
        if event in STAGES and (open_handles := handles.get(threading.get_ident())):
            bridge.end(open_handles.pop())

    def unregister() -> None:
        jax.monitoring.unregister_scalar_listener(stage_began)
        if not any(handles.values()):  # during a compilation it stays, to close that range
            jax.monitoring.unregister_event_duration_listener(stage_ended)

    jax.monitoring.register_scalar_listener(stage_began)
    jax.monitoring.register_event_duration_secs_listener(stage_ended)
    bridge.on_uninstall(unregister)
