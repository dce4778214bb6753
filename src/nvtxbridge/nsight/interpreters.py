"""What another Python has installed, and whether the launchers can attach the bridge to it."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nvtxbridge._messages import Error
from nvtxbridge.nsight import helper

_TIMEOUT = 120.0
# Its arguments are top-level modules. It imports none of them, since a framework can take seconds to load.
_PROBE = """
import json, platform, sys
sys.path[:] = [entry for entry in sys.path if entry]
found = {"version": platform.python_version(), "fault": None, "packages": {}, "connectors": {}}
if sys.version_info < (3, 10):
    found["fault"] = "The bridge needs Python 3.10 or later"
else:
    from importlib import metadata, util
    try:
        from nvtxbridge import _install, _native
        found["fault"] = _native.missing or None
        if not _native.missing and sys.argv[1:]:
            connectors = _install.connectors().items()
            found["connectors"] = {name: list(_install.modules_of(connector)) for name, connector in connectors}
    except ImportError as error:
        found["fault"] = "%s cannot import nvtxbridge (%s); install it there" % (sys.executable, error)
    modules = sys.argv[1:] + sum(found["connectors"].values(), [])
    owners = metadata.packages_distributions() if modules else {}
    for module in modules:
        top, _, below = module.partition(".")
        spec = util.find_spec(top)
        names = owners.get(top, [])
        if spec and below and spec.origin is None:  # a namespace that several distributions share, such as cuda
            folder = module.replace(".", "/") + "/"
            names = [name for name in names if any(str(f).startswith(folder) for f in metadata.files(name) or ())]
            spec = names
        if spec:
            found["packages"][module] = metadata.version(names[0]) if names else "found"
print("\\n" + json.dumps(found))
"""


class Python(NamedTuple):
    version: str
    fault: str | None
    packages: dict[str, str]  # the version of each module that it has
    connectors: dict[str, list[str]]  # the modules of each; empty if the bridge does not load


def is_python(program: str) -> bool:
    names = (program, os.path.realpath(shutil.which(program) or program))
    return any(re.fullmatch(r"python[\d.]*[dt]*(\.exe)?", os.path.basename(name)) for name in names)


def isolating_flag(arguments: Sequence[str]) -> str | None:
    """The option with which Python ignores PYTHONPATH or sitecustomize."""
    words = iter(arguments)
    for word in words:
        if not (found := re.match(r"-([a-zA-Z]*?)([IES]|[cm]|[WX]|$)", word)):
            break
        if found[2] in ("I", "E", "S"):
            return f"-{found[2]}"
        if found[2] in ("c", "m"):
            break
        if found[2] and found.end() == len(word):
            next(words, None)
    return None


def inspect(python: str, environ: Mapping[str, str], modules: Sequence[str] = ()) -> Python:
    """With `modules`, also looks for those and for each connector's."""
    quiet = {**environ, "NVTXBRIDGE_OUTPUT": ""}
    outcome = helper.run([python, "-c", _PROBE, *modules], _TIMEOUT, quiet)
    for line in outcome.output.splitlines():
        with contextlib.suppress(ValueError, TypeError):
            return Python(**json.loads(line))
    raise Error(f"cannot run {python}: {outcome.last_line}")
