"""A module per output format. A writer only spells what it is given."""

import importlib
from collections.abc import Callable

_SELECTION = ("sort", "top", "filter", "kinds")
FORMATS = {  # each with the options that it takes
    "table": (*_SELECTION, "full_names"),
    "tree": ("filter", "kinds", "full_names"),
    "json": _SELECTION,
    "csv": _SELECTION,
    "html": ("source",),
    "trace": ("merge", "at", "merge_unit"),
}
OF_STEADY_STEPS = ("table", "tree", "html")
WITH_EVENTS = ("html", "trace")
"""These also take `traces`."""


def writer_of(format: str) -> Callable[..., None]:
    write: Callable[..., None] = importlib.import_module(f"{__name__}.{format}").write
    return write
