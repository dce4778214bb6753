"""Puts a native wrapper in place of an attribute, and takes it away again."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nvtxbridge._native import calls

if TYPE_CHECKING:
    from nvtxbridge._calls import Site

_ABSENT = object()
_NEVER_BIND = (types.MethodType,) if sys.version_info >= (3, 14) else (types.MethodType, functools.partial)


def _family(owner: type) -> Iterator[type]:
    yield owner
    subclasses: list[type] = type.__subclasses__(owner)
    for subclass in subclasses:
        yield from _family(subclass)


def _store(owner: object, attribute: str, value: object) -> None:
    arguments: Any = (owner, attribute) if value is _ABSENT else (owner, attribute, value)
    if isinstance(owner, type):
        calls.set_attribute(*arguments)
    else:
        (delattr if value is _ABSENT else setattr)(*arguments)


def _reduction(owner: object, attribute: str) -> object:
    """Pickles a wrapper as a look-up, which also loads where nvtxbridge is not installed."""
    if isinstance(owner, types.ModuleType):
        return pkgutil.resolve_name, (f"{owner.__name__}:{attribute}",)
    return getattr, (owner, attribute)


def _wrapper_for_class(owner: type, attribute: str, site: Site) -> object:
    original: Any = next((vars(base)[attribute] for base in owner.__mro__ if attribute in vars(base)), None)
    reduction = _reduction(owner, attribute)
    if isinstance(original, staticmethod):
        return staticmethod(calls.Wrapper(original.__func__, site, False, reduction))
    if isinstance(original, classmethod):
        return classmethod(calls.Wrapper(original.__func__, site, True, reduction))
    if isinstance(original, types.ClassMethodDescriptorType):
        return classmethod(calls.Wrapper(original, site, True, reduction))
    if not callable(original) or isinstance(original, type):
        raise TypeError(f"{owner.__qualname__} has no method {attribute}")
    if isinstance(original, types.WrapperDescriptorType) and (slot := calls.wrap_slot(owner, original, site)):
        return slot
    # A bound method has __get__ in some Pythons, and a partial in 3.13, yet neither binds.
    binds = hasattr(type(original), "__get__") and not isinstance(original, _NEVER_BIND)
    return calls.Wrapper(original, site, binds, reduction)


def _wrapper_for_object(owner: object, attribute: str, site: Site) -> object:
    original = getattr(owner, attribute)
    if not callable(original) or isinstance(original, type):
        raise TypeError(f"{attribute} is not a function; for a class, wrap one of its methods")
    if attribute == "__call__":
        raise TypeError("Python looks __call__ up on the type: wrap the object's class")
    return calls.Wrapper(original, site, False, _reduction(owner, attribute))


def wrap(owner: object, attribute: str, site: Site, undo: contextlib.ExitStack) -> None:
    undo.callback(site.close)
    before = vars(owner).get(attribute, _ABSENT)
    if isinstance(owner, type):
        wrapper = _wrapper_for_class(owner, attribute, site)
    else:
        wrapper = _wrapper_for_object(owner, attribute, site)

    def restore() -> None:
        # Whoever replaced the wrapper since holds on to it. Closed, it only passes calls on.
        if vars(owner).get(attribute) is wrapper:
            _store(owner, attribute, before)

    if isinstance(owner, type) and attribute == "__call__":
        for member in _family(owner):
            if calls.use_vectorcall(member, False):
                undo.callback(functools.partial(calls.use_vectorcall, member, True))
    _store(owner, attribute, wrapper)
    undo.callback(restore)
