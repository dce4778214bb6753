"""What tells one row from another."""

from typing import NamedTuple


class Key(NamedTuple):
    name: str
    kind: str


OUTSIDE = Key("(outside any range)", "none")
SYMBOL = "gpu"
"""The kind of a GPU kernel that no kernel range names. Its name is its own shortened symbol."""
TRANSFER = "gpu copy"
"""The kind of a copy or fill on the GPU that no kernel or copy range names."""
UNNAMED = (SYMBOL, TRANSFER)


class Site(NamedTuple):
    """Where a range was begun. Without debug information the line is 0, and the file is the binary."""

    file: str
    line: int
    function: str
