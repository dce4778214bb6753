"""Runs the analyses of one report."""

from nvtxbridge.report.analysis import findings, ranks, wall_time
from nvtxbridge.report.model.diagnosis import Diagnosis
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import without_helpers


def diagnose(report: Report) -> Diagnosis:
    main = without_helpers(report)
    return Diagnosis(
        findings=findings.find(main),
        host_time=wall_time.breakdown(main),
        gaps=wall_time.largest_gaps(main),
        start_up=wall_time.start_up(main),
        unevenness=ranks.unevenness(main),
    )
