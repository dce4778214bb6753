"""`nvtxbridge nsys` and `nvtxbridge ncu`: their options, and the names of their reports."""

import argparse
import contextlib
import functools
import glob
import itertools
import os
import re
import shlex
import tempfile
from pathlib import Path

from nvtxbridge import _environment, _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common, focus, markers, profiling, repeating, results, settings, sites, top, windows
from nvtxbridge.cli.windowed import Windowed, invite
from nvtxbridge.nsight import commands, discovery, macros, metrics, mpi
from nvtxbridge.nsight.commands import NCU, NSYS, Profiler
from nvtxbridge.report import runs

FAILED = 1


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
    return commands.BOOLEANS.index(text.lower()) % 2 == 1


def add_parser(verbs: common.Verbs) -> None:
    for profiler, product in ((NSYS, "Nsight Systems"), (NCU, "Nsight Compute")):
        parser = common.add_verb(verbs, profiler.name, run, f"run a program under {product}, and print its table")
        parser.usage = f"%(prog)s [options] [{profiler.name}'s options] [--] PROGRAM [ARGUMENT ...]"
        parser.epilog = (
            f"Other options go to {profiler.name}. After an unusual one without =, put -- before the program."
        )
        parser.set_defaults(
            profiler=profiler, repeat=1, kernel=None, skip=None, count=None, inside=False, top=None, metrics=False
        )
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
        windows.add_option(parser)
        if profiler is NCU:
            add(
                "--kernel",
                metavar="NAME",
                type=_name,
                help="profile only this kernel or instance, or the launches from FILE:LINE",
            )
            add("--skip", metavar="N", type=common.at_least(0), help="leave out the first N matching launches")
            add("--count", metavar="N", type=common.at_least(1), help="profile at most N launches")
            add("--inside", action="store_true", help="also show each kernel's costliest source lines and its regions")
            add(
                "--top",
                metavar="N",
                type=common.at_least(1),
                help="study the N costliest kernels of the newest nsys run",
            )
        else:
            add("--metrics", action="store_true", help="also sample the GPU's counters")
            add("--on-demand", action="store_true", help="collect nothing until `nvtxbridge capture` asks")
            repeating.add_option(parser)
        add(
            "--ranks", metavar="LIST", type=_rank_list, help="under mpirun or srun, the ranks to profile, such as 0,4-7"
        )
        add("--dry-run", action="store_true", help="print the environment and the command, and run nothing")
        add("--open", action="store_true", help="start the GUI on the report")
        settings.add_flags(parser, without=["output"])


def _find(profiler: Profiler) -> discovery.Install:
    try:
        return discovery.find(profiler.name)
    except discovery.NotFound as error:
        raise Error(
            f"{error.summary}. {error.remedy} (`nvtxbridge which {profiler.name}` lists where it looked). "
            "`nvtxbridge record` needs no profiler"
        ) from error


def _folder_of_runs(output: str | None) -> str | None:
    """As the profiler must be given it, or None if the user named the report."""
    if not output:
        return common.DEFAULT_FOLDER
    if os.path.isdir(output):
        return macros.escaped(output)
    return output if output.endswith(("/", os.sep)) else None


def _report_path(options: argparse.Namespace, job: _native.Job | None, run_id: str, repeat: str) -> Path:
    output, suffixes = options.output, options.profiler.suffixes
    if folder := _folder_of_runs(output):
        program, run = map(runs.as_file_name, (os.path.basename(options.command[0]), run_id))
        output = os.path.join(folder, os.path.join(run, program) if job else f"{program}-{run}")
    suffix = next(filter(output.endswith, suffixes), suffixes[0])
    # Only the job's own variable counts: under mpirun in a Slurm job, a node's ranks share one SLURM_PROCID.
    rank = f".rank{job.rank}" if job and not macros.has_variable(output, job.rank_variable) else ""
    return Path(macros.anchored(output.removesuffix(suffix) + repeat + rank + suffix))


