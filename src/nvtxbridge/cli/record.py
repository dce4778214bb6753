import argparse
import os
from pathlib import Path

from nvtxbridge import _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common, diagnosis, markers, repeating, settings, sites, windows
from nvtxbridge.report import runs
from nvtxbridge.report.readers import recording


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "record", run, "run a program with the recording on, and print its table")
    parser.usage = "%(prog)s [-o DIR] [--steps A:B] [--repeat N] [settings] [--] PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "-o", "--output", metavar="DIR", help=f"the recording's folder (default: {common.DEFAULT_FOLDER})"
    )
    windows.add_option(parser)
    repeating.add_option(parser)
    settings.add_flags(parser, without=["output"])


def _run_rank(
    options: argparse.Namespace, changes: dict[str, str], folder: Path, rank: int, plan: windows.Plan | None
) -> int:
    run_id = changes["NVTXBRIDGE_RUN"]
    name = runs.as_file_name(run_id)
    own = f"{name}.rank{rank}.*{recording.SUFFIX}"
    if rank == 0 and any(folder.glob(own)):
        warn(
            f"{folder} already holds the run {run_id}, and its report will add this one to it. "
            "To keep them apart, choose another -o or NVTXBRIDGE_RUN"
        )
    if not (sites.are_on(options) or plan):
        child.become(options.command, changes)
    status = child.run(options.command, changes)
    report = sites.save_for_rank(list(folder.glob(own)), folder / name) if sites.are_on(options) else None
    if rank == 0 and plan:
        plan.warn_of_shortfall(windows.counts_in(folder, f"{name}.rank0."))
    elif rank == 0:
        markers.remember(folder, options.command, report)
    return status


def _write_fault(folder: Path, run_id: str) -> str | None:
    """With no room for one more file, the library cannot even leave an empty one."""
    try:
        common.prepare_folder(folder)
    except Error as error:
        runs.empty_stamp(folder, run_id)
        return f"The run {error}"
    return None


def run(options: argparse.Namespace) -> int:
    child.check_program(options.command)
    job = _native.current_job()
    repeats = repeating.suffixes(options.repeat, job)
    folder = Path(options.output or os.environ.get("NVTXBRIDGE_OUTPUT") or common.DEFAULT_FOLDER)
    run_id = settings.run_id(job, folder)
    changes = settings.launch_environment(options, os.environ)
    plan = windows.plan(options, [folder], changes)
    changes |= windows.variables(plan, "record", folder)
    changes |= {"NVTXBRIDGE_RUN": run_id, "NVTXBRIDGE_OUTPUT": str(folder.absolute())}
    try:
        common.prepare_folder(folder)
    except Error as error:
        warn(f"{error}; the program runs without a recording")
        child.become(options.command, changes | {"NVTXBRIDGE_OUTPUT": ""})
    runs.leave_stamp(folder, run_id, len(repeats), job.size if job else 0)
    if job:
        return child.pass_on(_run_rank(options, changes, folder, job.rank, plan))
    status = repeating.run(
        len(repeats), lambda index: child.run(options.command, changes | {"NVTXBRIDGE_RUN": run_id + repeats[index]})
    )
    counts = windows.counts_in(folder, run_id)
    try:
        if plan and counts and not any(count.header.first for count in counts):
            warn(f"nothing was recorded: {plan.shortfall(counts)}")
        elif any(folder.glob(f"{run_id}*{recording.SUFFIX}")):
            common.print_table(report := sites.read_and_save([folder], run_id, folder / run_id), folder)
            if plan:
                plan.warn_of_shortfall(counts)
            else:
                markers.remember(folder, options.command, report)
        else:
            why = _write_fault(folder, run_id) or (status and f"The program {child.ending(status)}")
            warn(f"nothing was recorded. {why or diagnosis.cause(options.command, changes)}")
    except (Error, OSError, MemoryError) as error:
        warn(f"no table: {str(error) or 'out of memory'}")
    return child.pass_on(status)
