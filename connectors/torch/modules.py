"""Names each module by its path in the model, such as `Net.blocks.3.mlp`.

A module does not know its parent, so parents hand paths down: when they are first called, and when the program reads
a child from them. A module keeps the path that it has at its first call. Nothing here keeps a module alive.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import time
import weakref
from typing import Any, NamedTuple

import torch
from torch.nn import Module

import nvtxbridge

from . import _callbacks

# These attributes hold the real module in torch.compile's, FSDP's and activation checkpointing's wrappers.
WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


def _slots(module: Any) -> dict[str, Any]:
    """A module may use the name `_modules` for something of its own."""
    slots = vars(module).get("_modules", {})
    return slots if hasattr(slots, "items") else {}


def _child(module: Any, key: str) -> Any:
    """Not isinstance, which a weak proxy of a module passes too."""
    slots = _slots(module)
    return slots[key] if key in slots and issubclass(type(slots[key]), Module) else None


def _wrapped(module: Any) -> Any:
    """The module that this one only stands in for, or None."""
    keys = ("module",) if isinstance(module, PARALLEL) else WRAPPED
    return next((child for key in keys if (child := _child(module, key)) is not None), None)


def unwrapped(module: Any) -> Any:
    while (inner := _wrapped(module)) is not None:
        module = inner
    return module


def _is_made_by_torch(cls: type) -> bool:
    """FSDP2 and parametrizations put a module into a new subclass, such as FSDPNet."""
    is_made_at_run_time = vars(sys.modules.get(cls.__module__, sys)).get(cls.__name__) is not cls
    is_named_after_base = cls.__name__.endswith(cls.__bases__[-1].__name__)
    return cls.__module__.startswith("torch.") and is_made_at_run_time and is_named_after_base


def title(module: Any) -> str:
    """The name of a module's class, as its author wrote it."""
    module = unwrapped(module)
    if isinstance(module, torch.jit.ScriptModule):
        return str(getattr(module, "original_name", type(module).__name__))
    cls = type(module)
    while _is_made_by_torch(cls):
        cls = cls.__bases__[-1]
    return cls.__name__


def _is_compiled_wrapper(module: Any) -> bool:
    """Dynamo may trace into the module that this one stands in for, which is then never called."""
    return _child(module, "_orig_mod") is not None or vars(module).get("_compiled_call_impl") is not None


class _Collector:
    """A model with a reference cycle stays until Python collects it, and names must not depend on when that is."""

    FIRST_SECONDS, SHARE = 2.0, 0.02  # what all collections together may take

    def __init__(self) -> None:
        self._began, self._spent = time.monotonic(), 0.0

    def collect(self) -> None:
        start = time.monotonic()
        if gc.isenabled() and self._spent < self.FIRST_SECONDS + self.SHARE * (start - self._began):
            gc.collect()
            self._spent += time.monotonic() - start


_collector = _Collector()


class _Numbers:
    """Tells apart the models of one class. A number is free again once its model is gone."""

    def __init__(self) -> None:
        self._holders: dict[int, weakref.ref[Any]] = {}
        self._free: dict[int, object] = {}
        self._survivors: set[int] = set()  # of the last collection

    def take(self, module: Any) -> int:
        held = self._holders.keys() - self._free.keys() if _slots(module) else set()  # a lone layer is not worth it
        if held - self._survivors or (held and not self._free):
            _collector.collect()
            self._survivors = held
        number = min(self._free, default=len(self._holders) + 1)
        self._free.pop(number, None)
        self._survivors.discard(number)
        self._holders[number] = weakref.ref(module, functools.partial(self._free.__setitem__, number))
        return number


class _Model:
    """A module that is part of no other. It takes a number only when it runs, since it may yet get a parent."""

    def __init__(self, module: Any) -> None:
        self._module, self._title = weakref.ref(module), title(module)
        self._name = ""

    def name(self, numbers: dict[str, _Numbers]) -> str:
        if not self._name:
            module = self._module()
            # DataParallel copies the model at every call, and each copy stands for it.
            is_own = module is not None and not vars(module).get("_is_replica")
            number = numbers[self._title].take(module) if is_own else 1
            self._name = self._title if number == 1 else f"{self._title}#{number}"
        return self._name


