"""Reads the project's C headers with cffi, which needs no compiler but has no preprocessor."""

import re
from pathlib import Path
from typing import Any

import cffi

KINDS_FILE = Path(__file__).parents[1] / "c/base/kinds.def"


def kinds() -> list[list[str]]:
    """The cells of each row."""
    rows = re.findall(r"^KIND\((.*)\)$", KINDS_FILE.read_text(encoding="utf-8"), re.MULTILINE)
    return [[cell.strip(' "') for cell in row.split(",")] for row in rows]


def parse(*headers: str) -> Any:
    parser = cffi.FFI()
    for header in headers:
        text = Path(header).read_text(encoding="utf-8")
        text = text.replace('#include "base/kinds.def"', "".join(f"NVTXBRIDGE_{row[0]}," for row in kinds()))
        parser.cdef(re.sub(r"^#.*|^_Static_assert[^;]*;", "", text, flags=re.MULTILINE))
    return parser
