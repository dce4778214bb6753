"""Where the time went, by name: from recordings, Nsight Systems, Nsight Compute and PyTorch's profiler."""

from nvtxbridge.report.analysis.comparison import Change
from nvtxbridge.report.analysis.gate import Verdict, diff, judge
from nvtxbridge.report.loading import load
from nvtxbridge.report.model.report import Row
from nvtxbridge.report.result import Report, fold, write

__all__ = ["Change", "Report", "Row", "Verdict", "diff", "fold", "judge", "load", "write"]
