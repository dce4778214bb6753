"""`nvtxbridge nsys` and `nvtxbridge ncu`, up to the profiler's start. results.py takes it from there."""

import argparse
import itertools
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from nvtxbridge import _environment, _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common, results, splitting
from nvtxbridge.nsight import commands, discovery, macros
from nvtxbridge.nsight.commands import NCU, NSYS, Profiler
from nvtxbridge.report import runs

_PROFILERS = {"nsys": NSYS, "ncu": NCU}


def split(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """The words for argparse, and the ones that a launcher hands on."""
    if not words or words[0] not in ("record", *_PROFILERS):
        return words, {}
    verb, *rest = words
    profiler = _PROFILERS.get(verb)
    with_value, switches = {"-o", "--output"}, {"-h", "--help"}
    if profiler:
        with_value |= {"--region", "--ranks", "--kernel", "--skip", "--count", *["--export"] * (profiler is NCU)}
        switches |= {"--dry-run", "--open"}
    own, handed_on, command = splitting.divide(rest, with_value, switches, profiler)
    if profiler is NSYS and command[:1] == ["profile"] and not shutil.which("profile"):  # nsys's own verb, by habit
        more = splitting.divide(command[1:], with_value, switches, profiler)
        own, handed_on, command = own + more.own, handed_on + more.profiler, more.command
    return [verb, *own], {"profiler_options": handed_on, "command": command}


def _rank_list(text: str) -> list[range]:
    spans = [re.fullmatch(r"(\d+)(?:-(\d+))?", part.strip()) for part in text.split(",")]
    ranks = [range(int(span[1]), int(span[2] or span[1]) + 1) for span in spans if span]
    if len(ranks) < len(spans) or not all(ranks):
        raise argparse.ArgumentTypeError(f"{text} is not a list of ranks such as 0,4-7")
    return ranks


def _name(text: str) -> str:
    if not text:  # as from a shell variable that is not set
        raise argparse.ArgumentTypeError("the name is empty")
    return text


def _boolean(text: str) -> bool:
    return splitting.BOOLEANS.index(text.lower()) % 2 == 1


def add_parser(verbs: common.Verbs) -> None:
    for profiler, product in ((NSYS, "Nsight Systems"), (NCU, "Nsight Compute")):
        parser = common.add_verb(verbs, profiler.name, run, f"run a program under {product}, and print its table")
        parser.usage = f"%(prog)s [options] [{profiler.name}'s options] [--] PROGRAM [ARGUMENT ...]"
        parser.epilog = (
            f"Other options go to {profiler.name}. After an unusual one without =, put -- before the program."
        )
        parser.set_defaults(profiler=profiler, kernel=None, skip=None, count=None)
        add = parser.add_argument
        spellings = ["-o", "--output", *["--export"] * (profiler is NCU)]
        add(*spellings, metavar="FILE", help=f"the report (default: a new file in {common.DEFAULT_FOLDER})")
        add(
            "-f",
            "--force-overwrite",
            nargs="?",
            const=True,
            type=_boolean,
            metavar="true|false",
            help="replace an existing report",
        )
        add("--region", metavar="NAME", type=_name, help="profile only this region")
        if profiler is NCU:
            add("--kernel", metavar="NAME", type=_name, help="profile only the kernel with this name")
            add("--skip", metavar="N", type=common.at_least(0), help="leave out the first N matching launches")
            add("--count", metavar="N", type=common.at_least(1), help="profile at most N launches")
        add(
            "--ranks", metavar="LIST", type=_rank_list, help="under mpirun or srun, the ranks to profile, such as 0,4-7"
        )
        add("--dry-run", action="store_true", help="print the environment and the command, and run nothing")
        add("--open", action="store_true", help="start the GUI on the report")
        common.add_settings(parser, without=["output"])


def _find(profiler: Profiler) -> discovery.Install:
    try:
        return discovery.find(profiler.name)
    except discovery.NotFound as error:
        raise Error(
            f"{error.summary}. {error.remedy} (`nvtxbridge which {profiler.name}` lists where it looked). "
            "`nvtxbridge record` needs no profiler"
        ) from error


def _folder_of_runs(output: str | None) -> str | None:
    """None if the user named the report."""
    if not output:
        return common.DEFAULT_FOLDER
    return output if os.path.isdir(output) or output.endswith(("/", os.sep)) else None


def _report_path(options: argparse.Namespace, job: _native.Job | None, run_id: str) -> Path:
    suffix, output = options.profiler.suffix, options.output
    if folder := _folder_of_runs(output):
        program, run = map(runs.as_file_name, (os.path.basename(options.command[0]), run_id))
        output = os.path.join(folder, os.path.join(run, program) if job else f"{program}-{run}")
    rank = f".rank{job.rank}" if job and not macros.has_rank(output) else ""
    return Path(output.removesuffix(suffix) + rank + suffix)


def _check_output(report: Path, request: commands.Request) -> None:
    """Given an existing name, nsys would run the whole program and then leave the report in /tmp."""
    if folder := macros.expanded(str(report.parent)):
        common.prepare_folder(Path(folder))
    if not (name := macros.expanded(str(report))):
        return
    report = Path(name)
    repeats = any(option.startswith(("repeat", "--capture-range-end=repeat")) for option in request.options)
    numbered = (report.with_suffix(f".{number}{report.suffix}") for number in itertools.count(1))
    series = list(itertools.takewhile(os.path.lexists, numbered)) if repeats else []
    for file in (report, report.with_suffix(".qdstrm"), *series):
        if os.path.lexists(file) and not request.force:
            what = f"it and the rest up to {series[-1].name}" if file in series[:-1] else "it"
            raise Error(f"{file} exists; choose another -o, or pass -f to replace {what}")
    for file in series:  # nsys would number on after them
        file.unlink()


def run(options: argparse.Namespace) -> int:
    profiler: Profiler = options.profiler
    child.check_program(options.command)
    job = _native.current_job()
    if options.ranks and not job:
        raise Error(
            f"--ranks needs the launcher inside the job: mpirun -n 4 nvtxbridge {profiler.name} --ranks 0 PROGRAM"
        )
    first_rank = min((span.start for span in options.ranks or ()), default=0)
    if job and 0 < job.size <= first_rank:
        raise Error(f"--ranks names none of this job's {job.size} ranks")
    if job and options.ranks and not any(job.rank in span for span in options.ranks):
        if options.dry_run:
            print(shlex.join(options.command))
            return 0
        child.become(options.command, {})
    install = _find(profiler)
    if _native.missing:
        warn(f"kernels keep their own names: {_native.missing}")
    changes = {} if _native.missing else common.launch_environment(options, job)
    settings = {**os.environ, **changes}
    request = commands.Request(
        options=options.profiler_options,
        domain=settings.get("NVTXBRIDGE_DOMAIN") or "nvtxbridge",
        region=options.region,
        kernel=options.kernel,
        skip=options.skip,
        count=options.count,
        force=bool(options.force_overwrite),
    )
    if settings.get("NVTXBRIDGE_CAPTURE") and options.region is None:
        request.options += commands.waiting_for_cuda_profiler(profiler, request)
    run_id = changes.get("NVTXBRIDGE_RUN") or _environment.new_run_id()
    report = _report_path(options, job, run_id)
    arguments = (commands.nsys_arguments if profiler is NSYS else commands.ncu_arguments)(request, str(report))
    if options.dry_run:
        lines = [f"{name}={shlex.quote(value)}" for name, value in changes.items()]
        print(" \\\n".join([*lines, shlex.join([str(install.path), *arguments, *options.command])]))
        return 0
    _check_output(report, request)
    if folder := macros.expanded(_folder_of_runs(options.output) or ""):
        runs.leave_stamp(Path(folder), run_id)
    outcome = results.Profiling(install, request, report, is_rank=job is not None)
    status = outcome.run(arguments, options.command, changes)
    return child.pass_on(outcome.conclude(status, open_gui=options.open and (not job or job.rank == first_rank)))
