import argparse
import sys

from nvtxbridge._messages import Error
from nvtxbridge.cli import common
from nvtxbridge.report import diff


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "diff", run, "compare two runs by name")
    add = parser.add_argument
    add("old", metavar="OLD", help="a recording, a report, or a folder of them")
    add("new", metavar="NEW")
    add(
        "--fail-over",
        metavar="PERCENT",
        type=common.percentage,
        help="exit 1 if a name grew by more than this, or is new",
    )
    add(
        "--small",
        metavar="PERCENT",
        type=common.percentage,
        default=1.0,
        help="never fail for a name below this share of both runs (default: 1)",
    )
    add("--format", choices=("table", "json"), default="table")


def run(options: argparse.Namespace) -> int:
    from nvtxbridge.report.writers import changes as writer

    old, new = common.read([options.old]), common.read([options.new])
    for path, report in ((options.old, old), (options.new, new)):
        if not report.rows:  # a gate must not pass because nothing was measured
            raise Error(f"{path} has no ranges to compare")
    old_is_sampled, new_is_sampled = (any(source.sampled for source in run.sources) for run in (old, new))
    if options.fail_over is not None and old_is_sampled != new_is_sampled:
        raise Error(f"only {options.old if old_is_sampled else options.new} was made with `every`, so no verdict holds")
    changes = diff(old, new)
    notes = list(dict.fromkeys([*old.notes, *new.notes]))
    regressions = []
    if options.fail_over is not None:
        regressions = [change for change in changes if change.is_regression(options.fail_over, options.small)]
        notes.append(f"{len(regressions)} of {len(changes)} names grew by more than {options.fail_over:g}%.")
    (writer.write_json if options.format == "json" else writer.write_table)(changes, regressions, notes, sys.stdout)
    return 1 if regressions else 0
