"""The columns of the page's table, each with a value for every name."""

import operator
from typing import Any

from nvtxbridge.report.model.measures import MEASURES, Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import regrouped, without_helpers
from nvtxbridge.report.writers.html.costliest import share_title
from nvtxbridge.report.writers.html.job import Job

_BLAMING = ("rank_lost_ns", "imbalance", "slowest_rank")


def _host_shares(report: Report, rows: list[Row]) -> list[float | None]:
    """As with `share`, helpers count only for a name that no main process has."""
    main = without_helpers(report)
    main_ns = {row.key: row.total_ns for row in (rows if main is report else regrouped(main, "name"))}

    def share(row: Row) -> float | None:
        if ns := main_ns.get(row.key):
            return ns / report.whole_ns
        return row.total_ns / report.helpers_whole_ns if row.total_ns and report.helpers_whole_ns else None

    return list(map(share, rows))


def _titles(report: Report) -> dict[str, str]:
    """Those of one clock stand together."""
    titles = {"count": "Count"}
    if report.has_gpu_times:
        titles["device_ns"] = "GPU time"
    titles |= {"share": share_title(report), "total_ns": MEASURES["total_ns"].title}
    if report.layout == "gpu" and report.whole_ns:
        titles["host_share"] = "Host share"
    for clock in ("GPU", "Host", ""):
        for field, measure in MEASURES.items():
            if measure.title and measure.title.startswith(clock):
                titles.setdefault(field, measure.title)
    return titles


def of(report: Report, rows: list[Row], job: Job) -> list[dict[str, Any]]:
    found = []
    for field, title in _titles(report).items():
        unit = MEASURES[field].unit if field in MEASURES else {"device_ns": "ns", "host_share": "share"}[field]
        values = _host_shares(report, rows) if field == "host_share" else list(map(operator.attrgetter(field), rows))
        if field in _BLAMING:
            values = [value if job.may_blame(row) else None for row, value in zip(rows, values, strict=True)]
        if any(values) or field in ("count", "device_ns") or (unit == "rank" and 0 in values):
            found.append({"field": field, "title": title, "unit": unit, "values": values})
    return found
