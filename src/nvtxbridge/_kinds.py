"""The kinds of event and their traits, from c/base/kinds.def. This needs no native library."""

from typing import NamedTuple

from nvtxbridge import _constants


class Kind(NamedTuple):
    name: str
    number: int
    shape: str
    """`range` (push/pop), `span` (start/end), `mark`, `counter`, `sample` or `work`."""
    is_kernel: bool


KINDS = {name: Kind(name, number, shape, kernel) for number, (name, shape, kernel) in enumerate(_constants.KINDS)}
KERNEL_KINDS = tuple(kind.name for kind in KINDS.values() if kind.is_kernel)
