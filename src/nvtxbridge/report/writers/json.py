import json
from typing import Any, TextIO

from nvtxbridge.report.model.report import Report
from nvtxbridge.report.writers import rows

VERSION = 1


def document(report: Report, **selection: Any) -> dict[str, Any]:
    overall = report.kernel_balance
    return {
        "version": VERSION,
        "ranges": [rows.fields(row) for row in rows.select(report, **selection)],
        "counters": [{"name": name, **counter._asdict()} for name, counter in report.counters.items()],
        "named_share": report.named_share,
        "ranks": report.ranks,
        "missing_ranks": report.missing_ranks,
        "slowest_rank": overall.slowest_rank if overall else None,
        "metadata": report.metadata,
        "notes": report.notes,
        "losses": report.losses,
    }


def write(report: Report, out: TextIO, **selection: Any) -> None:
    json.dump(document(report, **selection), out, indent=1)
    out.write("\n")
