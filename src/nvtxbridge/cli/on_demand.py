"""`nvtxbridge nsys --on-demand`: a launcher's side of `nvtxbridge capture`."""

import contextlib
import errno
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from nvtxbridge import _constants as c
from nvtxbridge._messages import Error, describe
from nvtxbridge.cli import mailbox
from nvtxbridge.cli.collector import Collector
from nvtxbridge.cli.mailbox import Mailbox, Message
from nvtxbridge.cli.markers import Marker
from nvtxbridge.nsight import discovery, export
from nvtxbridge.report.model.windows import Cadence
from nvtxbridge.report.readers.bridge import step_counts

_IDLE_POLL_S, _TIMING_S = 0.5, 0.3
_LEAST_ROOM = 64 << 20


class Server:
    def __init__(
        self, nsys: discovery.Install, box: Mailbox, rank: int, draft: Path, report_of: Callable[[str], Path]
    ) -> None:
        """nsys writes each report to `draft`. `report_of` gives its place, from the capture's id."""
        self._nsys, self._box, self._draft, self._report_of = nsys, box, draft, report_of
        self._answer = box.join(rank)

    def _tell(self, collector: Collector) -> Message:
        collector.processes.order(c.TELL)
        before, began = {each.header.pid: each.steps for each in collector.processes.living()}, time.monotonic()
        collector.is_over.wait(_TIMING_S)
        collector.processes.order(c.TELL)
        counts, seconds = collector.processes.living(), time.monotonic() - began
        stepping = [each for each in counts if each.steps]
        return {
            "steps": sorted({each.steps for each in stepping}),
            "processes": len(stepping),
            "rate": max(((each.steps - before.get(each.header.pid, 0)) / seconds for each in stepping), default=0),
            "has_marker": any(each.marker for each in counts),
            "repeats": any(each.repeated for each in counts),
            "why": step_counts.why_no_window(counts)[: mailbox.LONGEST_TEXT],
        }

    def _deliver(self, collector: Collector, report: Path) -> None:
        if not self._draft.exists():
            stream = self._draft.with_suffix(".qdstrm")
            raise Error(export.explain_raw_stream(self._nsys, stream) if stream.exists() else "nsys wrote no report")
        files = {file: report.with_suffix(file.suffix) for file in self._draft.parent.glob(f"{self._draft.stem}.*")}
        try:
            report.parent.mkdir(parents=True, exist_ok=True)
            for file, target in files.items():
                shutil.move(file, target)
        except OSError as error:
            for target in files.values():
                target.unlink(missing_ok=True)
            raise Error(f"cannot write {report}: {error.strerror}") from error
        collector.processes.save_beside(report)

    def _capture(self, collector: Collector, request: Message, is_cancelled: Callable[[], bool]) -> Message:
        if shutil.disk_usage(self._draft.parent).free < _LEAST_ROOM:
            raise OSError(errno.ENOSPC, "nsys needs room for its events", str(self._draft.parent.parent))
        try:
            if request["action"] == "steps":
                collector.processes.order(c.TAKE_STEPS, int(request["first"]), int(request["count"]))
                collector.collect_steps(self._draft, is_cancelled=is_cancelled)
            else:
                collector.collect_seconds(self._draft, float(request["seconds"]), is_cancelled)
            if is_cancelled():
                raise Error("the capture was cancelled")
            if collector.is_over.is_set() and not self._draft.exists():
                raise Error("the job has ended before the window")
            report = self._answer.with_name(f"trial.{self._answer.name}.nsys-rep")
            self._deliver(collector, report := report if request.get("is_trial") else self._report_of(request["run"]))
        finally:
            for file in self._draft.parent.glob(f"{self._draft.stem}.*nsys-rep"):
                file.unlink()
        return {"report": str(report.absolute()), "is_cut": collector.is_over.is_set()}

    def _do(self, collector: Collector, request: Message, is_cancelled: Callable[[], bool]) -> Message:
        """No fault may reach the launcher, whose end would end the job."""
        try:
            if request["action"] == "marker":
                marker = Marker(request["marker"], Cadence(0, int(request["each"])))
                collector.processes.order(c.USE_MARKER, marker=marker)
            if request["action"] in ("tell", "marker"):
                return self._tell(collector)
            return self._capture(collector, request, is_cancelled)
        except OSError as error:
            return {"error": f"{error.filename}: {error.strerror}"}
        except Exception as error:
            return {"error": (str(error) if isinstance(error, Error) else describe(error))[: mailbox.LONGEST_TEXT]}

    def _reply(self, message: Message) -> None:
        with contextlib.suppress(OSError):
            mailbox.write(self._answer, message)

    def _serve_one(self, collector: Collector, request: Message) -> Message:
        cancelled, pulse = threading.Event(), mailbox.Pulse()
        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(self._do, collector, request, cancelled.is_set)
            while not wait([work], mailbox.POLL_S).done:
                self._reply({"id": request["id"]})
                newest = mailbox.read(self._box.request)
                if not pulse.is_alive(newest) or (newest and newest.get("id") != request["id"]):
                    cancelled.set()
        return {"id": request["id"], "result": work.result()}

    def serve(self, collector: Collector) -> None:
        answer: Message = {}
        self._reply(answer)
        while not collector.is_over.wait(_IDLE_POLL_S):
            request = mailbox.read(self._box.request) or {}
            if request.get("id") not in (None, answer.get("id")):
                self._reply(answer := self._serve_one(collector, request))
        self._reply(answer | {"has_ended": True})
