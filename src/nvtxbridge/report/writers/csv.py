import csv
from typing import Any, TextIO

from nvtxbridge._messages import printable
from nvtxbridge.report.model import instances
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.writers import rows


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def write(report: Report, out: TextIO, **selection: Any) -> None:
    if selection.get("filter"):
        instances.note_names(report)
    # The kernels without a range are in their regions' rows already, so they come only when asked for.
    chosen = rows.select(report.all_rows if selection.get("kinds") else report.rows, **selection)
    records = [rows.fields(row) for row in chosen]
    columns = rows.columns_of(records)
    # Quoted, since some locales' spreadsheets also split at the semicolons inside a name.
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    csv.writer(out, lineterminator="\n").writerow(columns)
    writer.writerows([_cell(record.get(column)) for column in columns] for record in records)
