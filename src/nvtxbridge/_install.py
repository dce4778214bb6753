"""Finds connectors with pluggy, and attaches and detaches them."""

import atexit
import functools
import importlib
import os
from collections.abc import Callable, Iterable

import pluggy

from nvtxbridge import _imports, _native
from nvtxbridge._bridge import Bridge, describe
from nvtxbridge._connector import Connector, Hooks
from nvtxbridge._messages import Error, is_from_signal_handler, warn

# No lock guards these: attaching happens inside imports, where one could deadlock with the import locks. Each
# connector is claimed by a single dict operation instead.
_attached: dict[str, Bridge] = {}
_waiting: dict[str, list[Callable[[], None]]] = {}
_configured: dict[str, str] = {}
_follows_imports = False


@functools.cache
def _plugins() -> pluggy.PluginManager:
    from importlib.metadata import entry_points

    manager = pluggy.PluginManager("nvtxbridge")
    manager.add_hookspecs(Hooks)
    for entry in entry_points(group="nvtxbridge"):
        try:
            plugin = entry.load()
            if not manager.is_registered(plugin):
                manager.register(plugin, entry.value)
        except Exception as error:
            manager.set_blocked(entry.value)
            warn(f"skipping the plugin {entry.value}: {describe(error)}")
    return manager


def connectors() -> dict[str, Connector]:
    """By name. A later plugin's connector replaces an earlier one's."""
    found: dict[str, Connector] = {}
    for implementation in _plugins().hook.nvtxbridge_connectors.get_hookimpls():
        try:
            listed: Iterable[Connector] = implementation.function() or ()  # type: ignore[assignment]
            found |= {connector.name: connector for connector in listed}
        except Exception as error:
            warn(f"skipping the plugin {implementation.plugin_name}: {describe(error)}")
    return found


def _rename(name: str, label: str, kind: str, framework: str) -> str | None:
    renamed: str | None = _plugins().hook.nvtxbridge_rename(name=name, label=label, kind=kind, framework=framework)
    return renamed


@functools.cache
def _renaming_plugins(count: int) -> None:
    """Cached, since each change of the hook has every label named again."""
    if count:
        _native.calls.set_rename(_rename)
        atexit.unregister(_stop_renaming)
        atexit.register(_stop_renaming)


def _stop_renaming() -> None:
    _renaming_plugins.cache_clear()
    _native.calls.set_rename(None)


def _start_renaming() -> None:
    _renaming_plugins(len(_plugins().hook.nvtxbridge_rename.get_hookimpls()))


def modules_of(connector: Connector) -> tuple[str, ...]:
    return (connector.modules,) if isinstance(connector.modules, str) else tuple(connector.modules)


def _import_framework(connector: Connector) -> None:
    modules = modules_of(connector)
    for module in modules:
        try:
            importlib.import_module(module)
            return
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
    if modules:
        raise Error(f"{' or '.join(modules)} is not installed in this Python")


def _attach(connector: Connector, *, import_first: bool = False) -> None:
    bridge = Bridge(connector.name)
    if _attached.setdefault(connector.name, bridge) is not bridge:
        return
    try:
        if import_first:
            _import_framework(connector)
        connector.attach(bridge)
    except BaseException as error:
        bridge._detach()
        _attached.pop(connector.name, None)
        if not isinstance(error, Exception) or is_from_signal_handler(error):
            raise
        warn(f"the {connector.name} connector is not attached: {describe(error)}")


def _attach_on_import(connector: Connector) -> None:
    cancels: list[Callable[[], None]] = []
    if _waiting.setdefault(connector.name, cancels) is not cancels:
        return
    attach_once = functools.cache(functools.partial(_attach, connector))
    cancels += [_imports.when_imported(module, attach_once) for module in modules_of(connector)]
    if not cancels:
        attach_once()


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, os.PathLike):
        return str(os.fsdecode(value))
    if isinstance(value, (list, tuple, set, frozenset)):
        return ",".join(map(str, value))
    return "" if value is None else str(getattr(value, "pattern", value))


def install(*connector_names: str, **settings: object) -> tuple[str, ...]:
    """Mark the launches of the named frameworks or, with no name, of each framework as it is imported.

    Keyword arguments are settings, such as `sync=True` or `include="gemm"`. A connector that cannot attach,
    and a setting with a bad value, give one line on stderr. Returns the names of all attached connectors.
    """
    global _follows_imports
    if _native.missing:
        warn(f"no launch is marked: {_native.missing}")
        return ()
    known = connectors()
    by_any_name = {alias: connector for connector in known.values() for alias in connector.aliases} | known
    for name in connector_names:
        if name not in by_any_name:
            raise ValueError(f"unknown connector {name!r}; the known ones are {', '.join(sorted(by_any_name))}")
    setting_names = [setting.name for setting in _native.settings()]
    for name in settings:
        if name not in setting_names:
            raise TypeError(f"unknown setting {name!r}; the known ones are {', '.join(setting_names)}")

    for name, value in settings.items():
        if _configured.get(name) != _spell(value):
            _configured[name] = _spell(value)
            _native.configure(name, _configured[name])
    _start_renaming()
    for name in connector_names:
        _attach(by_any_name[name], import_first=True)
    if not connector_names:
        _follows_imports = True
        for connector in known.values():
            _attach_on_import(connector)
    return tuple(_attached)


def uninstall() -> None:
    """Undo `install()`: every wrapper, hook and setting. Calls in flight finish, and close their ranges."""
    global _follows_imports
    _follows_imports = False
    while _waiting:
        for cancel in _waiting.popitem()[1]:
            cancel()
    while _attached:
        _attached.popitem()[1]._detach()
    while _configured:
        _native.configure(_configured.popitem()[0], None)
    if not _native.missing:
        _stop_renaming()


def register(plugin: object) -> None:
    """Add a module or an object whose functions are marked with `hookimpl`, as an entry point would."""
    manager = _plugins()
    if manager.is_registered(plugin):
        return
    try:
        manager.register(plugin)
    except pluggy.PluginValidationError:
        manager.unregister(plugin)
        raise
    if _follows_imports:
        install()
    elif not _native.missing:
        _start_renaming()
