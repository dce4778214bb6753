"""Puts a native wrapper in place of an attribute, and takes it away again."""

from __future__ import annotations

import contextlib
import functools
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from nvtxbridge._native import calls

if TYPE_CHECKING:
    from nvtxbridge._calls import Annotation

_ABSENT = object()
_SELF = -2  # NB_SELF, the position of the called object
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


def _class_member(owner: type, attribute: str) -> Any:
    return next((vars(base)[attribute] for base in owner.__mro__ if attribute in vars(base)), None)


def _binds(member: object) -> bool:
    # A bound method has __get__ in some Pythons, and a partial in 3.13, yet neither binds.
    return hasattr(type(member), "__get__") and not isinstance(member, (staticmethod, *_NEVER_BIND))


def find_parameter(owner: object, attribute: str, which: int | str | None) -> tuple[int, str | None]:
    """A parameter's position (not counting `self`; -1 for none) and its keyword, given either one."""
    if which is None:
        return -1, None
    if which == "self":
        return _SELF, None
    if not isinstance(which, (int, str)) or isinstance(which, bool) or (isinstance(which, int) and which < 0):
        raise TypeError(f"an argument is given by its position, from 0, or by its keyword, not by {which!r}")
    import inspect  # slow to import, and seldom needed

    member = _class_member(owner, attribute) if isinstance(owner, type) else getattr(owner, attribute)
    function = member.__func__ if isinstance(member, (staticmethod, classmethod)) else member
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # compiled code may have no signature
        return (which, None) if isinstance(which, int) else (-1, which)
    positional = [found.name for found in parameters if found.kind <= found.POSITIONAL_OR_KEYWORD]
    if isinstance(owner, type) and _binds(member):
        del positional[:1]
    kinds = {found.name: found.kind for found in parameters}
    if isinstance(which, int) and which < len(positional):
        which = positional[which]
    if isinstance(which, str) and which in positional:
        return positional.index(which), None if kinds[which] == inspect.Parameter.POSITIONAL_ONLY else which
    if isinstance(which, int) and inspect.Parameter.VAR_POSITIONAL in kinds.values():
        return which, None
    if isinstance(which, str) and (which in kinds or inspect.Parameter.VAR_KEYWORD in kinds.values()):
        return -1, which
    raise TypeError(f"{attribute} has no argument {which!r}")


def _wrapper_for_class(owner: type, attribute: str, annotation: Annotation) -> object:
    original = _class_member(owner, attribute)
    reduction = _reduction(owner, attribute)
    if isinstance(original, staticmethod):
        return staticmethod(calls.Wrapper(original.__func__, annotation, False, reduction))
    if isinstance(original, classmethod):
        return classmethod(calls.Wrapper(original.__func__, annotation, True, reduction))
    if isinstance(original, types.ClassMethodDescriptorType):
        return classmethod(calls.Wrapper(original, annotation, True, reduction))
    if not callable(original) or isinstance(original, type):
        raise TypeError(f"{owner.__qualname__} has no method {attribute}")
    if isinstance(original, types.WrapperDescriptorType) and (slot := calls.wrap_slot(owner, original, annotation)):
        return slot
    return calls.Wrapper(original, annotation, _binds(original), reduction)


def _wrapper_for_object(owner: object, attribute: str, annotation: Annotation) -> object:
    original = getattr(owner, attribute)
    if not callable(original) or isinstance(original, type):
        raise TypeError(f"{attribute} is not a function; for a class, wrap one of its methods")
    if attribute == "__call__":
        raise TypeError("Python looks __call__ up on the type: wrap the object's class")
    return calls.Wrapper(original, annotation, False, _reduction(owner, attribute))


def _replace(owner: object, attribute: str, replacement: object, undo: contextlib.ExitStack) -> None:
    before = vars(owner).get(attribute, _ABSENT)

    def restore() -> None:
        # Whoever replaced it since holds on to it. A wrapper that is closed only passes calls on.
        if vars(owner).get(attribute) is replacement:
            _store(owner, attribute, before)

    _store(owner, attribute, replacement)
    undo.callback(restore)


def wrap(owner: object, attribute: str, annotation: Annotation, undo: contextlib.ExitStack) -> None:
    undo.callback(annotation.close)
    if isinstance(owner, type) and attribute == "__buffer__":  # before Python 3.12 it is only a slot
        return calls.wrap_buffer(owner, annotation)
    if isinstance(owner, type):
        wrapper = _wrapper_for_class(owner, attribute, annotation)
    else:
        wrapper = _wrapper_for_object(owner, attribute, annotation)
    if isinstance(owner, type) and attribute == "__call__":
        for member in _family(owner):
            if calls.use_vectorcall(member, False):
                undo.callback(functools.partial(calls.use_vectorcall, member, True))
    return _replace(owner, attribute, wrapper, undo)


def intercept(owner: object, attribute: str, decorate: Callable[[Any], Any], undo: contextlib.ExitStack) -> None:
    original = _class_member(owner, attribute) if isinstance(owner, type) else getattr(owner, attribute)
    if isinstance(original, (classmethod, staticmethod)):
        _replace(owner, attribute, type(original)(decorate(original.__func__)), undo)
    elif callable(original):
        _replace(owner, attribute, decorate(original), undo)
    else:
        raise TypeError(f"{attribute} is not a function or a method")
