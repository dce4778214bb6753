"""The text of the user's source files."""

import contextlib
import math
import os
import re
import stat
import tokenize

_LARGEST = 16 << 20


def split(text: str) -> list[str]:
    """Not splitlines(), which also ends a line at a form feed, where no compiler does."""
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))


def read(file: str, unchanged_since_ns: float = math.inf) -> list[str] | None:
    """None for a file that is not here, or that has changed: its lines would not be those that ran."""
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST or status.st_mtime_ns > unchanged_since_ns:
            return None
        if file.endswith(".py"):
            with contextlib.suppress(SyntaxError, UnicodeError), tokenize.open(file) as declared:
                return split(declared.read())
        with open(file, encoding="utf-8", errors="replace", newline="") as opened:
            return split(opened.read())
    except (OSError, ValueError):
        return None
