"""Stores the schedule of each executable for a GPU, by which the report names the kernels inside a jitted function."""

import collections
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterable
from types import FrameType, ModuleType
from typing import Any

import jax
from jax._src import xla_bridge

import nvtxbridge
from nvtxbridge.connectors.jax import STAGES, cached, hlo
from nvtxbridge.connectors.jax.operations import Operation
from nvtxbridge.connectors.jax.schedule import Schedule

PLATFORMS = {"gpu"}

_Callers = set[tuple[int, str]]
"""Lines with their functions, since JAX may rewrite the names of files. Without full tracebacks, with their files."""


def _word(name: str) -> str:
    """The same for a function, its `jit(...)` and its module."""
    return re.sub(r"[\W_]+", "_", re.sub(r"^jit[_(]", "", name)).strip("_")


def _inside(callers: _Callers, operation: Operation) -> Operation:
    """The frames around the function are those of its first call, and would be wrong for another."""
    stack = list(operation.stack)
    while stack and callers & {(stack[-1].line, stack[-1].function), (stack[-1].line, stack[-1].file)}:
        stack.pop()
    return operation._replace(stack=tuple(stack))


def _operations(module: hlo.Module) -> set[Operation]:
    return {instruction.operation for each in module.computations.values() for instruction in each}


def _likely_callers(module: hlo.Module) -> _Callers:
    """For a module whose lowering was not seen: the frames that all stacks share, up to the function's own."""
    stacks = [operation.stack[::-1] for operation in _operations(module) if operation.stack]
    callers: _Callers = set()
    for frame, *others in zip(*stacks, strict=False):
        if set(others) - {frame} or _word(frame.function.rpartition(".")[2]) == _word(module.name):
            break
        callers.add((frame.line, frame.function))
    return callers


class _Compilation(threading.local):
    is_new = False
    is_awaited = False
    """JAX has announced one, and its executable has not come by."""


class _Executables:
    def __init__(self, bridge: nvtxbridge.Bridge, names_of: Callable[[str], Iterable[str]]) -> None:
        self._bridge, self._names_of, self._compilation = bridge, names_of, _Compilation()
        self._callers: dict[str, _Callers] = collections.defaultdict(set)
        self._store = bridge.guard(self.store_schedule)

    def note_stage(self, event: str, _value: float, fun_name: object = "", **_: object) -> None:
        if STAGES.get(event) == "compile":
            was_missed, self._compilation.is_awaited = self._compilation.is_awaited, True
            if was_missed:
                raise nvtxbridge.Error("JAX compiles in an unknown way, so the kernels of its functions have no lines")
        elif STAGES.get(event) == "lower":
            callers = self._callers[_word(str(fun_name))]
            has_functions = jax.config.jax_include_full_tracebacks_in_locations
            frame: FrameType | None = sys._getframe()
            while frame:
                callers.add((frame.f_lineno, frame.f_code.co_qualname if has_functions else frame.f_code.co_filename))
                frame = frame.f_back

    def note_compilation(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._compilation.is_new = True
        return original(*args, **kwargs)

    def compile_or_load(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._compilation.is_new = self._compilation.is_awaited = False
        executable = original(*args, **kwargs)
        self._store(executable, self._compilation.is_new, args[1:2])
        return executable

    def store_earlier(self) -> None:
        """Without the lowered module, lines that may be from the persistent cache cannot be checked."""
        for backend in xla_bridge.backends().values() if xla_bridge.backends_are_initialized() else ():
            for executable in backend.live_executables():
                self._store(executable, not jax.config.jax_compilation_cache_dir, ())

    def store_schedule(self, executable: Any, is_new: bool, lowered: tuple[Any, ...]) -> None:
        # One that was compiled for another machine has no client.
        if not hasattr(executable, "local_devices") or executable.client.platform not in PLATFORMS:
            return
        module = hlo.parse(executable.hlo_modules()[0].to_string())
        callers = self._callers.get(_word(module.name)) or _likely_callers(module)
        current: Callable[[Operation], Operation] = functools.partial(_inside, callers)
        if not is_new:
            texts = (each.operation.get_asm(enable_debug_info=True, large_elements_limit=0) for each in lowered)
            new = {current(operation) for text in texts for operation in cached.lowered_operations(text)}
            current = cached.translation(_operations(module), new)
        schedule, name = Schedule(module, current), module.name.removeprefix("jit_")
        self._bridge.store_schedule([name, *self._names_of(name)], schedule.steps, schedule.origins)


def follow(bridge: nvtxbridge.Bridge, names_of: Callable[[str], Iterable[str]], compiler: ModuleType) -> None:
    """`names_of` gives further names that the calls of the function which is being compiled may have."""
    executables = _Executables(bridge, names_of)
    bridge.intercept(compiler, "backend_compile_and_load", executables.note_compilation)
    bridge.intercept(compiler, "compile_or_get_cached", executables.compile_or_load)
    jax.monitoring.register_scalar_listener(listener := bridge.guard(executables.note_stage))
    bridge.on_uninstall(functools.partial(jax.monitoring.unregister_scalar_listener, listener))
    executables.store_earlier()
