"""What `nvtxbridge nsys` and `nvtxbridge ncu` add to a profiler's run for `--steps` and `--on-demand`."""

import contextlib
import itertools
import os
import shlex
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from nvtxbridge._messages import Error, describe, warn
from nvtxbridge.cli import mailbox, windows
from nvtxbridge.cli.collector import Collector, Processes
from nvtxbridge.cli.on_demand import Server
from nvtxbridge.nsight import commands, discovery, macros
from nvtxbridge.report.readers.bridge import step_counts


class Windowed:
    def __init__(self, plan: windows.Plan, install: discovery.Install, request: commands.Request, folder: Path) -> None:
        """It adds to the request. `folder` is a temporary one."""
        self.plan, self._install, self._request, self._folder = plan, install, request, folder
        self._server: Server | None = None
        self.draft = folder / "window.nsys-rep"
        others = [names[-1] for names in commands.CHOOSING_A_PART[install.tool] if request.has(*names)]
        if others or request.region is not None:
            own = "--on-demand" if plan.is_on_demand else "--steps"
            raise Error(f"{own} chooses what is collected, so it cannot go with {others[0] if others else '--region'}")
        if install.tool == "nsys" and not request.has("--session-new"):
            request.options.append(f"--session-new=nvtxbridge-{os.urandom(6).hex()}")
        if plan.first != 1:
            request.options += ["--start-later=true"] if install.tool == "nsys" else ["--profile-from-start", "off"]

    @property
    def variables(self) -> dict[str, str]:
        return windows.variables(self.plan, self._install.tool, self._folder)

    def listen(self, folder: Path, run: str, rank: int, report_of: Callable[[str, int], Path]) -> None:
        """`report_of` takes a capture's id and a number, which changes the name, and gives a path with macros."""

        def free_name(capture: str) -> Path:
            reports = (Path(macros.expanded(str(report_of(capture, n))) or "") for n in itertools.count(1))
            return next(report for report in reports if not os.path.lexists(report))

        box = mailbox.Mailbox(folder / f"{run}{mailbox.SUFFIX}")
        self._server = Server(self._install, box, rank, self.draft, free_name)

    def _work(self, collector: Collector) -> None:
        try:
            if self._server:
                self._server.serve(collector)
            else:
                collector.collect_steps(has_started=self.plan.first == 1)
                collector.refuse_later_windows()
        except Exception as error:
            warn(f"{error if isinstance(error, Error) else describe(error)}; the program goes on")

    @contextlib.contextmanager
    def companion(self) -> Iterator[Callable[[], None]]:
        """The thread starts only once the launcher has blocked the signals that it passes on."""
        collector = Collector(self._install, self._request, self._folder)
        thread = threading.Thread(target=self._work, args=(collector,), daemon=True)
        try:
            yield lambda: None if thread.ident else thread.start()
        finally:
            collector.is_over.set()
            if thread.ident:
                thread.join()
            elif self._server:
                self._server.serve(collector)

    def finish(self, reports_of: Callable[[str | None], list[Path]], is_first_rank: bool) -> list[Path]:
        """`reports_of` takes the cause, should there be none."""
        shortfall = self.plan.shortfall(windows.counts_in(self._folder))
        try:
            reports = reports_of(shortfall)
            if self._install.tool == "nsys":
                Processes(self._folder).save_beside(reports[0])
            if shortfall and is_first_rank:
                warn(shortfall)
            return reports
        finally:
            for file in self._folder.glob(f"*{step_counts.SUFFIX}"):
                file.unlink()


def invite(folder: Path, default: str) -> None:
    place = "" if folder == Path(default) else f" {shlex.quote(str(folder))}"
    warn(f"nothing is collected until you run: nvtxbridge capture{place} --steps 5")
