"""How the bridge's ranges are known in Nsight's reports, in any domain; see c/sinks/nvtx/format.h."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nvtxbridge import _constants as c
from nvtxbridge._kinds import KINDS

FIRST = c.CATEGORY_FIRST
RANK = c.CATEGORY_RANK
"""Its name tells the process's rank."""

_KIND_NAMES = {kind.number: kind.name for kind in KINDS.values()}


class Category(NamedTuple):
    kind: str
    named_as: int
    """The category whose name tells the framework."""
    site: int


def decode(category: int) -> Category | None:
    """None for a range that the bridge did not make."""
    site, style = divmod(category - FIRST, c.CATEGORY_COUNT)
    kind = _KIND_NAMES.get(style % c.CATEGORIES_PER_FRAMEWORK, "region")
    return Category(kind, FIRST + style, site) if 0 <= site <= c.CATEGORY_SITES else None


def site_texts(names: Mapping[int, bytes]) -> dict[int, bytes]:
    return {RANK - number: name for number, name in names.items() if 0 < RANK - number <= c.CATEGORY_SITES}


def framework(category_name: bytes) -> bytes:
    return category_name.rpartition(b" ")[0]


def rank(category_name: bytes) -> tuple[int | None, int]:
    """The rank, and the number of ranks."""
    found = re.fullmatch(rb"rank (\d{1,7}) of (\d{1,6})", category_name)
    return (int(found[1]), int(found[2])) if found else (None, 0)
