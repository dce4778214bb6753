"""Runs a profiler, and checks what it left: a table, or the cause and the remedy."""

import contextlib
import glob
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common, record
from nvtxbridge.nsight import commands, discovery, export, failures, macros

FAILED = 1


class Profiling:
    def __init__(self, install: discovery.Install, request: commands.Request, report: Path, is_rank: bool) -> None:
        self._install, self._request, self._report, self._is_rank = install, request, report, is_rank
        self._log = ""
        self._before = self._files()

    def _files(self) -> set[tuple[Path, int]]:
        """The profiler may expand macros in the name, and number the reports of repeated captures."""
        stem = macros.as_glob(str(self._report.with_suffix("")))
        patterns = (stem + self._report.suffix, f"{stem}.[0-9]*{self._report.suffix}", f"{stem}.qdstrm")
        files = (Path(name) for pattern in patterns for name in glob.glob(pattern))
        return {(file, file.stat().st_mtime_ns) for file in files if file.exists()}

    def run(self, arguments: list[str], command: list[str], changes: Mapping[str, str]) -> int:
        profiler = str(self._install.path)
        if self._install.tool == "nsys" or self._request.has("--log-file", "--page", "--csv", "--print-summary"):
            return child.run([profiler, *arguments, *command], changes)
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

            status = child.run([profiler, "--log-file", str(log), *arguments, *command], changes, relay)
            relay()
        return status

    def _why_no_report(self, status: int) -> str:
        from nvtxbridge.nsight import doctor

        request = self._request
        wanted = [
            f'{sort} "{name}"'
            for sort, name in (("kernel", request.kernel), ("region", request.region))
            if name is not None
        ]
        if cause := failures.explain_ncu(self._log):
            return cause
        if status < 0:
            return f"{self._install.tool} {child.ending(status)}; the program may still be running"
        if status != 0 and self._install.tool == "ncu" and "cuda" not in doctor.describe_gpu():
            return failures.NO_DRIVER  # ncu says so only on the program's own stderr
        if status != 0:
            return f"the program or {self._install.tool} {child.ending(status)} before anything was profiled"
        if wanted:
            which = f" after the {request.skip} skipped" if request.skip else ""
            did = "ran" if self._install.tool == "nsys" else f"had a GPU launch{which}"
            return f"no {' in a '.join(wanted)} {did}. Give the whole, exact name; `nvtxbridge record` lists the names"
        if self._install.tool == "ncu":
            return "ncu profiled no kernel: the program launched none on an NVIDIA GPU, or the filters match none"
        return "the capture never started, or nsys failed; `nvtxbridge doctor` tests nsys"

    def _check(self, status: int) -> list[Path]:
        made = sorted(file for file, _ in self._files() - self._before)
        reports = [file for file in made if file.suffix == self._report.suffix]
        if made and not reports:
            raise Error(export.explain_raw_stream(self._install, made[0]))
        if not reports:
            raise Error(f"no report: {self._why_no_report(status)}")
        if cause := failures.explain_ncu(self._log):
            warn(cause)
        return reports

    def _show(self, reports: list[Path]) -> None:
        if self._install.tool == "ncu" and not importlib.util.find_spec("ncu_report"):
            warn(f"wrote {reports[0]}. For its table here: pip install ncu-report")
            return
        report = common.read(reports)
        if report.rows:
            common.print_table(report, *reports)
        if not report.from_bridge:
            warn(f"{reports[0]} has no range of the bridge. {record.NO_RANGES}")

    def _open(self, report: Path) -> None:
        gui = discovery.find(f"{self._install.tool}-ui")
        quiet = subprocess.DEVNULL
        subprocess.Popen([gui.path, report.absolute()], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)

    def conclude(self, status: int, open_gui: bool) -> int:
        """The program's status, unless that is 0 and there is no report."""
        try:
            reports = self._check(status)
        except Error as error:
            warn(str(error))
            return status or (0 if self._is_rank else FAILED)  # a failing rank would take the others down
        try:
            if not self._is_rank:
                self._show(reports)
            if open_gui:
                self._open(reports[0])
        except (Error, OSError) as error:
            warn(str(error))
        return status
