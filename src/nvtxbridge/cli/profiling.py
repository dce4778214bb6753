"""Runs a profiler once, and checks what it left: reports, or the cause and the remedy."""

import contextlib
import glob
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from nvtxbridge import _forks, _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child
from nvtxbridge.nsight import agent, commands, discovery, environment, export, failures, macros, mpi


class Profiling:
    def __init__(
        self,
        install: discovery.Install,
        request: commands.Request,
        report: Path,
        command: Sequence[str],
        changes: Mapping[str, str],
        companion: Callable[[], contextlib.AbstractContextManager[Callable[[], None]]] | None = None,
    ) -> None:
        """`companion` is entered around each start of nsys. What it gives is called while that runs."""
        self._between: child.Between = "idle profiler" if companion else "profiler"
        self._companion = companion or (lambda: contextlib.nullcontext(lambda: None))
        self._install, self._request, self._report = install, request, report
        self._changes = dict(changes)
        if install.tool == "nsys" and "mpi" in commands.traced_apis(request):
            self._changes |= {name: os.environ.get(name, value) for name, value in mpi.VARIABLES.items()}
        self._log = ""
        self.lost_agent: agent.Failure | None = None
        self._before: set[tuple[Path, int]] = set()
        self._forks: Path | None = None
        if install.tool == "nsys" and (name := macros.expanded(str(report))):
            self._forks = Path(name).absolute().with_suffix(_forks.SUFFIX)
            # Forked workers record there. A recording knows no capture range.
            if changes and commands.captures_everything(request) and not changes.get("NVTXBRIDGE_WINDOW"):
                self._changes["NVTXBRIDGE_FORKS"] = str(self._forks)
        make = commands.nsys_arguments if install.tool == "nsys" else commands.ncu_arguments
        is_replaced = commands.program_environment(commands.PROFILERS[install.tool], request) is not None
        self._options = make(request, str(report))
        self._program = child.with_variables(command, self._changes) if is_replaced else list(command)
        self._name = command[0]
        self._hiding: list[str] = []
        if install.tool == "nsys" and not _native.missing:
            self._hiding = environment.hiding([*self._options, *request.from_file])

    def _command(self, *own_options: str, ticket: Path | None = None) -> list[str]:
        before = ["--restore"] if self._hiding and commands.inherits_environment(self._request) else []
        if ticket:
            before[:0] = [str(environment.helper_named(self._name, ticket.parent)), "--ticket", str(ticket)]
        elif before:
            before[:0] = [str(environment.helper())]
        return [str(self._install.path), *own_options, *self._options, *before, *self._program]

    def as_shell(self) -> str:
        lines = [f"{name}={shlex.quote(value)}" for name, value in self._changes.items()]
        return " \\\n".join([*lines, *map(shlex.join, filter(None, (self._hiding, self._command())))])

    def _files(self) -> set[tuple[Path, int]]:
        """The profiler may expand macros in the name, and number the reports of repeated captures."""
        stem = macros.as_glob(str(self._report.with_suffix("")))
        patterns = [stem + self._report.suffix, f"{stem}.[0-9]*{self._report.suffix}", f"{stem}.qdstrm"]
        if self._report.suffix == ".ncu-repz":  # an ncu that cannot compress takes that for a part of the name
            patterns.append(f"{stem}.ncu-repz.ncu-rep")
        files = (Path(name) for pattern in patterns for name in glob.glob(pattern))
        return {(file, file.stat().st_mtime_ns) for file in files if file.exists()}

    def _remove_earlier_forks(self) -> None:
        """They belong to the report that this run replaces."""
        if self._forks:
            with contextlib.suppress(OSError):
                for file in self._forks.glob("*.nvtxrec"):
                    file.unlink()
                self._forks.rmdir()

    def _remove_empty_report(self) -> None:
        """The agent of a failed try may have written one, which would be in the next one's way."""
        for file, _ in self._files() - self._before:
            if str(file) == macros.expanded(str(self._report)):  # any other could be another run's
                file.unlink(missing_ok=True)

    def run(self) -> int:
        self._before = self._files()
        self._remove_earlier_forks()
        return self._run_nsys() if self._install.tool == "nsys" else self._run_ncu()

    def _run_nsys(self) -> int:
        def attempt(ticket: Path) -> tuple[int, bool]:
            self._remove_empty_report()
            if not self._hiding:
                ticket.unlink()  # without the helper, the program may begin at any time
            command = [*self._hiding, *self._command(ticket=ticket if self._hiding else None)]
            with self._companion() as meanwhile:
                status = child.run(command, self._changes | {agent.MARK: str(ticket)}, meanwhile, self._between)
            if status < 0 or child.stop_requests:
                return status, False
            return status, agent.was_started(ticket) if ticket.exists() else not self._files() - self._before

        status, self.lost_agent = agent.with_restarts(self._install.path, attempt)
        if self._forks:
            with contextlib.suppress(OSError):
                self._forks.rmdir()  # if all its recordings were withdrawn
        # nsys may give 0 for a program that never ran.
        return status or int(bool(self.lost_agent and not self.lost_agent.running_session))

    def _run_ncu(self) -> int:
        if self._request.has("--log-file", "--page", "--csv", "--print-summary"):
            return child.run(self._command(), self._changes, between="profiler")
        # ncu writes to stdout, among the program's output. From a file its errors can be explained too.
        with tempfile.TemporaryDirectory(prefix="nvtxbridge-") as folder:
            log = Path(folder, "ncu.log")

            def relay() -> None:
                with contextlib.suppress(OSError), log.open(encoding="latin-1", newline="") as opened:
                    opened.seek(len(self._log))
                    news = "".join(opened.read().rpartition("\n")[:2])  # whole lines, to mix with the program's
                    self._log += news
                    if sys.stderr:
                        sys.stderr.buffer.write(news.encode("latin-1"))
                        sys.stderr.flush()

            status = child.run(
                self._command("--log-file", macros.escaped(log)), self._changes, relay, between="profiler"
            )
            relay()
        return status

    def _why_no_report(self, status: int, missed_window: str | None) -> str:
        from nvtxbridge.nsight import doctor

        request = self._request
        wanted = [
            f'{sort} "{name}"'
            for sort, name in (("kernel", request.kernel), ("region", request.region))
            if name is not None
        ]
        if self.lost_agent:
            return self.lost_agent.explain()
        if cause := failures.explain_ncu(self._log):
            return cause
        if missed_window and (status == 0 or self._install.tool == "nsys"):
            return missed_window
        if status < 0:
            return f"{self._install.tool} {child.ending(status)}; the program may still be running"
        if status != 0 and self._install.tool == "ncu" and "cuda" not in doctor.describe_gpu():
            return failures.NO_DRIVER  # ncu says so only on the program's own stderr
        if status != 0:
            return f"the program or {self._install.tool} {child.ending(status)} before anything was profiled"
        if request.focus and (request.kernel is None or request.focus_narrows):
            return f"no GPU kernel was launched from {request.focus}; `nvtxbridge report --by line` lists the lines"
        if wanted:
            which = f" after the {request.skip} skipped" if request.skip else ""
            which += " with that instance's symbol" if request.symbol else ""
            did = "ran" if self._install.tool == "nsys" else f"had a GPU launch{which}"
            return f"no {' in a '.join(wanted)} {did}. Give the whole, exact name; `nvtxbridge record` lists the names"
        if request.launches:
            return "the program did not launch the kernels of that nsys run. Give --top the same program and arguments"
        if self._install.tool == "ncu":
            return "ncu profiled no kernel: the program launched none on an NVIDIA GPU, or the filters match none"
        return "the capture never started, or nsys failed; `nvtxbridge doctor` tests nsys"

    def reports(self, status: int, missed_window: str | None = None) -> list[Path]:
        made = sorted(file for file, _ in self._files() - self._before)
        reports = [file for file in made if file.suffix != ".qdstrm"]
        if made and not reports:
            raise Error(export.explain_raw_stream(self._install, made[0]))
        if not reports:
            raise Error(f"no report: {self._why_no_report(status, missed_window)}")
        if cause := failures.explain_ncu(self._log):
            warn(cause)
        return reports
