"""How the bridge's ranges are known in Nsight's reports, in any domain. c/sinks/nvtx.c writes these categories."""

import re
from typing import NamedTuple

from nvtxbridge._kinds import KINDS

FIRST = 0x4E4200 << 4
COUNT = 16 * 64
RANK = FIRST - 1
"""Its name tells the process's rank."""

_KIND_NAMES = {kind.number: kind.name for kind in KINDS.values()}


class Category(NamedTuple):
    kind: str
    named_as: int
    """The category whose name tells the framework."""


def decode(category: int) -> Category | None:
    """None for a range that the bridge did not make."""
    offset = category - FIRST
    return Category(_KIND_NAMES.get(offset % 16, "region"), category) if 0 <= offset < COUNT else None


def framework(category_name: str) -> str:
    return category_name.rpartition(" ")[0]


def rank(category_name: str) -> tuple[int | None, int]:
    """The rank, and the number of ranks."""
    found = re.fullmatch(r"rank (\d{1,7}) of (\d{1,6})", category_name)
    return (int(found[1]), int(found[2])) if found else (None, 0)
