"""A module per output format."""

import importlib
import io
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from nvtxbridge.report.model.report import Report

_SELECTION = ("sort", "top", "filter", "kinds")
FORMATS = {  # each with the options that it takes
    "table": (*_SELECTION, "full_names"),
    "tree": ("filter", "kinds", "full_names"),
    "json": _SELECTION,
    "csv": _SELECTION,
    "html": ("source",),
    "trace": ("merge", "at", "merge_unit"),
}


def write(report: "Report", out: TextIO, format: str = "table", **options: Any) -> None:
    """Write a report as table, tree, json, csv, html or trace.

    table, json and csv take `sort` and `top`; those and tree take `filter` and `kinds`, a set of kinds' names;
    table and tree take `full_names`; html takes `source`; trace takes `merge`, `at` and `merge_unit`. They mean what
    the command line's flags mean.
    """
    if format not in FORMATS:
        raise ValueError(f"unknown format {format!r}; use one of {', '.join(FORMATS)}")
    if stray := [name for name in options if name not in FORMATS[format]]:
        raise TypeError(f"the {format} format takes no {stray[0]!r}; it takes {', '.join(FORMATS[format])}")
    importlib.import_module(f"{__name__}.{format}").write(report, out, **options)


def as_text(report: "Report", format: str) -> str:
    out = io.StringIO()
    write(report, out, format)
    return out.getvalue()
