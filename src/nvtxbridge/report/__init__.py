"""Where the time went, by name: from recordings, Nsight Systems and Nsight Compute."""

from nvtxbridge.report.analysis.comparison import Change, diff
from nvtxbridge.report.analysis.folding import fold
from nvtxbridge.report.loading import load
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.writers import write

__all__ = ["Change", "Report", "Row", "diff", "fold", "load", "write"]
