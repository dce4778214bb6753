"""The top of the page: a step's time, its parts and the findings, each with the lines to which it leads."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nvtxbridge._messages import printable
from nvtxbridge.report.model.diagnosis import Finding
from nvtxbridge.report.model.keys import Frame, Site, place_of
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.steps import Place, Steps
from nvtxbridge.report.model.units import duration
from nvtxbridge.report.writers import steps, summary
from nvtxbridge.report.writers.html.costliest import Costliest
from nvtxbridge.report.writers.html.source_text import Citations

_MOST_PLACES = 8
_LEAST_PLACE = 0.01  # of its part
_LINE = re.compile(r"[^\s(]+:\d+")


def _site_of(finding: Finding) -> Site | None:
    return Site(finding.file, finding.line, "") if finding.file and finding.line else None


def _to_change(*frames: Frame | None) -> list[Site]:
    return [frame.site.to_change for frame in frames if frame and frame.site]


def _sites(place: Place) -> Iterator[Site | None]:
    """Host code also has the lines on either side."""
    yield place.site
    yield from _to_change(place.after, place.before)


class Diagnosis:
    def __init__(self, report: Report, costliest: Costliest, cited: Citations, shown: Mapping[str, str]) -> None:
        self._report, self._costliest, self._cited, self._shown = report, costliest, cited, shown

    def _place(self, name: str, ns: float, *sites: Site | None) -> dict[str, Any]:
        return {"name": printable(name), "time": duration(ns), "lines": self._cited.of(*sites)}

    def parts(self, loop: Steps, most_places: int = _MOST_PLACES) -> list[dict[str, Any]]:
        return [
            {
                "part": line.part,
                "title": line.title,
                "time": duration(line.ns),
                "percent": f"{line.share:.0%}",
                "share": round(line.share, 4),
                "where": printable(line.where),
                "places": [
                    self._place(where, cost.ns / loop.counted, *_sites(place))
                    for place, cost in line.places[:most_places]
                    if cost.ns >= _LEAST_PLACE * line.ns * loop.counted and (where := steps.where(place, self._shown))
                ],
            }
            for line in steps.lines(loop, self._shown)
        ]

    def _of_parts_without_places(self, loop: Steps) -> dict[str, list[dict[str, Any]]]:
        """For a part that has no lines of its own. These are known only for the mean step."""
        kernels = [
            self._place("", row.cost_ns / loop.counted, row.site) | self._costliest.link(row)
            for row in self._costliest.kernels[:_MOST_PLACES]
        ]
        calls = [
            self._place(each.name, each.total_ns / loop.counted, *_to_change(each.frame))
            for each in self._report.collectives[:_MOST_PLACES]
        ]
        allocations = [
            self._place(each.name, (each.cost_ns or 0) * loop.processes / loop.counted, _site_of(each))
            for each in self._report.findings
            if each.code == "allocation-in-loop"
        ]
        return {"kernels": kernels, "calls": calls, "allocations": allocations}

    def _known_lines(self) -> dict[str, Site | None]:
        """By their words in a finding. Words that fit the lines of two files lead nowhere."""
        report = self._report
        sites = [own for path in report.paths if path.site for own in (path.site, path.site.context.own)]
        sites += (site for place in (report.steps.parts if report.steps else ()) for site in _sites(place))
        found: dict[str, Site | None] = {}
        for site in filter(None, dict.fromkeys(sites)):
            other = found.setdefault(place_of(site), site)
            if other and other.file != site.file:
                found[place_of(site)] = None
        return found

    def _finding(self, finding: Finding, known: Mapping[str, Site | None]) -> dict[str, Any]:
        site = _site_of(finding)
        return {
            "code": finding.code,
            "heading": summary.heading_of(self._report, finding),
            "place": self._costliest.place_of(finding.name),
            "name": printable(self._shown.get(finding.name, finding.name)),
            "where": printable(place_of(site)) if site else "",
            "text": printable(finding.text),
            "lines": self._cited.of(site, *map(known.get, _LINE.findall(finding.text))),
        }

    def as_data(self) -> dict[str, Any]:
        report, loop = self._report, self._report.loop
        known = self._known_lines() if report.findings else {}
        opening = [steps.headline(loop, self._shown)] if loop else summary.opening(report, self._shown)
        return {
            "opening": list(map(printable, opening)),
            "shares": summary.host_shares(report) if report.wall_ns and report.whole_ns and not loop else {},
            "parts": self.parts(loop) if loop else [],
            "usual_places": self._of_parts_without_places(loop) if loop else {},
            "on_parts": list(map(printable, (*steps.on_profiler(loop), *summary.on_gpus(report)))) if loop else [],
            "findings": [self._finding(finding, known) for finding in report.findings],
        }
