"""What a plugin provides."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from nvtxbridge import _isolated
from nvtxbridge._bridge import Bridge

if TYPE_CHECKING:
    import pluggy
else:
    pluggy = _isolated.dependency("pluggy")

hookimpl = pluggy.HookimplMarker("nvtxbridge")
_hookspec = pluggy.HookspecMarker("nvtxbridge")


class Connector(NamedTuple):
    """Marks one framework's launches. `attach` runs once any of `modules` is imported, or at once if there are
    none. `install()` knows the connector by `name` and by its `aliases`."""

    name: str
    modules: tuple[str, ...]
    attach: Callable[[Bridge], object]
    aliases: tuple[str, ...] = ()


class Hooks:
    @_hookspec
    def nvtxbridge_connectors(self) -> Iterable[Connector]:
        """The plugin's connectors."""
        raise NotImplementedError

    @_hookspec(firstresult=True)
    def nvtxbridge_rename(self, name: str, label: str, kind: str, framework: str) -> str | None:
        """Another name for a label, or None to keep `name`, which the name rules made of it."""


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("nvtxbridge")
    manager.add_hookspecs(Hooks)
    return manager
