"""The kinds of event and their traits. This needs no native library."""

from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    number: int
    shape: str
    """`range` (push/pop), `span` (start/end), `mark` or `counter`."""
    is_kernel: bool


_NAMES = "for reduce scan kernel region section fence copy compile mark memory counter".split()
_SHAPES = {"section": "span", "mark": "mark", "memory": "counter", "counter": "counter"}
KINDS = {name: Kind(name, number, _SHAPES.get(name, "range"), number < 4) for number, name in enumerate(_NAMES)}
KERNEL_KINDS = tuple(kind.name for kind in KINDS.values() if kind.is_kernel)
