"""Names each module by its path in the model, such as `Net.blocks.3.mlp`.

A module does not know its parent, so parents hand paths down: when they are first called, and when the program reads
a child from them. A module keeps the path that it has at its first call. Nothing here keeps a module alive.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any, NamedTuple

import torch
from torch.nn import Module

import nvtxbridge

from . import _callbacks

# These attributes hold the real module in torch.compile's, FSDP's and activation checkpointing's wrappers.
WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
PARALLEL = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)


class _Entry(NamedTuple):
    name: int | None  # the extension module's number for the path, once the module has been called
    path: str
    module: weakref.ref[Any]
    parent: weakref.ref[Any] | None


def _children(module: Any) -> dict[str, Any]:
    return {key: child for key, child in list(vars(module).get("_modules", {}).items()) if isinstance(child, Module)}


def _wrapped(module: Any) -> Any:
    """The module that this one only stands in for, or None."""
    children = _children(module)
    keys = ("module",) if isinstance(module, PARALLEL) else WRAPPED
    return next((children[key] for key in keys if key in children), None)


def title(module: Any) -> str:
    """The name of a module that is part of no other."""
    while (inner := _wrapped(module)) is not None:
        module = inner
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return str(getattr(module, "original_name", type(module).__name__) if is_scripted else type(module).__name__)


class _Paths:
    def __init__(self) -> None:
        self.known: dict[int, _Entry] = {}

    def _store(self, module: Any, name: int | None, path: str, parent: Any) -> None:
        forget = functools.partial(self.known.pop, id(module))  # no Python frame, which Dynamo would look at
        self.known[id(module)] = _Entry(
            name, path, weakref.ref(module, forget), None if parent is None else weakref.ref(parent)
        )

    def _path(self, module: Any) -> str:
        entry = self.known.get(id(module))
        return entry.path if entry else title(module)

    def _may_move(self, child: Any, parent: Any) -> bool:
        """A shared module belongs to the first parent that was seen, for as long as that one holds it."""
        entry = self.known.get(id(child))
        if entry is None or entry.name is not None:
            return entry is None
        holder = entry.parent() if entry.parent else None
        return holder is None or holder is parent or all(held is not child for held in _children(holder).values())

    def adopt(self, root: Any) -> None:
        seen, parents = {id(root)}, [root]
        for parent in parents:
            path, inner = self._path(parent), _wrapped(parent)
            for key, child in _children(parent).items():
                if id(child) not in seen and self._may_move(child, parent):
                    self._store(child, None, path if child is inner else f"{path}.{key}", parent)
                    seen.add(id(child))
                    parents.append(child)

    def name(self, module: Any, caller_id: int) -> int:
        caller = self.known.get(caller_id)
        if caller and id(module) not in self.known and (parent := caller.module()) is not None:
            self.adopt(parent)  # it may have gained this child since its first call
        self.adopt(module)
        path = self._path(module)
        name = 0 if _wrapped(module) is not None else _callbacks.module_name(encode(path))
        self._store(module, name, path, None)
        return name


def encode(label: str) -> bytes:
    return label.encode("utf-8", "backslashreplace").replace(b"\0", b"\\0")


def attach(bridge: nvtxbridge.Bridge) -> None:
    paths = _Paths()
    bridge.on_uninstall(paths.known.clear)
    set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame
    _callbacks.hook_modules(
        Module, Module._call_impl, Module.__getattr__, paths.known, paths.name, paths.adopt, set_eval_frame
    )
