"""Names for kernels that are Python functions, which differ only by module when two modules use the same name."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

# A script is __mp_main__ in the workers that multiprocessing spawns.
_SCRIPT = ("__main__", "__mp_main__")


def _module_of(function: Any) -> str:
    module = str(getattr(function, "__module__", None))
    return _SCRIPT[0] if module in _SCRIPT else module


def _member(owner: object, path: list[str]) -> object:
    """Reads only dictionaries, since getattr would make lazy modules and proxies load."""
    for name in path:
        try:
            owner = (type if issubclass(type(owner), type) else object).__getattribute__(owner, "__dict__")[name]
        except (AttributeError, KeyError, TypeError):
            return None
    return owner.__func__ if type(owner) is staticmethod else owner


def _package_of(thing: object) -> str:
    return _module_of(thing).partition(".")[0]


def _has_namesake(kernel: object, function_of: Callable[[Any], Any], module: str, plain: str) -> bool:
    path, framework = plain.split("."), _package_of(type(kernel))
    for imported in sys.modules.copy().values():
        member = _member(imported, path)
        if member is None or _package_of(type(member)) != framework:
            continue
        with contextlib.suppress(AttributeError):  # one of the framework's objects, but no kernel
            other = function_of(member)
            # The framework's own helpers do not rename the user's functions.
            if other.__qualname__ == plain and _module_of(other) != module and _package_of(other) != framework:
                return True
    return False


class FunctionNames:
    """A name depends on which kernels are defined, not on which ran first, so ranks and runs agree on it."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}  # the module that has each plain name
        self._names: dict[tuple[str, str], str] = {}

    def name(self, kernel: object, function_of: Callable[[Any], Any]) -> str:
        function = function_of(kernel)
        module, plain = _module_of(function), str(getattr(function, "__qualname__", type(function).__name__))
        if known := self._names.get((module, plain)):
            return known
        # The owner decides where no search can: for a local function, and for a module imported after the first call.
        is_unique = module in _SCRIPT or not _has_namesake(kernel, function_of, module, plain)
        is_plain = is_unique and self._owners.setdefault(plain, module) == module
        return self._names.setdefault((module, plain), plain if is_plain else f"{module}.{plain}")


def _codes(function: object, seen: set[int]) -> Iterator[CodeType]:
    """Its code, and that of the functions in its closure. All results of a decorator have the same code themselves."""
    if type(function) is CodeType:
        yield function
    elif type(function) is functools.partial:
        yield from _codes(function.func, seen)
    elif type(function) is MethodType:
        yield from _codes(function.__func__, seen)
    elif type(function) is FunctionType and id(function) not in seen:
        seen.add(id(function))
        yield function.__code__
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is empty
                yield from _codes(cell.cell_contents, seen)


class Compilations:
    """Tells apart the functions that have one name, such as lambdas, by their code."""

    def __init__(self) -> None:
        self._numbers: dict[str, dict[int, int]] = {}

    def label(self, name: str, function: object) -> str:
        # A hash, so that no code is kept alive. A function that is defined anew has the same one.
        identity = hash(tuple((code.co_filename, code) for code in _codes(function, set())))
        numbers = self._numbers.setdefault(name, {})
        number = numbers.setdefault(identity, len(numbers) + 1)
        return f"compile {name}#{number}" if number > 1 else f"compile {name}"
