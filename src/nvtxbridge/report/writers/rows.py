"""Which rows are written, and their fields."""

import re
from collections.abc import Callable
from typing import Any

from nvtxbridge._messages import Error
from nvtxbridge.report.model.report import Report, Row

ORDERS: dict[str, Callable[[Row], Any]] = {
    "total": lambda row: -(row.total_ns or 0),
    "self": lambda row: -(row.self_ns or 0),
    "gpu": lambda row: (-(row.gpu_ns or 0), -row.device_ns),
    "count": lambda row: -row.count,
    "mean": lambda row: -(row.mean_ns or (row.gpu_ns or 0) / max(row.count, 1)),
    "min": lambda row: -(row.min_ns or 0),
    "max": lambda row: -(row.max_ns or 0),
    "imbalance": lambda row: -(row.balance.imbalance if row.balance else 0),
    "name": lambda row: row.name,
}


def select(report: Report, sort: str | None = None, top: int | None = None, filter: str | None = None) -> list[Row]:
    rows = report.rows
    if filter:
        try:
            pattern = re.compile(filter)
        except (re.error, OverflowError, RecursionError) as error:
            raise Error(f"the filter {filter} is not a regular expression: {error}") from error
        rows = [row for row in rows if pattern.search(row.name)]
    if sort and sort not in ORDERS:
        raise Error(f"cannot sort by {sort}; use one of {', '.join(ORDERS)}")
    if top is not None and top < 1:
        raise Error(f"top must be at least 1, not {top}")
    return (sorted(rows, key=ORDERS[sort]) if sort else rows)[:top]


def columns_of(records: list[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for record in (fields(Row(name="", kind="")), *records) for column in record))


def fields(row: Row) -> dict[str, Any]:
    always = ("name", "kind", "count", "total_ns", "self_ns", "mean_ns", "min_ns", "max_ns", "bytes", "framework")
    found = {name: getattr(row, name) for name in (*always, "full_name")}
    found |= {
        name: time for name in ("gpu_ns", "gpu_copy_ns", "gpu_self_ns") if (time := getattr(row, name)) is not None
    }
    found |= row.metrics
    if balance := row.balance:
        found |= {"rank_clock": balance.clock, "rank_min_ns": balance.min_ns, "rank_mean_ns": balance.mean_ns}
        found |= {"rank_max_ns": balance.max_ns, "imbalance": balance.imbalance, "slowest_rank": balance.slowest_rank}
    return found
