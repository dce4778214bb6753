"""How the bridge's ranges are known in Nsight's reports, in any domain. c/sinks/nvtx.c writes these."""

from nvtxbridge import _native
from nvtxbridge._messages import decode

FIRST = 0x4E4200 << 4
COUNT = 16 * 64
RANK = FIRST - 1


def kind_of(category: int) -> str | None:
    offset = category - FIRST
    return _native.KINDS[offset % 16] if 0 <= offset < COUNT and offset % 16 < len(_native.KINDS) else None


def foreign_name(label: bytes) -> str:
    """The name rules, for a range that another tool made, such as the upstream Kokkos connector."""
    return decode(label if _native.missing else _native.name_of(label))
