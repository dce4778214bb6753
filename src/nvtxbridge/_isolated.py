"""Lends this install to a Python that has none, as after `pipx install` or `uv tool install`.

The launcher's sitecustomize imports the package from the launcher's own folders, without putting them on sys.path.
The two packages that marking needs are loaded from there under private names. So the program sees neither them nor
the launcher's other packages, and its own versions stay its own.
"""

from __future__ import annotations

import importlib
import os
import sys

import nvtxbridge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_NEEDED = ("pluggy", "_cffi_backend")

lender: list[str] = []
"""The launcher's folders of packages, which sitecustomize sets if this Python borrows from them."""


def variables() -> dict[str, str]:
    """What a launcher must tell sitecustomize. That is nothing if all packages lie in one folder, as is usual."""
    from importlib.util import find_spec

    packages = [os.path.dirname(nvtxbridge.__file__), *nvtxbridge.__path__]
    for spec in map(find_spec, _NEEDED):
        if spec and spec.origin:
            packages += spec.submodule_search_locations or [spec.origin]
    folders = dict.fromkeys(lender or map(os.path.dirname, packages))
    return {"NVTXBRIDGE_PACKAGES": os.pathsep.join(folders)} if len(folders) > 1 else {}


def dependency(name: str) -> ModuleType:
    """One of the packages that marking needs. It is also known as `nvtxbridge.<name>` from now on."""
    private = f"nvtxbridge.{name}"
    if not lender:
        sys.modules[private] = importlib.import_module(name)
    elif _finder not in sys.meta_path:
        sys.meta_path = [*sys.meta_path, _finder]
    return importlib.import_module(private)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        from importlib.machinery import PathFinder

        is_needed = name.startswith("nvtxbridge.") and name.partition(".")[2] in _NEEDED
        return PathFinder.find_spec(name, lender) if is_needed else None


_finder = _Finder()


def note_loss(text: str) -> None:
    """For a Python that cannot load the binding. The library itself suits any Python, and tells the report."""
    import contextlib

    with contextlib.suppress(ImportError, OSError, StopIteration):
        import ctypes

        path = next(filter(os.path.exists, (f"{folder}/nvtxbridge/lib/libnvtxbridge.so" for folder in lender)))
        library = ctypes.CDLL(path)
        library.nvtxbridge_start()
        library.nvtxbridge_note_loss(os.fsencode(text), False)


def _source() -> str:
    """What the launcher was installed from, as pip takes it."""
    import json

    for folder in lender:
        for name in os.listdir(folder):
            if name.startswith("nvtxbridge-") and os.path.isfile(file := f"{folder}/{name}/direct_url.json"):
                with open(file, "rb") as opened:
                    origin = json.load(opened)
                if vcs := origin.get("vcs_info"):
                    return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
                if not origin["url"].endswith(".whl"):  # a wheel suits only the launcher's Python
                    return str(origin["url"])
    return "nvtxbridge"


def install_command() -> str:
    """The command that gives this Python an install of its own."""
    from importlib.util import find_spec
    from shlex import join

    if find_spec("pip"):
        return join([sys.executable, "-m", "pip", "install", _source()])
    return join(["uv", "pip", "install", "--python", sys.executable, _source()])