def _check_output(report: Path, request: commands.Request) -> None:
    """Given an existing name, nsys would run the whole program and then leave the report in /tmp."""
    if folder := macros.expanded(str(report.parent)):
        common.prepare_folder(Path(folder))
    if not (name := macros.expanded(str(report))):
        return
    report = Path(name)
    repeats = (request.value("--capture-range-end") or "").startswith("repeat")
    numbered = (report.with_suffix(f".{number}{report.suffix}") for number in itertools.count(1))
    series = list(itertools.takewhile(os.path.lexists, numbered)) if repeats else []
    for file in (report, report.with_suffix(".qdstrm"), *series):
        if os.path.lexists(file) and not request.force:
            what = f"it and the rest up to {series[-1].name}" if file in series[:-1] else "it"
            raise Error(f"{file} exists; choose another -o, or pass -f to replace {what}")
    for file in series:  # nsys would number on after them
        file.unlink()


def _clear_earlier_repeats(whole: Path, force: bool) -> None:
    """`report NAME` would mix an earlier run of that name, with or without repeats, into this one."""
    if not (name := macros.expanded(str(whole))):
        return
    whole = Path(name)
    pattern = re.compile(rf"{re.escape(whole.stem)}(\.rep\d+)?\.(nsys-rep|sqlite)")
    for file in sorted(whole.parent.glob(f"{glob.escape(whole.stem)}.*")):
        if pattern.fullmatch(file.name):
            if not force:
                raise Error(f"{file} exists; choose another -o, or pass -f to replace it and its repeats")
            file.unlink()


def _first_rank(options: argparse.Namespace, job: _native.Job | None) -> int:
    if options.ranks and not job:
        example = f"mpirun -n 4 nvtxbridge {options.profiler.name} --ranks 0 PROGRAM"
        raise Error(f"--ranks needs the launcher inside the job: {example}")
    first = min((span.start for span in options.ranks or ()), default=0)
    if job and 0 < job.size <= first:
        raise Error(f"--ranks names none of this job's {job.size} ranks")
    return first


def _request(options: argparse.Namespace) -> commands.Request:
    request = commands.Request(
        options.profiler_options, region=options.region, kernel=options.kernel, skip=options.skip, count=options.count
    )
    request.inside = options.inside
    choices = (options.kernel, options.region, options.skip, options.count, options.steps)
    if options.top and any(each is not None for each in choices):
        raise Error(
            "--top chooses the launches itself, so it cannot go with --kernel, --region, --skip, --count or --steps"
        )
    # These two are the launcher's own, but nsys's command file may hold them too.
    options.output = options.output or request.value("-o", "--output")
    request.force = options.force_overwrite
    if options.force_overwrite is None:
        request.force = commands.is_true(request.value("-f", "--force-overwrite") or "")
    environ = commands.program_environment(options.profiler, request) or os.environ
    variables = {**environ, **settings.chosen(options)}
    request.domain = variables.get("NVTXBRIDGE_DOMAIN") or request.domain
    if variables.get("NVTXBRIDGE_CAPTURE") and options.region is None:
        request.options += commands.waiting_for_cuda_profiler(options.profiler, request)
    return request


def _variables(options: argparse.Namespace, request: commands.Request) -> dict[str, str]:
    replaced = commands.program_environment(options.profiler, request)
    if replaced is None:
        return settings.launch_environment(options, os.environ)
    own = {name: value for name, value in replaced.items() if name.startswith("NVTXBRIDGE_")}
    return own | settings.launch_environment(options, replaced)


def _run_on_demand(
    options: argparse.Namespace, job: _native.Job | None, run_id: str, windowed: Windowed, once: profiling.Profiling
) -> int:
    """Each capture is a run of its own or, where the user has named the report, has a number in that name."""
    shared = macros.expanded(_folder_of_runs(options.output) or "")
    if not (name := macros.expanded(str(_report_path(options, job, run_id, "")))):
        raise Error("--on-demand needs an -o without macros such as %p, which only nsys can expand")
    common.prepare_folder(folder := Path(shared) if shared else Path(name).parent)

    def report_of(capture: str, number: str) -> Path:
        if shared:
            runs.leave_stamp(folder, capture, ranks=job.size if job else 0)
        return _report_path(options, job, capture, "" if shared else number)

    if shared:
        runs.leave_stamp(folder, run_id, ranks=job.size if job else 0)
    windowed.listen(folder, runs.as_file_name(run_id), job.rank if job else 0, report_of)
    if not job or job.rank == _first_rank(options, job):
        invite(folder, common.DEFAULT_FOLDER)
    status = once.run()
    if once.lost_agent:
        warn(once.lost_agent.explain())
    return status


