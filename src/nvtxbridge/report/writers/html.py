"""One page that needs no network. Its data goes in as JSON, and the script sets it as text, never as markup."""

import base64
import hashlib
import json
from collections.abc import Iterator
from importlib import resources
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from nvtxbridge.report.model.measures import MEASURES
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.report import Report, Row
from nvtxbridge.report.model.timeline import DeviceWork, Integers, Ranges, Samples
from nvtxbridge.report.writers import columns, rows, summary

_BINS = 256
_MOST_NODES = 20000


class _Series:
    """Values over time in a fixed number of bins, whose width doubles as later times arrive."""

    def __init__(self, combine: np.ufunc, empty: float) -> None:
        self._combine, self._empty = combine, empty
        self.width = 1
        self.bins = np.full(_BINS, empty)

    def widen(self, width: int) -> None:
        while self.width < width:
            self.width *= 2
            halved = self._combine(self.bins[::2], self.bins[1::2])
            self.bins = np.concatenate([halved, np.full(_BINS // 2, self._empty)])

    def add(self, time: Integers, value: NDArray[Any]) -> None:
        if len(time):
            self.widen(int(time.max()) // _BINS + 1)
            self._combine.at(self.bins, np.maximum(time, 0) // self.width, value)


class _Level(_Series):
    """A counter: each bin's peak, and the value that it leaves to the bins after it."""

    def __init__(self) -> None:
        super().__init__(np.fmax, np.nan)
        self._last: list[tuple[Integers, NDArray[np.float64]]] = []

    def sample(self, time: Integers, value: NDArray[np.float64]) -> None:
        self.add(time, value)
        self._last = [self._last_of_each_bin([*self._last, (time, value)])]

    def _last_of_each_bin(
        self, parts: list[tuple[Integers, NDArray[np.float64]]]
    ) -> tuple[Integers, NDArray[np.float64]]:
        time, value = np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        order = np.argsort(time, kind="stable")
        last = order[np.flatnonzero(np.diff(np.maximum(time[order], 0) // self.width, append=_BINS))]
        return time[last], value[last]

    def held(self) -> NDArray[np.float64]:
        time, value = self._last_of_each_bin(self._last)
        before = np.searchsorted(np.maximum(time, 0) // self.width, np.arange(_BINS)) - 1
        return np.asarray(np.fmax(self.bins, np.where(before >= 0, value[before], np.nan)))


def _copies(batch: Ranges | DeviceWork) -> Iterator[tuple[str, Integers, Integers]]:
    if isinstance(batch, Ranges):
        yield "Kokkos deep copies", batch.start[batch.bytes > 0], batch.bytes[batch.bytes > 0]
    elif batch.category == "copy":
        for symbol in np.unique(batch.symbol).tolist():
            chosen = batch.symbol == symbol
            yield batch.symbols.get(symbol, "copy"), batch.start[chosen], batch.bytes[chosen]


def _over_time(report: Report) -> dict[str, Any]:
    """Copies are summed over the processes; of a counter, the highest process's level is shown."""
    copies: dict[str, _Series] = {}
    levels: list[tuple[str, _Level]] = []
    has_any = report.counters or any(row.bytes or row.gpu_copy_ns for row in report.all_rows)
    sources: list[Source] = [source for source in report.sources if has_any and source.format != "ncu"]
    origin = min((source.origin_ns + source.idle_ns for source in sources), default=0)
    end = 0
    for source in sources:
        shift = min(source.origin_ns - origin, 1 << 61)
        own: dict[str, _Level] = {}
        for batch in source.timeline():
            if isinstance(batch, Samples):
                own.setdefault(batch.name, _Level()).sample(batch.time + shift, batch.value)
                end = max(end, int(batch.time.max(initial=0)) + shift)
                continue
            end = max(end, int((batch.start + batch.duration).max(initial=0)) + shift)
            for name, time, size in _copies(batch):
                if len(time):
                    copies.setdefault(name, _Series(np.add, 0.0)).add(time + shift, size)
        levels += own.items()
    everything = [*copies.values(), *(level for _, level in levels)]
    width = max([1 << (end // _BINS).bit_length(), *(series.width for series in everything)])
    for series in everything:
        series.widen(width)
    highest: dict[str, NDArray[np.float64]] = {}
    for name, level in levels:
        highest[name] = np.fmax(level.held(), highest.get(name, np.nan))
    used = end // width + 1
    cuts = [source.origin_ns - origin + source.timeline_end_ns for source in sources if source.timeline_end_ns]
    return {
        "cut_ns": min(cuts, default=None),
        "peaks": {name: counter.max for name, counter in report.counters.items()},
        "bin_ns": width,
        "copies": {name: series.bins[:used].tolist() for name, series in copies.items()},
        "counters": {name: np.nan_to_num(values[:used]).tolist() for name, values in highest.items()},
    }


def _tree(report: Report) -> list[list[Any]]:
    """Depth first. Of a very large tree the smallest nodes go, which no screen could show."""
    nodes = list(report.walk())
    all_host, all_gpu = report.tree.extent_ns or 1, report.device_ns or 1
    shares = [max(node.extent_ns / all_host, node.device_ns / all_gpu) for _, node in nodes]
    least = sorted(shares)[-_MOST_NODES] if len(shares) > _MOST_NODES else 0
    return [
        [depth, *node.key, node.count, node.extent_ns, node.self_ns or 0, node.device_ns]
        for (depth, node), share in zip(nodes, shares, strict=True)
        if share > least
    ]


def _row(row: Row) -> dict[str, Any]:
    by_rank = list(row.balance.by_rank.values()) if row.balance else None
    return rows.fields(row) | {"by_rank": by_rank, "where": columns.remark(row)}


def _data(report: Report) -> dict[str, Any]:
    overall = report.kernel_balance
    return {
        "title": ", ".join(sorted({source.program for source in report.sources} - {""})[:3]),
        "processes": len(report.sources),
        "ranges": list(map(_row, report.all_rows)),
        "columns": [[field, measure.title, measure.unit] for field, measure in MEASURES.items() if measure.title],
        "ranks": report.ranks,
        "overall_by_rank": list(overall.by_rank.values()) if overall else None,
        "notes": summary.everything(report),
        "tree": _tree(report),
        "over_time": _over_time(report),
    }


def write(report: Report, out: TextIO) -> None:
    def asset(name: str) -> str:
        return resources.files(__package__).joinpath("page").joinpath(name).read_text("utf-8")

    script = "\n".join(asset(name) for name in ("common.js", "flame.js", "table.js", "charts.js"))
    parts = {
        "SCRIPT_HASH": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": asset("page.css"),
        "SCRIPT": script,
        "DATA": json.dumps(_data(report), separators=(",", ":")).replace("<", "\\u003c"),  # last: it is the user's
    }
    page = asset("page.html")
    for name, part in parts.items():
        page = page.replace(f"@{name}@", part, 1)
    out.write(page)
