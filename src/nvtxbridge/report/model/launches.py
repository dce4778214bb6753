"""Which kernels' host times are only those of their launches."""

from collections.abc import Iterable, Mapping

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.process import Source

ASYNCHRONOUS = ("jax", "sycl")
"""These return before the work is done, even on a CPU."""


def _is_launch(framework: str, source: Source) -> bool:
    if framework == "sycl" and not source.uses_gpu:  # there, `sync` cannot wait
        return True
    return not source.synced and bool(source.uses_gpu or framework in ASYNCHRONOUS)


def among(keys: Iterable[Key], frameworks: Mapping[Key, str], sources: list[Source]) -> frozenset[Key]:
    launching = {name for name in {"", *frameworks.values()} if any(_is_launch(name, source) for source in sources)}
    kernels = (key for key in keys if key.kind in KERNEL_KINDS) if launching else ()
    return frozenset(key for key in kernels if frameworks.get(key, "") in launching)
