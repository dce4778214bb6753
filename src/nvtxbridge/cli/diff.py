import argparse
import mmap
import sys

from nvtxbridge._messages import Error
from nvtxbridge.cli import common, selection
from nvtxbridge.report import Report
from nvtxbridge.report.analysis.folding import fold
from nvtxbridge.report.analysis.gate import judge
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


def _read(path: str, options: argparse.Namespace) -> Report:
    report = common.read([path], written_as="diff", **selection.as_arguments(options))
    if not report.all_rows:  # a gate must not pass because nothing was measured
        raise Error(" ".join([f"{path} has no ranges to compare.", *report.notes]))
    return report


def _check_memory() -> None:
    """Without this much address space, loading NumPy may end the process with 1, which means a regression."""
    try:
        mmap.mmap(-1, 128 << 20).close()
    except OSError as error:
        raise MemoryError from error


def run(options: argparse.Namespace) -> int:
    common.prepare_to_only_read()
    _check_memory()
    paths = (options.old, options.new)
    reports = [_read(path, options) for path in paths]
    old, new = reports if options.fold is False else fold(*reports)
    verdict = judge(old, new, options.fail_over, options.small, options.kinds, titles=paths)
    if options.format == "json":
        writer.write_json(verdict, sys.stdout)
    else:
        writer.write_table(verdict, sys.stdout, all_fences=bool(options.kinds))
    if options.fail_over is not None and verdict.obstacles:
        sys.stdout.flush()
        raise Error(f"the gate gives no verdict: {' '.join(verdict.obstacles)}")
    return 1 if verdict.regressions else 0
