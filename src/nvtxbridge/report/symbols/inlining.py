"""Chooses the line that a GPU instruction counts under, from the calls through which it was inlined."""

import collections
import functools
import re
from collections.abc import Iterable

from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.symbols import native_frames
from nvtxbridge.report.symbols.cubins import Chain

_GPU_LIBRARY = re.compile(
    r"/targets/[^/]+/include/|/cuda[-\d.]*/(bin/\.\./)?include/|/(cub|thrust|cccl|cuda/std|cooperative_groups|crt)/"
    r"|/(sm_\d+_\w+|device_\w+_functions|cuda_[a-z]+\d+)\.h(pp)?$|-packages/(cupy|numba|numba_cuda|triton|nvidia)/"
    r"|^/usr/(local/)?include/|/(__p\d+_bits|mdspan|Eigen/src)/|/include/(RAJA|camp|cutlass|cute)/"
)
_LONGEST_WRAPPER = 8
"""In lines with instructions. A longer function that takes a lambda, such as a root finder, does work of its own."""


@functools.lru_cache(1 << 12)
def _is_users_file(file: str) -> bool:
    return not (native_frames.FRAMEWORK_SOURCE.search(file) or _GPU_LIBRARY.search(file))


def is_users(site: Site) -> bool:
    return _is_users_file(site.file)


class Lines:
    """For the chains of one kernel. A wrapper is a short function that takes a lambda, or what `skip_frames` finds."""

    def __init__(self, chains: Iterable[Chain], skip_frames: re.Pattern[str] | None = None) -> None:
        self._skip_frames = skip_frames
        self._lengths = collections.Counter(site.function for site in set[Site]().union(*chains))

    def _is_wrapper(self, site: Site) -> bool:
        name, takes_lambda = native_frames.described(site.function)
        if self._skip_frames:
            return any(map(self._skip_frames.search, (site.file, name)))
        return takes_lambda and self._lengths[site.function] <= _LONGEST_WRAPPER

    def of(self, chain: Chain) -> Site:
        """The innermost line of the application that is no wrapper.

        A wrapper keeps the instructions that no such line is around, such as those that work out a loop's indices."""
        own = list(filter(is_users, chain)) or [chain[-1]]
        found = next((site for site in own if not self._is_wrapper(site)), own[0])
        if not self._skip_frames and native_frames.described(found.function)[1]:  # it may be a long wrapper
            found = own[0]
        return found._replace(function="")
