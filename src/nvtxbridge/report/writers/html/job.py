"""What the page says of a job's ranks. It points at no rank but the one that the terminal names."""

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nvtxbridge._messages import printable
from nvtxbridge.report.model.balance import Balance
from nvtxbridge.report.model.diagnosis import Finding
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import PARTS
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers import ranks, summary
from nvtxbridge.report.writers.columns import Column
from nvtxbridge.report.writers.html import tables
from nvtxbridge.report.writers.html.diagnosis import Diagnosis
from nvtxbridge.report.writers.steps import title_of

if TYPE_CHECKING:
    from nvtxbridge.report.model.communication import RankSteps

_MOST_ROWS, _MOST_OUTLIERS, _MOST_BARS, _MOST_COLLECTIVES = 16, 8, 64, 8


def _blames(finding: Finding) -> bool:
    return finding.code == "straggler" or bool(re.search(rf"\b[Rr]ank {finding.rank}\b", finding.text))


class Job:
    def __init__(self, report: Report, kernels: list[Row], diagnosis: Diagnosis) -> None:
        self._report, self._timed, self._diagnosis = report, report.steady or report, diagnosis
        blaming = filter(_blames, report.findings)
        self._finding = min(blaming, key=lambda each: each.code != "straggler", default=None)
        if self._finding:
            self._rank, self._text = self._finding.rank, self._finding.text.split(". ")[0].rstrip(".") + "."
        else:
            self._text = " ".join(ranks.on_slowest(report, kernels) if report.loop else summary.on_ranks(report))
            self._rank = report.slowest_rank if self._text else None

    def may_blame(self, row: Row) -> bool:
        """Whether to show on which rank a name is slowest. One that waits for the late rank may have slower kernels."""
        if self._rank is not None and row.slowest_rank == self._rank:
            return True
        return not self._timed.rank_steps and (self._rank is None or ranks.loses_much(row))

    def _bars(self, title: str, times: Mapping[int, float]) -> dict[str, Any]:
        """With many ranks, a bar has the slowest of several, unless the named rank is among them."""
        every, each = list(times), -(-len(times) // _MOST_BARS)
        groups = (every[first : first + each] for first in range(0, len(every), each))
        chosen = [self._rank if self._rank in group else max(group, key=times.__getitem__) for group in groups]
        return {
            "title": f"{title} by rank; the mean is {duration(sum(times.values()) / len(times))}",
            "each": each,
            "ranks": chosen,
            "values": [round(times[rank]) for rank in chosen],
        }

    def bars(self, balance: Balance) -> dict[str, Any]:
        return self._bars("GPU time" if balance.clock == "gpu" else "Host time", balance.by_rank)

    def _is_named(self, each: "RankSteps") -> bool:
        if each.rank is None:  # a GPU or a process, which only the finding's words name
            return self._text.lower().startswith(f"{each.title} ".lower())
        return each.rank == self._rank

    def _listed(self) -> list["RankSteps"]:
        """Of many: the named one, those that stand out, and others that span the range of their work."""
        every = self._timed.rank_steps
        by_work = sorted(every, key=lambda each: each.work_ns)
        spanning = [by_work[round(place / 4 * (len(every) - 1))] for place in range(5)]
        wanted = [*filter(self._is_named, every), *ranks.outliers(every)[:_MOST_OUTLIERS], *spanning]
        titles = {each.title for each in wanted[:_MOST_ROWS]}
        return [each for each in every if each.title in titles or len(every) <= _MOST_ROWS]

    def _side_by_side(self, on_gpu: bool) -> dict[str, Any]:
        every, listed = self._timed.rank_steps, self._listed()
        has_hosts = len({each.host for each in every}) > 1
        rows: list[dict[str, Any]] = [
            {
                "title": printable(each.title + f" on {each.host}" * has_hosts),
                "is_named": self._is_named(each),
                "ns": each.steps.mean_ns,
                "parts": self._diagnosis.parts(dataclasses.replace(each.steps, on_gpu=on_gpu)),
            }
            for each in listed
        ]
        figures = [Column(title, [duration(of(each)) for each in listed]) for title, of in ranks.FIGURES.items()]
        whole = "step" if self._timed.loop else "run"
        present = {each["part"] for row in rows for each in row["parts"]}
        legend = [[part, title_of(part, on_gpu)] for part in PARTS if part in present]
        found = {"rows": rows, "figures": tables.of(figures), "legend": legend, "count": len(every), "whole": whole}
        if len(listed) < len(every) and all(each.rank is not None for each in every):
            found["bars"] = self._bars(f"Work in a {whole}", {each.rank or 0: each.work_ns for each in every})
        return found

    def as_data(self) -> dict[str, Any]:
        report, steps, chosen = self._report, self._timed.steps, self._report.collectives[:_MOST_COLLECTIVES]
        code = self._finding.code if self._finding else "slowest"
        found = {
            "rank": self._rank,
            "label": "late" if code == "straggler" else code,
            "text": printable(self._text),
            "collectives": [printable(each.name) for each in chosen],
            "collective_figures": tables.of(ranks.collective_columns(report, chosen)),
        }
        if steps and self._timed.rank_steps:
            return found | self._side_by_side(steps.on_gpu)
        return found | {"bars": report.kernel_balance and self.bars(report.kernel_balance)}
