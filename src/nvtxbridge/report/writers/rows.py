"""Which rows are written, and their fields."""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from nvtxbridge._messages import Error
from nvtxbridge.report.model.keys import SYMBOL
from nvtxbridge.report.model.measures import MEASURES, Row


def _descending(field: str) -> Callable[[Row], Any]:
    return lambda row: (-(getattr(row, field) or 0), -row.device_ns, -(row.gpu_mean_ns or 0))


ORDERS: dict[str, Callable[[Row], Any]] = {
    **{measure.sort: _descending(field) for field, measure in MEASURES.items() if measure.sort},
    "mean": lambda row: -(row.mean_ns or row.gpu_mean_ns or 0),  # Nsight Compute has no host times
    "name": lambda row: row.name,
}

# Programs may count on the places of these columns in the CSV, so all others come after them.
_FIRST = """name kind count total_ns self_ns mean_ns min_ns max_ns bytes framework full_name gpu_ns gpu_copy_ns
    gpu_self_ns compute_percent memory_percent occupancy_percent rank_clock rank_min_ns rank_mean_ns rank_max_ns
    imbalance slowest_rank"""
_FIELDS = list(dict.fromkeys([*_FIRST.split(), *MEASURES]))
_ALWAYS = [field for field in _FIELDS if field not in MEASURES or MEASURES[field].always]
_values = operator.attrgetter(*_FIELDS)


def matching(names: Iterable[str], filter: str) -> set[str]:
    """The names that the regular expression finds or, if there are none, those that a table shows as that text."""
    from nvtxbridge import _display

    names = set(names)
    try:
        pattern = re.compile(filter)
        return {name for name in names if pattern.search(name)} or _display.meant(filter, names)
    except (re.error, OverflowError, RecursionError) as error:
        if found := _display.meant(filter, names):
            return found
        raise Error(f"the filter {filter} is not a regular expression: {error}") from error


def check_top(top: int | None) -> None:
    if top is not None and top < 1:
        raise Error(f"top must be at least 1, not {top}")


def _filtered(rows: list[Row], filter: str) -> list[Row]:
    """An operator is also found by the GPU's kernels that it launches, and a label and its instances by each other."""

    def names_of(row: Row) -> Iterator[str]:
        yield from (row.name, *row.instances)
        if row.instance_of:
            yield row.instance_of
        if row.symbols and row.kind in ("kernel", SYMBOL):
            yield from row.symbols

    names = matching((name for row in rows for name in names_of(row)), filter)
    return [row for row in rows if not names.isdisjoint(names_of(row))]


def select(
    rows: list[Row],
    sort: str | None = None,
    top: int | None = None,
    filter: str | None = None,
    kinds: Collection[str] | None = None,
) -> list[Row]:
    if filter:
        rows = _filtered(rows, filter)
    if kinds is not None:
        rows = [row for row in rows if row.kind in kinds]
    if sort and sort not in ORDERS:
        raise Error(f"cannot sort by {sort}; use one of {', '.join(ORDERS)}")
    check_top(top)
    return (sorted(rows, key=ORDERS[sort]) if sort else rows)[:top]


def columns_of(records: list[dict[str, Any]]) -> list[str]:
    present = dict.fromkeys(column for record in (_ALWAYS, *records) for column in record)
    return list(dict.fromkeys([*(field for field in _FIELDS if field in present), *present]))


def fields(row: Row) -> dict[str, Any]:
    pairs = zip(_FIELDS, _values(row), strict=True)
    found = {field: value for field, value in pairs if value is not None or field in _ALWAYS} | row.part
    return found | {"launch_only": True} if row.launch_only else found
