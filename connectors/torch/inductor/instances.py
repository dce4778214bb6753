"""Names the modules that Dynamo has traced through.

Compiled code is shared by all modules that pass its guards, such as the layers of a model that are compiled one by one.
So a path is relative to the module whose region is open around the compiled function. A module that the function gets
in another way has its whole path, for as long as the function is seen to get that very module.
"""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType, MethodType
from typing import Any, NamedTuple

from torch.nn import Module

import nvtxbridge

from ..modules import Paths, title, unwrapped

_VARIABLE = re.compile(r"([LG])\['(\w+)'\](\[0\])?")  # at the root of a source, as in L['self'].layers.0


def _is_module(value: object) -> bool:
    return issubclass(type(value), Module)


def _running_modules() -> Iterator[Any]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code is Module._call_impl.__code__:
            yield frame.f_locals["self"]
        frame = frame.f_back


class Calls:
    """The modules that are called in one frame, while Dynamo traces it."""

    def __init__(self, paths: Paths, output: Any) -> None:
        self.paths, self._output = paths, weakref.ref(output)
        self._modules: dict[str, weakref.ref[Any]] = {}

    def are_of(self, output: object) -> bool:
        return self._output() is output

    def add(self, key: str, module: Any) -> None:
        self._modules[key] = weakref.ref(module)

    def module(self, key: str) -> Any:
        """Dynamo numbers further calls of a module, as in `key@1`."""
        reference = self._modules.get(key.partition("@")[0])
        return reference() if reference else None

    def holder(self, source: str) -> Any:
        """The module in the frame's variable through which a source goes, if there is one."""
        found, output = _VARIABLE.search(source), self._output()
        if not (found and output):
            return None
        value = (output.local_scope if found[1] == "L" else output.global_scope).get(found[2])
        if found[3] and type(value) is tuple:  # a decorator's *args
            value = value[0]
        if type(value) is MethodType:
            value = value.__self__
        return value if _is_module(value) else None


class Witness(NamedTuple):
    """A module's parameter among the inputs of the generated code."""

    position: int
    identity: int

    def is_among(self, inputs: Sequence[object]) -> bool:
        return self.position < len(inputs) and id(inputs[self.position]) == self.identity


class OwnWitness:
    """The same for whichever module runs. A call such as `layer.forward(x)` opens no region, so the one that is open
    may be of another module than the function gets."""

    def __init__(self, position: int, name: str) -> None:
        self._position, self._names = position, name.split(".")
        self._is_reliable: bool | None = None

    def _is_of_running_module(self, inputs: Sequence[object]) -> bool:
        value = next(filter(Paths.has_region, _running_modules()), None)
        value = value if value is None else unwrapped(value)
        for name in self._names:
            own = getattr(value, "__dict__", {})
            value = own.get("_modules", {}).get(name, own.get("_parameters", {}).get(name))
        return self._position < len(inputs) and inputs[self._position] is value

    def is_among(self, inputs: Sequence[object]) -> bool:
        if self._is_reliable is None:  # not if the generated code gets other tensors than Dynamo saw, as for DTensor
            self._is_reliable = self._is_of_running_module(inputs)
        return not self._is_reliable or self._is_of_running_module(inputs)


class Root(NamedTuple):
    """An outermost module that has its whole path or, with the empty path, the running one."""

    path: str
    title: str
    witness: Witness | OwnWitness | None


class Namer:
    def __init__(self, calls: Calls | None, inputs: Sequence[object]) -> None:
        running = list(_running_modules())[::-1]
        for module in running:
            if calls and id(module) not in calls.paths.known:  # as in a warm-up, when nothing listens
                calls.paths.adopt(module)
        self._calls, self._running = calls, next(filter(Paths.has_region, reversed(running)), None)
        self._positions = {id(value): position for position, value in enumerate(inputs)}
        self._known: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._adopted: set[int] = set()
        self.roots: list[Root] = []

    def modules_of(self, stack: Mapping[str, tuple[str, object]]) -> tuple[str, ...]:
        """The paths in a node's `nn_module_stack`, outermost first."""
        keys = tuple(stack)
        if keys not in self._known:
            self._known[keys] = self._name(self._calls, stack) if self._calls else ()
        return self._known[keys]

    def _name(self, calls: Calls, stack: Mapping[str, tuple[str, object]]) -> tuple[str, ...]:
        named: list[str] = []
        for key, (source, _) in stack.items():
            if (module := calls.module(key)) is None:
                continue
            holder = calls.holder(source)
            if holder is not None and id(holder) not in self._adopted:
                self._adopted.add(id(holder))
                calls.paths.adopt(holder)
            path, is_own = calls.paths.path(module), self._is_running(holder)
            around = calls.paths.path(self._running) if is_own else None
            if around and _is_within(path, around):
                path = path[len(around) :]
                self._add_own_root(unwrapped(holder))
            elif "." not in path and (named or self._running is not None):
                continue  # a helper that no model holds counts under its caller, as it does in a report of eager code
            elif not any(_is_within(path, root.path) for root in self.roots):
                is_held = holder is not None and _is_within(path, calls.paths.path(holder))
                self._add_root(calls.paths, holder if is_held else module)
            if path and path not in named:
                named.append(path)
        return tuple(named)

    def _is_running(self, module: Any) -> bool:
        return module is not None and self._running is not None and unwrapped(module) is unwrapped(self._running)

    def _add_own_root(self, module: Any) -> None:
        if all(root.path for root in self.roots):
            passed = ((self._positions.get(id(tensor)), name) for name, tensor in Module.named_parameters(module))
            if witness := next((OwnWitness(position, name) for position, name in passed if position is not None), None):
                self.roots.append(Root("", title(module), witness))

    def _add_root(self, paths: Paths, module: Any) -> None:
        tensors = (*Module.parameters(module), *Module.buffers(module))
        passed = [
            Witness(self._positions[id(tensor)], id(tensor)) for tensor in tensors if id(tensor) in self._positions
        ]
        self.roots.append(Root(paths.path(module), title(module), min(passed, default=None)))


def _is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith(f"{outer}.")


def generalized(origin: nvtxbridge.Origin, shared: Sequence[Root]) -> nvtxbridge.Origin:
    """With `Block#*.mlp`, which is in any module of that class, for the paths inside these roots."""

    def general(path: str) -> str:
        root = next((root for root in shared if _is_within(path, root.path)), None)
        return f"{root.title}#*{path[len(root.path) :]}".rstrip(".") if root else path

    return origin._replace(modules=[general(path) for path in origin.modules]) if shared else origin
