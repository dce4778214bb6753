import argparse
import os

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common, selection
from nvtxbridge.report import inputs, write
from nvtxbridge.report.model.summary import SPLITS
from nvtxbridge.report.writers import FORMATS, rows

_SUFFIX_FORMATS = {".json": "json", ".csv": "csv", ".html": "html"}


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "report", run, "show where the time went, from recordings and profilers' reports")
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="PATH",
        help="recordings, .nsys-rep, .sqlite, .ncu-rep, PyTorch traces, or folders of them",
    )
    add("--format", choices=FORMATS, help="default: table, or what -o's suffix says")
    add("-o", "--output", metavar="FILE", help="default: stdout")
    add("--run", dest="run_id", metavar="ID", help="which of a folder's runs, or all (default: the newest)")
    add("--sort", choices=rows.ORDERS, help="default: GPU time, then host time")
    add("--top", metavar="N", type=common.at_least(1), help="only the first N rows")
    add("--filter", metavar="REGEX", help="only the rows whose name matches")
    add(
        "--by",
        choices=SPLITS,
        default="name",
        help="one row per name, or per name and line, module, shape, rank, process or thread",
    )
    selection.add_options(parser)
    add("--skip-frames", metavar="REGEX", help="treat these files or functions as wrappers (default: they are found)")
    add("--full-names", action="store_const", const=True, help="show whole C++ names")
    add(
        "--no-source",
        dest="source",
        action="store_const",
        const=False,
        help="leave source text and absolute paths out of the page",
    )
    add("--merge", metavar="FILE", help="with --format trace: lay this Chrome-format trace into the timeline")
    add("--at", metavar="KERNEL", help="with --merge: at this kernel's first launch")
    add("--merge-unit", metavar="UNIT", help="with --merge: ns, us, ms or s, if that trace's times are not in us")


def run(options: argparse.Namespace) -> int:
    chosen = options.format or _SUFFIX_FORMATS.get(os.path.splitext(options.output or "")[1], "table")
    every_option = {name for names in FORMATS.values() for name in names}
    given = {name: value for name in sorted(every_option) if (value := getattr(options, name)) is not None}
    for name in given:
        if name not in FORMATS[chosen]:
            flag = {"kinds": "kind", "source": "no-source"}.get(name, name).replace("_", "-")
            raise Error(f"--{flag} does not apply to --format {chosen}")
    if options.by != "name" and chosen in ("tree", "html", "trace"):
        raise Error(f"--by does not apply to --format {chosen}")
    if options.output and inputs.is_profile(options.output):
        raise Error(f"{options.output} is a profile, and is not overwritten; choose another -o")
    if options.output and options.merge and os.path.realpath(options.output) == os.path.realpath(options.merge):
        raise Error(f"{options.output} is the trace to merge, and is not overwritten; choose another -o")
    common.prepare_to_only_read()
    fold = chosen in ("table", "tree", "html") if options.fold is None else options.fold
    choices = {"by": options.by, "skip_frames": options.skip_frames, **selection.as_arguments(options)}
    report = common.read(options.paths, options.run_id, fold=fold, written_as=chosen, **choices)
    with common.output_file(options.output) as out:
        if options.output:
            with common.progress_bar("Writing"):
                write(report, out, chosen, **given)
        else:
            write(report, out, chosen, **given)
    for note in report.notes if chosen in ("csv", "trace") else ():  # these show none
        warn(note)
    return 0
