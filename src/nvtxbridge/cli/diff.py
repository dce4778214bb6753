import argparse
import sys

from nvtxbridge._messages import Error
from nvtxbridge.cli import common, selection
from nvtxbridge.report import Report
from nvtxbridge.report.analysis import comparability
from nvtxbridge.report.analysis.comparability import Run
from nvtxbridge.report.analysis.comparison import WALL, Change, diff
from nvtxbridge.report.analysis.folding import fold
from nvtxbridge.report.writers import changes as writer


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "diff", run, "compare two runs by name")
    add = parser.add_argument
    add("old", metavar="OLD", help="a recording, a report, or a folder of them")
    add("new", metavar="NEW")
    add(
        "--fail-over",
        metavar="PERCENT",
        type=common.percentage,
        help="exit 1 if a name or the wall time grew by more than this and the noise, or a name is new",
    )
    add(
        "--small",
        metavar="PERCENT",
        type=common.percentage,
        default=1.0,
        help="never fail for a name below this share of both runs (default: 1)",
    )
    add("--format", choices=("table", "json"), default="table")
    selection.add_options(parser)


def _read(path: str, since: str | None) -> Report:
    report = common.read([path], since=since)
    if not report.all_rows:  # a gate must not pass because nothing was measured
        raise Error(" ".join([f"{path} has no ranges to compare.", *report.losses]))
    return report


def _summary(changes: list[Change], regressions: set[Change], over_percent: float) -> str:
    names = [change for change in changes if change.kind != WALL.kind and not change.launch_only]
    failed = len(regressions.intersection(names))
    wall = "The wall time and " if failed < len(regressions) else ""
    noise = " and the noise" if any(change.noise_ns is not None for change in changes) else ""
    return f"{wall}{failed} of {len(names)} names grew by more than {over_percent:g}%{noise}."


def run(options: argparse.Namespace) -> int:
    paths = (options.old, options.new)
    reports = [_read(path, options.since) for path in paths]
    old, new = map(Run, paths, reports if options.fold is False else fold(*reports))
    losses = list(comparability.losses(old, new))
    settings = list(comparability.different_settings(old, new))
    changes = diff(old.report, new.report, wall=True)
    if options.kinds and not (changes := [change for change in changes if change.kind in options.kinds]):
        raise Error("neither run has a range of those kinds")
    notes = [*losses, *(f"The settings differ: {difference}" for difference in settings)]
    notes += [*old.report.notes, *new.report.notes, *comparability.remarks(old, new, changes)]
    obstacles = [*settings, *losses, *comparability.unmeasured_work(old, new, changes)]
    regressions: set[Change] = set()
    within_noise: set[Change] = set()
    if options.fail_over is not None and not obstacles:
        limits = options.fail_over, options.small
        gated = [change for change in changes if change.kind != "compile" or options.kinds]
        regressions = {change for change in gated if change.grew(*limits)}
        within_noise = {change for change in gated if change.grew(*limits, beyond_noise=False)} - regressions
        notes.append(_summary(changes, regressions, options.fail_over))
    outcome = writer.Outcome(changes, regressions, within_noise, list(dict.fromkeys(notes)), losses)
    if options.format == "json":
        writer.write_json(outcome, sys.stdout)
    else:
        writer.write_table(outcome, sys.stdout, all_fences=bool(options.kinds))
    if options.fail_over is not None and obstacles:
        sys.stdout.flush()
        raise Error(f"the gate gives no verdict: {' '.join(obstacles)}")
    return 1 if regressions else 0
