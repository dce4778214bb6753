"""Includes and imports run one way."""

import ast
import re
from pathlib import Path

import pytest

from support import ROOT

# What each layer may use, beside itself. Every layer may use the public header.
C_LAYERS = {
    "base": set(),
    "names": {"base"},
    "sinks": {"base"},
    "core": {"base", "names", "sinks"},
    "hosts": {"base", "names", "sinks", "core"},
    "privacy": set(),
    "lifecycle.c": {"base", "names", "sinks", "core"},
}
# The stages of a report. Each uses the data that it is given or gives, and calls no other stage.
_STAGES = {"report.readers", "report.trace", "report.analysis", "report.writers"}
_EVENTS = {"report.trace.tables", "report.trace.arrays", "report.trace.storage"}
_REPORT = {"report.model", "report.symbols", *_EVENTS, *_STAGES}
PYTHON_LAYERS = {  # "" is the rest of the package
    "": set(),
    "connectors": {""},
    "nsight": {""},
    "report.model": {""},
    "report.symbols": {"", "nsight", "report.model"},
    "report.trace.storage": set(),
    "report.trace.arrays": {"report.trace.storage"},
    "report.trace.call_paths": {"report.model", "report.trace.arrays", "report.trace.storage"},
    "report.trace.tables": {"report.model", "report.trace.arrays", "report.trace.storage", "report.trace.call_paths"},
    "report.readers": {"", "nsight", "report.model", "report.symbols", *_EVENTS},
    "report.trace": {"", "report.model", "report.trace.call_paths", *_EVENTS},
    "report.analysis": {"", "report.model", "report.trace.arrays"},
    "report.writers": {"", "report.model", *_EVENTS},
    "report": {"", "nsight", *_REPORT},
    "cli": {"", "connectors", "nsight", "report", *_REPORT},
}
# Imports that reach up, by when they are made.
LATE = {"_profile.py": {"nsight", "report"}}  # in a function: a block is captured by Nsight, and gives a report
FOR_TYPES = {**LATE, "report/writers/changes.py": {"report.analysis"}}


def c_faults(file, text):
    own = file.parts[0]
    for included in map(Path, re.findall(r'^\s*#\s*include "(.*)"', text, re.MULTILINE)):
        if included.parts[0] == "..":
            yield f"{file} includes {included} by a relative path"
        elif len(included.parts) > 1 and included.parts[0] not in {own, *C_LAYERS.get(own, {"base"})}:
            yield f"{file} includes {included}"
        elif own == "core" and included.parts[0] == "sinks" and len(included.parts) > 2:
            yield f"{file} includes {included}, and not the interface of all sinks"


def layer_of(module):
    inside = f"{module}.".removeprefix("nvtxbridge.")
    return max((layer for layer in PYTHON_LAYERS if not layer or inside.startswith(f"{layer}.")), key=len)


def imports(node, package, exceptions=None):
    """Each module, with the table of the exceptions that hold where it is imported."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, exceptions or {}) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = package.rsplit(".", node.level - 1)[0] if node.level else None
        yield from (
            (".".join(filter(None, (start, node.module, alias.name))), exceptions or {}) for alias in node.names
        )
    elif isinstance(node, ast.FunctionDef):
        exceptions = LATE
    elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        exceptions = FOR_TYPES
    for child in ast.iter_child_nodes(node):
        yield from imports(child, package, exceptions)


def python_faults(file, text):
    own = layer_of(".".join(("nvtxbridge", *file.with_suffix("").parts)))
    for module, exceptions in imports(ast.parse(text), ".".join(("nvtxbridge", *file.parent.parts))):
        allowed = {own, *PYTHON_LAYERS[own], *exceptions.get(str(file), ())}
        is_table = re.fullmatch(r"nvtxbridge\.connectors\.[A-Z]\w*", module)  # its __init__, which imports none
        if module.partition(".")[0] != "nvtxbridge" or is_table:
            continue
        if layer_of(module) not in allowed or (own == "connectors" and module.startswith("nvtxbridge._")):
            yield f"{file} imports {module}"


def test_includes_run_one_way():
    files = {file.relative_to(ROOT / "c"): file.read_text() for file in (ROOT / "c").rglob("*.[ch]")}
    assert {file.parts[0] for file in files} == {*C_LAYERS, "nvtxbridge.h"}
    assert [fault for file, text in files.items() for fault in c_faults(file, text)] == []


def test_imports_run_one_way():
    package = ROOT / "src/nvtxbridge"
    files = {file.relative_to(package): file for file in (*package.rglob("*.py"), *package.glob("connectors/**/*.py"))}
    del files[Path("__main__.py")]
    assert [fault for name, file in files.items() for fault in python_faults(name, file.read_text())] == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("sinks/a.c", '#include "core/labels.h"'),
        ("base/a.h", '#include "../core/labels.h"'),
        ("core/a.c", '#include "sinks/nvtx/nvtx.h"'),
        ("nsight/a.py", "from nvtxbridge import report"),
        ("nsight/a.py", "def late():\n    import nvtxbridge.cli.common"),
        ("report/model/a.py", "from ..readers import nsys"),
        ("report/model/report.py", "def show():\n    from nvtxbridge.report import writers"),
        ("report/readers/a.py", "from nvtxbridge.report.trace import nesting"),
        ("report/trace/a.py", "from nvtxbridge.report.readers.nsys import export"),
        ("report/writers/a.py", "def again():\n    from nvtxbridge.report import loading"),
        ("report/writers/changes.py", "def late():\n    from nvtxbridge.report.analysis import gate"),
        ("_profile.py", "from nvtxbridge.report import load"),
        ("connectors/a.py", "from nvtxbridge import _native"),
    ],
)
def test_a_wrong_direction_is_found(file, text):
    assert len(list((python_faults if file.endswith(".py") else c_faults)(Path(file), text))) == 1
