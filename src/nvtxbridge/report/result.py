"""A report as users hold it: the model, joined to the analysis, the writers and its events."""

import dataclasses
import io
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from nvtxbridge._messages import Error
from nvtxbridge.report import writers
from nvtxbridge.report.analysis import folding
from nvtxbridge.report.analysis.diagnosis import diagnose
from nvtxbridge.report.model import report as model
from nvtxbridge.report.model.summary import add_steady_rows

if TYPE_CHECKING:
    from nvtxbridge.report.trace.tables import Trace


@dataclasses.dataclass(repr=False)
class Report(model.Report):
    """`Report()` is the report of a run in which nothing was marked."""

    traces: Iterable["Trace"] = ()
    """The events of each process, by rank."""

    def to_pandas(self) -> Any:
        """The rows as a DataFrame, with the CSV's columns. `attrs` has the notes and the losses."""
        try:
            import pandas  # type: ignore[import-untyped, import-not-found, unused-ignore]
        except ImportError as error:
            raise Error("to_pandas() needs pandas: pip install pandas") from error
        from nvtxbridge.report.writers import rows

        records = [rows.fields(row) for row in self.rows]
        frame = pandas.DataFrame(records, columns=rows.columns_of(records))
        frame.attrs.update(notes=list(self.notes), losses=list(self.losses))
        return frame

    def __str__(self) -> str:
        write(self, out := io.StringIO())
        return out.getvalue().rstrip("\n")

    def _repr_html_(self) -> str:
        from nvtxbridge.report.writers.table import as_html

        return as_html(self.shown)


def finished(report: model.Report, traces: Iterable["Trace"]) -> Report:
    fields = {field.name: getattr(report, field.name) for field in dataclasses.fields(model.Report)}
    result = Report(**fields, traces=traces)
    result.diagnosis = diagnose(result)
    if steady := result.steady:
        steady.diagnosis = result.diagnosis
        add_steady_rows(result)
    return result


def fold(*reports: Report) -> list[Report]:
    """The reports with their numbered labels merged, into the same families in all of them."""
    folded = zip(reports, folding.fold(*reports), strict=True)
    return [old if new is old else finished(new, old.traces) for old, new in folded]


def write(report: Report, out: TextIO, format: str = "table", **options: Any) -> None:
    """Write a report as table, tree, json, csv, html or trace.

    table, json and csv take `sort` and `top`; those and tree take `filter` and `kinds`, a set of kinds' names;
    table and tree take `full_names`; html takes `source`; trace takes `merge`, `at` and `merge_unit`. They mean what
    the command line's flags mean.
    """
    if format not in writers.FORMATS:
        raise ValueError(f"unknown format {format!r}; use one of {', '.join(writers.FORMATS)}")
    if stray := [name for name in options if name not in writers.FORMATS[format]]:
        raise TypeError(f"the {format} format takes no {stray[0]!r}; it takes {', '.join(writers.FORMATS[format])}")
    if format in writers.WITH_EVENTS:
        options["traces"] = report.traces
    writers.writer_of(format)(report.shown if format in writers.OF_STEADY_STEPS else report, out, **options)
