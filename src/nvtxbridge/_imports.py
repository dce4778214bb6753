"""Calls a function once a module has been imported. Start-up imports this module: see _install.py."""

from __future__ import annotations

import _thread
import importlib
import sys

from nvtxbridge._messages import contain, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[], None]]] = {}


def _notify(name: str) -> None:
    for callback in _waiting.pop(name, []):
        callback()


class _Loader:
    """Stands in for the real loader only until the module runs, so the module never sees it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _notify(self._spec.name)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[tuple[int, str]] = set()  # other finders may delegate as this one does

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        search = (_thread.get_ident(), name)
        if not _waiting.get(name) or search in self._searching:
            return None
        self._searching.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def when_imported(name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Calls back now if the module is there already. Returns a function that cancels the wait."""

    def cancel() -> None:
        if callback in _waiting.get(name, []):
            _waiting[name].remove(callback)
        if not any(_waiting.values()) and _finder in sys.meta_path:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not _finder]

    if sys.modules.get(name) is not None:
        importlib.import_module(name)  # waits for another thread that is still running the module
        callback()
    else:
        _waiting.setdefault(name, []).append(callback)
        # A new list, because another thread's import may be going through the old one.
        sys.meta_path = [_finder, *(finder for finder in sys.meta_path if finder is not _finder)]
    return cancel


def try_when_imported(name: str, callback: Callable[[], None], failure: str) -> Callable[[], None]:
    """If the callback raises, the import goes on, and the user is told `failure` with the cause."""

    def guarded() -> None:
        try:
            callback()
        except Exception as error:
            contain(error, f"{failure}: {describe(error)}")

    return when_imported(name, guarded)
