"""Where the time went, by name: from recordings, Nsight Systems, Nsight Compute and PyTorch's profiler."""

from typing import TYPE_CHECKING

from nvtxbridge.report.loading import load
from nvtxbridge.report.model.report import Row
from nvtxbridge.report.result import Report, fold, write

if TYPE_CHECKING:
    from nvtxbridge.report.analysis.comparison import Change
    from nvtxbridge.report.analysis.gate import Verdict, diff, judge

__all__ = ["Change", "Report", "Row", "Verdict", "diff", "fold", "judge", "load", "write"]


def __getattr__(name: str) -> object:
    """The comparison of runs is imported when it is used, since imports are much of a small report's time."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nvtxbridge.report.analysis import gate

    return getattr(gate, name)