def run(options: argparse.Namespace) -> int:
    with contextlib.ExitStack() as stack:
        status = _run(options, stack)
    return child.pass_on(status)


def _run(options: argparse.Namespace, stack: contextlib.ExitStack) -> int:
    profiler: Profiler = options.profiler
    child.check_program(options.command)
    job = _native.current_job()
    first_rank = _first_rank(options, job)
    if job and options.ranks and not any(job.rank in span for span in options.ranks):
        if options.dry_run:
            print(shlex.join(options.command))
            return 0
        child.become(options.command, {})
    install = _find(profiler)
    if _native.missing:
        stored = ", and the report stores the whole environment" * (profiler is commands.NSYS)
        warn(f"kernels keep their own names{stored}: {_native.missing}")
    request = _request(options)
    if profiler is NSYS:
        request.mpi = mpi.implementation(options.command, is_in_job=job is not None)
    if options.metrics and (not job or job.rank == first_rank):  # a GPU's counters serve one nsys at a time
        request.options += metrics.options(install, request)
    folder = Path(name) if (name := macros.expanded(_folder_of_runs(options.output) or "")) else None
    run_id = settings.run_id(job, folder)
    repeats = repeating.suffixes(options.repeat, job)
    whole = _report_path(options, job, run_id, "")
    changes = {} if _native.missing else _variables(options, request)
    studied: list[Path] = []
    if options.top:
        folders = [folder or whole.parent, Path(common.DEFAULT_FOLDER), Path()]
        studied.append(top.newest_profile(folders, job.rank if job else None))
        request.launches, request.launches_before = top.choose(studied[0], options.top)
    if changes and (request.inside or options.top):
        changes |= _environment.for_line_tables()
    if changes:
        changes |= focus.aim(request, sites.are_on(options), whole.parent)
    home, windowed = folder or Path(macros.expanded(str(whole.parent)) or ""), None
    if plan := windows.plan(options, [home, Path(common.DEFAULT_FOLDER)], changes):
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="nvtxbridge-", ignore_cleanup_errors=True))
        windowed = Windowed(plan, install, request, Path(scratch))
    changes |= windowed.variables if windowed else windows.variables(None, profiler.name, home)
    reports = [_report_path(options, job, run_id, repeat) for repeat in repeats]
    if windowed and options.on_demand:
        reports = [Path(macros.escaped(windowed.draft))]
    profilings = [
        profiling.Profiling(
            install,
            request,
            report,
            options.command,
            changes and changes | {"NVTXBRIDGE_RUN": run_id + repeat},
            windowed.companion if windowed else None,
        )
        for report, repeat in zip(reports, repeats, strict=True)
    ]
    if options.dry_run:
        print("\n".join(each.as_shell() for each in profilings))
        return 0
    if windowed and options.on_demand:
        return _run_on_demand(options, job, run_id, windowed, profilings[0])
    if len(repeats) > 1:
        _clear_earlier_repeats(whole, request.force)
    for report in reports:
        _check_output(report, request)
    if folder:
        runs.leave_stamp(folder, run_id, len(repeats), job.size if job else 0)
    made: list[Path] = []
    is_first_rank = not job or job.rank == first_rank

    def once(index: int) -> int:
        status = profilings[index].run()
        try:
            reports_of = functools.partial(profilings[index].reports, status)
            made.extend(windowed.finish(reports_of, is_first_rank) if windowed else reports_of())
        except Error as error:
            warn(str(error))
            return status or (0 if job else FAILED)  # a failing rank would take the others down
        return status

    status = repeating.run(len(repeats), once)
    try:
        report_read = None
        if made and not job:
            report_read = results.show([*made, *studied], options.command, changes, request.inside)
        elif made and profiler is NSYS and sites.are_on(options):
            report_read = sites.save_for_rank(made, made[0].with_suffix(""))
        if profiler is NSYS and is_first_rank and commands.captures_everything(request) and not windowed:
            markers.remember(home, options.command, report_read)
        if made and options.open and is_first_rank:
            results.open_gui(profiler.name, made[0])
    except (Error, OSError, MemoryError) as error:
        warn(str(error) or "no table: out of memory")
    return status
