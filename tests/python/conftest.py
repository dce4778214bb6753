import itertools
import types

import pytest

import nvtxbridge
from nvtxbridge import _plugins

_serial = itertools.count()


@pytest.fixture(autouse=True)
def _fresh_plugins(monkeypatch):
    monkeypatch.setattr(_plugins, "_manager", None)
    monkeypatch.setattr(_plugins, "_has_searched", False)
    yield
    nvtxbridge.uninstall()


@pytest.fixture
def plug():
    """Registers a connector, and returns its name."""

    def register(attach, modules=(), name="toy", **hooks):
        plugin = types.ModuleType(f"plugin{next(_serial)}")
        connectors = [nvtxbridge.Connector(name=name, modules=modules, attach=attach)]
        plugin.nvtxbridge_connectors = nvtxbridge.hookimpl(lambda: connectors)
        vars(plugin).update({hook: nvtxbridge.hookimpl(function) for hook, function in hooks.items()})
        nvtxbridge.register(plugin)
        return name

    return register


@pytest.fixture
def bridge(plug):
    handed = []
    nvtxbridge.install(plug(handed.append))
    return handed[0]
