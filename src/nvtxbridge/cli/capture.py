"""`nvtxbridge capture`: takes a window of a job that runs under `nvtxbridge nsys --on-demand`."""

import argparse
import contextlib
import math
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from nvtxbridge import _environment
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common, mailbox, markers, sites
from nvtxbridge.cli.mailbox import Mailbox, Message
from nvtxbridge.cli.markers import Marker

_NOTICE_S = 2
"""How long an order may take to reach all ranks."""
_FIRST_RANGES_S, _LONG_WAIT_S = 60, 30
_TRIALS_S = (1, 4, 16)


def _seconds(text: str) -> float:
    if not 0 < (seconds := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a time above 0")
    return seconds


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "capture", run, "profile a moment of a job that runs under nsys --on-demand")
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        nargs="?",
        default=common.DEFAULT_FOLDER,
        help=f"the one that the job writes to (default: {common.DEFAULT_FOLDER})",
    )
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--steps", metavar="N", type=common.at_least(1), help="capture the next N steps")
    add("--seconds", metavar="S", type=_seconds, help="capture this long")
    parser.add_argument("--marker", metavar="NAME", help="from now on, count steps by this range or mark")


def _has_ended(box: Mailbox) -> bool:
    return all((mailbox.read(file) or {}).get("has_ended") for file in box.answers())


def _find(folder: Path) -> Mailbox:
    found = [folder] if folder.suffix == mailbox.SUFFIX and folder.is_dir() else folder.glob(f"*{mailbox.SUFFIX}")
    boxes = [Mailbox(each) for each in sorted(found, key=lambda each: each.stat().st_mtime_ns, reverse=True)]
    if not boxes:
        raise Error(f"no job writes to {folder}; start one with `nvtxbridge nsys --on-demand PROGRAM`")
    if not (running := [box for box in boxes if box.is_own and not _has_ended(box)]):
        boxes[0].check_owner()
        raise Error(f"the job {boxes[0].folder.stem} has ended")
    if running[1:]:
        others = ", ".join(str(box.folder) for box in running[1:4])
        warn(f"capturing the newest job, {running[0].folder.stem}. For another one, give its folder: {others}")
    return running[0]


class _Job:
    def __init__(self, box: Mailbox) -> None:
        self._box = box

    @contextlib.contextmanager
    def reserved(self) -> Iterator[None]:
        import fcntl  # late: Windows has none

        with (self._box.folder / "lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error("another capture of this job is under way; try again when it has ended") from None
            except OSError:
                pass  # a file system without locks; `ask` notices another capture too
            yield

    def _result(self, file: Path, number: str, pulse: mailbox.Pulse) -> Message | None:
        answer = mailbox.read(file)
        if answer and answer.get("id") == number and "result" in answer:
            return dict(answer["result"])
        if answer and answer.get("has_ended"):
            return {"error": "the job has ended"}
        if not pulse.is_alive(answer):
            return {"error": f"the job has not answered for {mailbox.PATIENCE_S} s, so it was killed or is suspended"}
        return None

    def ask(self, action: str, **fields: object) -> list[Message]:
        """Each launcher's result."""
        request: Message = {"id": uuid.uuid4().hex, "action": action, **fields}
        pulses, results = {file: mailbox.Pulse() for file in self._box.answers()}, dict[Path, Message]()
        patient_until = time.monotonic() + _LONG_WAIT_S
        try:
            while len(results) < len(pulses):
                mailbox.write(self._box.request, request)
                time.sleep(mailbox.POLL_S)
                if (mailbox.read(self._box.request) or request).get("id") != request["id"]:
                    raise Error("another capture of this job has begun")
                for file in pulses.keys() - results.keys():
                    if (result := self._result(file, request["id"], pulses[file])) is not None:
                        results[file] = result
                if action == "steps" and time.monotonic() > patient_until:
                    patient_until = math.inf
                    warn("still waiting for the steps. Ctrl-C cancels the capture, and the job goes on")
        except Error:  # the request may be another's by now
            raise
        except BaseException:
            with contextlib.suppress(OSError):
                mailbox.write(self._box.request, {})
                warn("the capture is cancelled, and the job goes on")
            raise
        faults = [(file.name, results[file]["error"]) for file in pulses if "error" in results[file]]
        if len(faults) == len(results):
            raise Error(faults[0][1] if faults else "the job has not started yet")
        if faults:
            warn(f"{len(faults)} of {len(results)} ranks are missing. {faults[0][0]}: {faults[0][1]}")
        return [results[file] for file in pulses if "error" not in results[file]]

    def use(self, marker: Marker) -> list[Message]:
        return self.ask("marker", marker=marker.name, each=marker.cadence.each)

    def find_marker(self, seconds: float) -> Marker | None:
        """In a capture that is made only for that."""
        results = self.ask("seconds", seconds=seconds, is_trial=True)
        try:
            return markers.found_in(common.read([results[0]["report"]], written_as="table"))
        finally:
            for file in self._box.folder.glob("trial.*"):
                file.unlink()


def _counts(states: list[Message]) -> list[int]:
    return [steps for state in states for steps in state["steps"]]


def _await_steps(job: _Job, states: list[Message]) -> list[Message]:
    """The job may still be starting, or it may not know its marker."""
    trials, deadline = list(_TRIALS_S), time.monotonic() + _FIRST_RANGES_S
    if not _counts(states):
        warn("the job has counted no step yet; looking for its loop")
    while not _counts(states):
        can_search = not any(state["has_marker"] for state in states) and any(state["repeats"] for state in states)
        if not trials or time.monotonic() > deadline:
            raise Error(f"{states[0]['why']}. --seconds needs no steps")
        marker = job.find_marker(trials.pop(0)) if can_search else None
        states = job.ask("tell")
        if marker and not _counts(states):
            states, deadline = job.use(marker), time.monotonic() + _FIRST_RANGES_S
    return states


def _first_step(states: list[Message]) -> int:
    """One that all ranks have yet to reach when the order arrives. 0 leaves the choice to each process."""
    counts, notice = _counts(states), math.ceil(max(state["rate"] for state in states) * _NOTICE_S) + 3
    is_alone = sum(state["processes"] for state in states) == 1
    return 0 if is_alone or max(counts) - min(counts) > 2 * notice else max(counts) + notice


def _capture(job: _Job, options: argparse.Namespace, run_id: str) -> list[Message]:
    states = job.use(Marker(options.marker)) if options.marker else None
    if options.seconds:
        return job.ask("seconds", seconds=options.seconds, run=run_id)
    states = _await_steps(job, states or job.ask("tell"))
    return job.ask("steps", first=_first_step(states), count=options.steps, run=run_id)


def _nearby(file: Path) -> Path:
    return file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file


def run(options: argparse.Namespace) -> int:
    common.prepare_to_only_read()
    job = _Job(_find(Path(options.folder)))
    with job.reserved(), common.progress_bar("Capturing"):
        results = _capture(job, options, _environment.new_run_id())
    if any(result["is_cut"] for result in results):
        warn("the job has ended during the capture, so the window is shorter")
    reports = [_nearby(Path(result["report"])) for result in results]
    report = sites.read_and_save(reports, None, reports[0].with_suffix(""))
    fills_folder = len(reports) > 1 and set(reports[0].parent.glob("*.nsys-rep")) == set(reports)
    common.print_table(report, *([reports[0].parent] if fills_folder else reports), out=sys.stdout)
    return 0
