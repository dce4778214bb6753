"""Names for kernels that are Python functions, which differ only by module when two modules use the same name."""

import sys
from collections.abc import Callable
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
        is_unique = module in _SCRIPT or not self._has_namesake(kernel, function_of, module, plain)
        is_plain = is_unique and self._owners.setdefault(plain, module) == module
        return self._names.setdefault((module, plain), plain if is_plain else f"{module}.{plain}")

    @staticmethod
    def _has_namesake(kernel: object, function_of: Callable[[Any], Any], module: str, plain: str) -> bool:
        path = plain.split(".")
        package = type(kernel).__module__.partition(".")[0]
        members = [_member(imported, path) for imported in sys.modules.copy().values()]
        for other in (function_of(member) for member in members if type(member) is type(kernel)):
            is_namesake = getattr(other, "__qualname__", None) == plain and _module_of(other) != module
            # The framework's own helpers do not rename the user's functions.
            if is_namesake and _module_of(other).partition(".")[0] != package:
                return True
        return False
