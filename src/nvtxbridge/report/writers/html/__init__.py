"""One page that needs no network. Its data goes in as JSON, and the script sets it as text, never as markup."""

import base64
import hashlib
import json
from collections.abc import Iterable
from importlib import resources
from typing import TextIO

from nvtxbridge.report.model.report import Report
from nvtxbridge.report.trace.tables import Trace
from nvtxbridge.report.writers.html import anonymous, content

_SCRIPTS = (
    "common chart source panel parts overview steps ranks costliest roofline labels flame table details resources"
)


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets").joinpath(name).read_text("utf-8")


def write(report: Report, out: TextIO, traces: Iterable[Trace], source: bool = True) -> None:
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS.split())
    shown = content.of(report, traces, source)
    data = json.dumps(shown if source else anonymous.with_relative_paths(shown, report), separators=(",", ":"))
    parts = {
        "SCRIPT_HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": _asset("page.css") + _asset("diagnosis.css"),
        "SCRIPT": script,
        "DATA": data.replace("<", "\\u003c"),  # last: it is the user's
    }
    page = _asset("page.html")
    for name, part in parts.items():
        page = page.replace(f"@{name}@", part, 1)
    out.write(page)
