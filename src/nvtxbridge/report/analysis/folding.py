"""Merges a report's numbered labels."""

import collections

from nvtxbridge.report.model import families as numbered
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import AnyReport, renamed


def _calls_per_process(reports: tuple[Report, ...]) -> dict[Key, float]:
    """Of the labels that have a number."""
    found: dict[Key, float] = {}
    for report in reports:
        mains = len(report.main_sources)
        processes = {False: mains, True: len(report.sources) - mains}
        calls: dict[tuple[Key, bool], int] = collections.defaultdict(int)
        for path in report.paths:
            if numbered.may_fold(path.key):
                calls[path.key, path.is_helper] += path.totals.count
        for (key, is_helper), count in calls.items():
            found[key] = max(count / processes[is_helper], found.get(key, 0))
    return found


def families(*reports: Report) -> dict[Key, Key]:
    return numbered.of(_calls_per_process(reports))


def fold(*reports: AnyReport) -> list[AnyReport]:
    """The reports with their numbered labels merged, into the same families in all of them."""
    found = families(*reports)
    return [renamed(report, found) if found else report for report in reports]
