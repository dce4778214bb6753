"""Attaches and detaches connectors.

Every Python under a launcher imports this module before its script. Until a framework is imported, it may import
only what is built into Python or already loaded: anything else takes time, and would hide a module of the same name
in the script's folder.
"""

from __future__ import annotations

import atexit
import importlib
import os
import sys

from nvtxbridge import _imports, _plugins, _workers
from nvtxbridge._messages import Error, contain, describe
from nvtxbridge.connectors import BUILT_IN, BuiltIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from nvtxbridge._bridge import Bridge
    from nvtxbridge._connector import Connector

# No lock guards these: attaching happens inside imports, where one could deadlock with the import locks. Each
# connector is claimed by a single dict operation instead.
_attached: dict[str, Bridge] = {}
_waiting: dict[str, list[Callable[[], None]]] = {}
_postponed: dict[str, Connector | BuiltIn] = {}
_configured: dict[str, str | None] = {}
_follows_imports = False
_rename_hooks = 0


def connectors() -> dict[str, Connector | BuiltIn]:
    """By name. A plugin's connector replaces a built-in one."""
    return {**{connector.name: connector for connector in BUILT_IN}, **_plugins.connectors()}


def _use_rename_hooks(count: int) -> None:
    global _rename_hooks
    if count == _rename_hooks:  # each change of the hook has every label named again
        return
    from nvtxbridge import _native

    if not _native.missing:
        _rename_hooks = count
        _native.calls.set_rename(_plugins.rename if count else None)
        atexit.unregister(_use_rename_hooks)
        atexit.register(_use_rename_hooks, 0)


def modules_of(connector: Connector | BuiltIn) -> tuple[str, ...]:
    return (connector.modules,) if isinstance(connector.modules, str) else tuple(connector.modules)


def unattached() -> list[str]:
    """The built-in connectors whose frameworks the program uses unmarked."""
    return [row.name for row in BUILT_IN if row.name not in _attached and any(map(sys.modules.get, row.modules))]


def _import_framework(connector: Connector | BuiltIn) -> None:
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


def _claim(name: str) -> Bridge | None:
    """None if the connector is attached already, or nothing can be."""
    from nvtxbridge import _native

    if _native.missing:
        _native.warn_of_missing()
        return None
    from nvtxbridge._bridge import Bridge

    bridge = Bridge(name)
    return bridge if _attached.setdefault(name, bridge) is bridge else None


def _attach(connector: Connector | BuiltIn, *, import_first: bool = False) -> None:
    bridge = None
    try:
        if bridge := _claim(connector.name):
            if import_first:
                _import_framework(connector)
            connector.attach(bridge)
    except BaseException as error:
        if bridge:
            bridge._detach()
            _attached.pop(connector.name, None)
        if not isinstance(error, Exception):
            raise
        contain(error, f"the {connector.name} connector is not attached: {describe(error)}")


def _attach_on_import(connector: Connector | BuiltIn) -> None:
    cancels: list[Callable[[], None]] = []
    if _waiting.setdefault(connector.name, cancels) is not cancels:
        return
    untried = {connector.name: connector}

    def attach_once() -> None:
        if untried.pop(connector.name, None):
            _attach(connector)

    cancels += [_imports.when_imported(module, attach_once) for module in modules_of(connector)]
    if not cancels:
        attach_once()


def _attach_postponed() -> None:
    for name in list(_postponed):
        if connector := _postponed.pop(name, None):
            _attach_on_import(connector)


def start_under_launcher() -> None:
    """As `install()`, but the library is loaded only when a framework or a plugin needs it."""
    global _follows_imports
    _follows_imports = True
    _workers.follow()
    known = connectors()
    # Kokkos will load the library by itself, so its connector matters only to install() and uninstall().
    if isinstance(known["kokkos"], BuiltIn) and "libnvtxbridge.so" in os.environ.get("KOKKOS_TOOLS_LIBS", ""):
        _postponed["kokkos"] = known.pop("kokkos")
    _use_rename_hooks(_plugins.count_rename_hooks())
    for connector in known.values():
        _attach_on_import(connector)


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, os.PathLike):
        return str(os.fsdecode(value))
    if isinstance(value, (list, tuple, set, frozenset)):
        return ",".join(map(str, value))
    return "" if value is None else str(getattr(value, "pattern", value))


def configure(name: str, value: str | None) -> str | None:
    """Returns the value that this replaces. None stands for the environment's."""
    from nvtxbridge import _native

    before, _configured[name] = _configured.get(name), value
    if value != before:
        _native.configure(name, value)
    return before


def install(*connector_names: str, **settings: object) -> tuple[str, ...]:
    """Mark the launches of the named frameworks or, with no name, of each framework as it is imported.

    Keyword arguments are settings, such as `sync=True` or `include="gemm"`. A connector that cannot attach,
    and a setting with a bad value, give one line on stderr. Returns the names of all attached connectors.
    """
    global _follows_imports
    from nvtxbridge import _native

    if _native.missing:
        _native.warn_of_missing()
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
        configure(name, _spell(value))
    _workers.follow()
    _use_rename_hooks(_plugins.count_rename_hooks())
    _attach_postponed()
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
    _attach_postponed()  # detaching Kokkos is what mutes it
    while _waiting:
        for cancel in _waiting.popitem()[1]:
            cancel()
    while _attached:
        _attached.popitem()[1]._detach()
    for name in list(_configured):
        configure(name, None)
    _workers.stop_following()
    _use_rename_hooks(0)


def register(plugin: object) -> None:
    """Add a module or an object whose functions are marked with `hookimpl`, as an entry point would."""
    if not _plugins.add(plugin):
        return
    if _follows_imports:
        install()
    else:
        _use_rename_hooks(_plugins.count_rename_hooks())
