"""Third parties' plugins. Start-up imports this module, and pays for pluggy only where a plugin is installed."""

from __future__ import annotations

import importlib
import os
import sys

from nvtxbridge._messages import contain, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from pluggy import PluginManager

    from nvtxbridge._connector import Connector

_GROUP = "nvtxbridge"
_manager: PluginManager | None = None
_has_searched = False


def _entry_point_texts() -> Iterator[str]:
    """Not importlib.metadata, which takes three times as long to import as Python takes to start, and imports
    modules such as `email` and `calendar` in place of those beside the user's script."""
    seen = set()
    for folder in sys.path:
        if os.path.isfile(folder):  # a zip, which is rare enough for the slow way
            from importlib.metadata import distributions

            yield from (found.read_text("entry_points.txt") or "" for found in distributions(path=[folder]))
            continue
        try:
            names = os.listdir(folder or ".")
        except OSError:
            continue
        for name in sorted(name for name in names if name.endswith((".dist-info", ".egg-info", "EGG-INFO"))):
            project = (os.path.basename(folder) if name == "EGG-INFO" else name).partition("-")[0].lower()
            if (project := project.removesuffix(".egg")) in seen:  # hidden by a copy earlier on the path
                continue
            seen.add(project)
            if os.access(file := f"{folder or '.'}/{name}/entry_points.txt", os.R_OK):
                with open(file, "rb", buffering=0) as opened:
                    yield opened.read().decode("utf-8", "replace")


def _entry_points() -> Iterator[str]:
    """The targets in our group, as `module` or `module:attribute`."""
    for text in _entry_point_texts():
        section = text.partition(f"[{_GROUP}]")[2].partition("\n[")[0]
        for line in section.splitlines():
            if "=" in line and not line.lstrip().startswith("#"):
                yield line.partition("=")[2].partition("[")[0].replace(" ", "")


def _load(target: str) -> object:
    module, _, attributes = target.partition(":")
    found = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        found = getattr(found, attribute)
    return found


def _own_manager() -> PluginManager:
    global _manager
    from nvtxbridge._connector import new_manager

    _manager = _manager or new_manager()
    return _manager


def _skip(name: str, error: Exception) -> None:
    contain(error, f"skipping the plugin {name}: {describe(error)}")


def _found_manager() -> PluginManager | None:
    """None while there is no plugin."""
    global _has_searched
    if not _has_searched:
        for target in _entry_points():
            try:
                _add(_load(target), target)
            except Exception as error:
                _skip(target, error)
        _has_searched = True
    return _manager


def _add(plugin: object, name: str | None = None) -> bool:
    manager = _own_manager()
    if manager.is_registered(plugin):
        return False
    try:
        manager.register(plugin, name)
    except Exception:
        if manager.is_registered(plugin):  # pluggy keeps a plugin whose hooks it has refused
            manager.unregister(plugin)
        raise
    return True


def add(plugin: object) -> bool:
    """False if it is there already. It comes after the installed plugins, so that it wins over them."""
    _found_manager()
    return _add(plugin)


def connectors() -> dict[str, Connector]:
    """By name. A later plugin's connector replaces an earlier one's."""
    found: dict[str, Connector] = {}
    manager = _found_manager()
    for implementation in manager.hook.nvtxbridge_connectors.get_hookimpls() if manager else ():
        try:
            listed: Iterable[Connector] = implementation.function() or ()  # type: ignore[assignment]
            found |= {connector.name: connector for connector in listed}
        except Exception as error:
            _skip(implementation.plugin_name, error)
    return found


def count_rename_hooks() -> int:
    manager = _found_manager()
    return len(manager.hook.nvtxbridge_rename.get_hookimpls()) if manager else 0


def rename(name: str, label: str, kind: str, framework: str) -> str | None:
    assert _manager
    renamed: str | None = _manager.hook.nvtxbridge_rename(name=name, label=label, kind=kind, framework=framework)
    return renamed
