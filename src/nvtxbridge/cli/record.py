import argparse
import os
from pathlib import Path

from nvtxbridge import _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common
from nvtxbridge.report import runs
from nvtxbridge.report.readers import recording

NO_RANGES = (
    "The program launched nothing that the bridge knows, or the settings hid it; "
    "`nvtxbridge doctor PROGRAM` tells whether its Kokkos loads tools"
)


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "record", run, "run a program with the recording on, and print its table")
    parser.usage = "%(prog)s [-o DIR] [settings] [--] PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "-o", "--output", metavar="DIR", help=f"the recording's folder (default: {common.DEFAULT_FOLDER})"
    )
    common.add_settings(parser, without=["output"])


def run(options: argparse.Namespace) -> int:
    child.check_program(options.command)
    job = _native.current_job()
    folder = Path(options.output or os.environ.get("NVTXBRIDGE_OUTPUT") or common.DEFAULT_FOLDER)
    changes = common.launch_environment(options, job) | {"NVTXBRIDGE_OUTPUT": str(folder.absolute())}
    try:
        common.prepare_folder(folder)
    except Error as error:
        warn(f"{error}; the program runs without a recording")
        child.become(options.command, changes | {"NVTXBRIDGE_OUTPUT": ""})
    run_id = changes["NVTXBRIDGE_RUN"]
    runs.leave_stamp(folder, run_id)
    if job:
        child.become(options.command, changes)
    status = child.run(options.command, changes)
    try:
        if any(folder.glob(f"{run_id}*{recording.SUFFIX}")):
            common.print_table(common.read([folder], run_id), folder)
        else:
            warn(f"nothing was recorded. {f'The program {child.ending(status)}' if status else NO_RANGES}")
    except (Error, OSError) as error:
        warn(f"no table: {error}")
    return child.pass_on(status)
