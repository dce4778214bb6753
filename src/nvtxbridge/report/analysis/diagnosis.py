"""Runs the analyses of one report."""

from nvtxbridge.report.analysis import findings, ranks, wall_time
from nvtxbridge.report.model.diagnosis import Diagnosis
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import without_helpers


def diagnose(report: Report) -> Diagnosis:
    main = without_helpers(report)
    shown = main if report.shown is report else report.shown
    return Diagnosis(
        findings=findings.find(report.steady or main, main),
        host_time=wall_time.breakdown(shown),
        gaps=wall_time.largest_gaps(shown),
        unevenness=ranks.unevenness(shown),
    )
