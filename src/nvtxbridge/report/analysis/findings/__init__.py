"""Findings: the usual reasons why a GPU program is slow, each with its evidence and its remedy.

To add one, write a function that yields its evidence, and list it here or in hardware.py. A false finding is worse
than none, so each function stays silent unless its fault is the only likely explanation.
"""

from collections.abc import Callable, Iterator

from nvtxbridge.report.analysis.findings import hardware, idle_time, program, ranks
from nvtxbridge.report.analysis.findings.evidence import Evidence, Run
from nvtxbridge.report.model.diagnosis import Finding
from nvtxbridge.report.model.keys import place_of
from nvtxbridge.report.model.report import Report

MOST = 5
DETECTORS: dict[str, Callable[[Run], Iterator[Evidence]]] = {
    "input-bound": idle_time.input_bound,
    "host-bound": idle_time.host_bound,
    "copy-bound": idle_time.copy_bound,
    "launch-bound": idle_time.launch_bound,
    "sync-in-loop": idle_time.sync_in_loop,
    "slow-steps": idle_time.slow_steps,
    "allocation-in-loop": program.allocation_in_loop,
    "recompilation": program.recompilation,
    "straggler": ranks.straggler,
    "exposed-communication": ranks.exposed_communication,
    "imbalance": ranks.imbalance,
    "leak": program.leak,
}


def _is_repeated(finding: Finding, straggler: Finding) -> bool:
    """The straggler's finding has its cause already."""
    has_its_cause = (finding.name, finding.line) == (straggler.name, straggler.line) or finding.code == "imbalance"
    return finding.rank == straggler.rank and has_its_cause and finding is not straggler


def find(steady: Report, whole: Report) -> list[Finding]:
    """The few that would save the most, in that order."""
    run, found = Run(steady, whole), []
    kernels = hardware.Kernels(run)
    evidence = {code: detector(run) for code, detector in DETECTORS.items()}
    evidence |= {code: detector(kernels) for code, detector in hardware.DETECTORS.items()}
    for code, entries in evidence.items():
        for name, text, cost, site, rank, saving in entries:
            site = site and site.to_change
            file, line = (site.file, site.line) if site and site.line else (None, None)
            if site and site.context.own:
                text += f" That line is in an installed package, and is reached from {place_of(site.context.own)}."
            if saving is None and cost is not None and steady.layout != "ncu":
                saving = run.share(cost)
            found.append(Finding(code, name, text, None if cost is None else round(cost), file, line, saving, rank))
    if straggler := next((finding for finding in found if finding.code == "straggler"), None):
        found = [finding for finding in found if not _is_repeated(finding, straggler)]
    return sorted(found, key=lambda finding: (-(finding.saving or 0), -(finding.cost_ns or 0), finding.name))[:MOST]