class _Entry(NamedTuple):
    name: int | None  # the extension module's number for the path, once the module has been called
    model: _Model
    path: str  # after the model's name
    module: weakref.ref[Any]
    parent: weakref.ref[Any] | None = None
    key: str = ""
    strangers: frozenset[type] = frozenset()  # the classes of modules that it has called and does not hold
    sizes: tuple[int, ...] = ()  # how many modules each of its children held then


class Paths:
    def __init__(self) -> None:
        self.known: dict[int, _Entry] = {}
        self._numbers: dict[str, _Numbers] = collections.defaultdict(_Numbers)

    def _store(self, module: Any, model: _Model, path: str, parent: Any = None, key: str = "") -> _Entry:
        forget = functools.partial(self.known.pop, id(module))  # no Python frame, which Dynamo would look at
        holder = None if parent is None else weakref.ref(parent)
        self.known[id(module)] = entry = _Entry(None, model, path, weakref.ref(module, forget), holder, key)
        return entry

    def _entry(self, module: Any) -> _Entry:
        if entry := self.known.get(id(module)):
            return entry
        inner = unwrapped(module)
        if entry := self.known.get(id(inner)):
            return self._store(module, entry.model, entry.path)
        return self._store(module, _Model(inner), "")

    def _may_move(self, child: Any, parent: Any) -> bool:
        """A shared module belongs to the first parent that was seen, for as long as that one holds it."""
        entry = self.known.get(id(child))
        if entry is None or entry.name is not None:
            return entry is None
        holder = entry.parent() if entry.parent else None
        return holder is None or holder is parent or _child(holder, entry.key) is not child

    def adopt(self, root: Any, only_key: str | None = None) -> None:
        """Hands paths down from `root`, to all its children or to one."""
        seen, parents = {id(root)}, [root]
        for parent in parents:
            entry, inner = self._entry(parent), _wrapped(parent)
            keys = [only_key] if only_key and parent is root else [key for key, _ in list(_slots(parent).items())]
            for key in keys:
                child = _child(parent, key)
                if child is not None and id(child) not in seen and self._may_move(child, parent):
                    self._store(
                        child, entry.model, entry.path if child is inner else f"{entry.path}.{key}", parent, key
                    )
                    seen.add(id(child))
                    parents.append(child)

    def _search_caller(self, module: Any, caller_id: int) -> None:
        """The caller may have gained this module since its first call. A search in vain is not repeated, or a module
        that is made in every forward pass would cost a walk through the whole model each time."""
        caller = self.known.get(caller_id)
        if not caller or (parent := caller.module()) is None:
            return
        children = (_child(parent, key) for key, _ in list(_slots(parent).items()))
        sizes = tuple(0 if child is None else len(_slots(child)) for child in children)
        strangers = caller.strangers if sizes == caller.sizes else frozenset()
        if type(module) not in strangers:
            self.adopt(parent)
            if id(module) not in self.known:
                self.known[caller_id] = caller._replace(strangers=strangers | {type(module)}, sizes=sizes)

    def name(self, module: Any, caller_id: int) -> int:
        if id(module) not in self.known:
            self._search_caller(module, caller_id)
        self.adopt(module)
        name = _callbacks.module_name(encode(self.path(module))) if self.has_region(module) else 0
        self.known[id(module)] = self.known[id(module)]._replace(name=name)
        return name

    def path(self, module: Any) -> str:
        if id(module) not in self.known:
            self.adopt(module)
        entry = self.known[id(module)]
        return entry.model.name(self._numbers) + entry.path

    @staticmethod
    def has_region(module: Any) -> bool:
        return _wrapped(module) is None or _is_compiled_wrapper(module)


def encode(label: str) -> bytes:
    return label.encode("utf-8", "backslashreplace").replace(b"\0", b"\\0")


def attach(bridge: nvtxbridge.Bridge, paths: Paths) -> None:
    bridge.on_uninstall(paths.known.clear)
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
    name, adopt = bridge.guard(paths.name), bridge.guard(paths.adopt)
    _callbacks.hook_modules(Module, Module._call_impl, Module.__getattr__, paths.known, name, adopt, set_eval_frame)
