"""`nvtxbridge nsys` and `nvtxbridge ncu`: their options, and the names of their reports."""

import argparse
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
        spellings = ["-o", "--output", "--export"] if profiler is NCU else ["-o", "--output"]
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


def _is_first_rank(options: argparse.Namespace, job: _native.Job | None) -> bool:
    """Of those that are profiled. It does what only one of them should."""
    if options.ranks and not job:
        example = f"mpirun -n 4 nvtxbridge {options.profiler.name} --ranks 0 PROGRAM"
        raise Error(f"--ranks needs the launcher inside the job: {example}")
    first = min((span.start for span in options.ranks or ()), default=0)
    if job and 0 < job.size <= first:
        raise Error(f"--ranks names none of this job's {job.size} ranks")
    return not job or job.rank == first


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


class _Launch:
    """One command, in one rank. Making it checks the options and starts nothing."""

    def __init__(self, options: argparse.Namespace, job: _native.Job | None, is_first_rank: bool) -> None:
        self._options, self._job, self._is_first_rank = options, job, is_first_rank
        self._install = _find(options.profiler)
        if _native.missing:
            stored = ", and the report stores the whole environment" if options.profiler is NSYS else ""
            warn(f"kernels keep their own names{stored}: {_native.missing}")
        self._request = request = _request(options)
        if options.profiler is NSYS:
            request.mpi = mpi.implementation(options.command, is_in_job=job is not None)
        if options.metrics and is_first_rank:  # a GPU's counters serve one nsys at a time
            request.options += metrics.options(self._install, request)
        self._folder = Path(name) if (name := macros.expanded(_folder_of_runs(options.output) or "")) else None
        self._run_id = settings.run_id(job, self._folder)
        self._repeats = repeating.suffixes(options.repeat, job)
        self._whole = self._report()
        self._home = self._folder or Path(macros.expanded(str(self._whole.parent)) or "")
        self._changes = {} if _native.missing else _variables(options, request)
        self._studied: list[Path] = []
        self._choose_kernels()

    def _report(self, repeat: str = "") -> Path:
        return _report_path(self._options, self._job, self._run_id, repeat)

    def _choose_kernels(self) -> None:
        options, request = self._options, self._request
        if options.top:
            folders = [self._folder or self._whole.parent, Path(common.DEFAULT_FOLDER), Path()]
            self._studied.append(top.newest_profile(folders, self._job.rank if self._job else None))
            request.launches, request.launches_before = top.choose(self._studied[0], options.top)
        if self._changes and (request.inside or options.top):
            self._changes |= _environment.for_line_tables()
        if self._changes:
            self._changes |= focus.aim(request, sites.are_on(options), self._whole.parent)

    def _leave_stamp(self, run_id: str) -> None:
        if self._folder:
            runs.leave_stamp(self._folder, run_id, len(self._repeats), self._job.size if self._job else 0)

    def run(self) -> int:
        if plan := windows.plan(self._options, [self._home, Path(common.DEFAULT_FOLDER)], self._changes):
            with tempfile.TemporaryDirectory(prefix="nvtxbridge-", ignore_cleanup_errors=True) as scratch:
                return self._run(Windowed(plan, self._install, self._request, Path(scratch)))
        return self._run(None)

    def _run(self, windowed: Windowed | None) -> int:
        options = self._options
        self._changes |= windowed.variables if windowed else windows.variables(None, self._install.tool, self._home)
        reports = list(map(self._report, self._repeats))
        if windowed and options.on_demand:
            reports = [Path(macros.escaped(windowed.draft))]
        profilings = [
            profiling.Profiling(
                self._install,
                self._request,
                report,
                options.command,
                self._changes and self._changes | {"NVTXBRIDGE_RUN": self._run_id + repeat},
                windowed.companion if windowed else None,
            )
            for report, repeat in zip(reports, self._repeats, strict=True)
        ]
        if options.dry_run:
            print("\n".join(each.as_shell() for each in profilings))
            return 0
        if windowed and options.on_demand:
            return self._run_on_demand(windowed, profilings[0])
        if len(reports) > 1:
            _clear_earlier_repeats(self._whole, self._request.force)
        for report in reports:
            _check_output(report, self._request)
        return self._run_repeats(profilings, windowed)

    def _run_on_demand(self, windowed: Windowed, once: profiling.Profiling) -> int:
        """Each capture is a run of its own or, where the user has named the report, has a number in that name."""
        if not macros.expanded(str(self._whole)):
            raise Error("--on-demand needs an -o without macros such as %p, which only nsys can expand")
        common.prepare_folder(self._home)

        def report_of(capture: str, number: int) -> Path:
            self._leave_stamp(capture)
            return _report_path(self._options, self._job, capture, "" if self._folder and number == 1 else f".{number}")

        self._leave_stamp(self._run_id)
        windowed.listen(self._home, runs.as_file_name(self._run_id), self._job.rank if self._job else 0, report_of)
        if self._is_first_rank:
            invite(self._home, common.DEFAULT_FOLDER)
        status = once.run()
        if once.lost_agent:
            warn(once.lost_agent.explain())
        return status

    def _run_repeats(self, profilings: list[profiling.Profiling], windowed: Windowed | None) -> int:
        made: list[Path] = []

        def once(index: int) -> int:
            status = profilings[index].run()
            try:
                reports_of = functools.partial(profilings[index].reports, status)
                made.extend(windowed.finish(reports_of, self._is_first_rank) if windowed else reports_of())
            except Error as error:
                warn(str(error))
                return status or (0 if self._job else FAILED)  # a failing rank would take the others down
            return status

        self._leave_stamp(self._run_id)
        status = repeating.run(len(profilings), once)
        try:
            if made:
                self._show(made, is_whole_run=not windowed and commands.captures_everything(self._request))
        except (Error, OSError, MemoryError) as error:
            warn(str(error) or "no table: out of memory")
        return status

    def _show(self, made: list[Path], is_whole_run: bool) -> None:
        options, report = self._options, None
        if not self._job:
            report = results.show([*made, *self._studied], options.command, self._changes, self._request.inside)
        elif options.profiler is NSYS and sites.are_on(options):
            report = sites.save_for_rank(made, made[0].with_suffix(""))
        if self._is_first_rank and options.profiler is NSYS and is_whole_run:
            markers.remember(self._home, options.command, report)
        if self._is_first_rank and options.open:
            results.open_gui(options.profiler.name, made[0])


def run(options: argparse.Namespace) -> int:
    child.check_program(options.command)
    job = _native.current_job()
    is_first_rank = _is_first_rank(options, job)
    if job and options.ranks and not any(job.rank in span for span in options.ranks):
        if options.dry_run:
            print(shlex.join(options.command))
            return 0
        child.become(options.command, {})
    return child.pass_on(_Launch(options, job, is_first_rank).run())
