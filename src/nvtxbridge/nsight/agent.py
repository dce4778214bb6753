"""Starts nsys again when it has lost the connection to its agent.

The agent closes one file descriptor twice as it starts. On a busy machine, that number can by then belong to its
connection from nsys. nsys then ends without a report, at times with status 0, and the session stays behind."""

import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from nvtxbridge._messages import warn
from nvtxbridge.nsight import helper

RESTARTING = "nsys lost the connection to its agent before it started the program; starting nsys again"
_TRIES = 3
_TIMEOUT = 60.0
_Result = TypeVar("_Result")


class LostSession(NamedTuple):
    id: str
    has_launched: bool

    def explain(self) -> str:
        if self.has_launched:
            return (
                "nsys lost the connection to its agent, and the program may still be running. "
                f"`nsys shutdown --session={self.id}` ends it"
            )
        return f"nsys lost the connection to its agent before it started the program, {_TRIES} times in a row"


def _waiting_processes(session_id: str) -> list[int] | None:
    """Those that were to become the program, or None if one already has. nsys names a log after each."""
    streams = Path(os.environ.get("TMPDIR") or "/tmp", f"nvidia/nsight_systems/quadd_session_{session_id}/streams")
    pids = [int(log.name.split("_")[1]) for log in streams.glob("pid_*_stdout.log")]
    with contextlib.suppress(OSError):
        if all(Path(f"/proc/{pid}/comm").read_bytes() == b"nsys-launcher\n" for pid in pids):
            return pids
    return None


def _agents(session_name: str) -> Iterator[int]:
    arguments = os.fsencode("\0".join(("", "--start-agent", "--session-name", session_name, "")))
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if arguments in file.read_bytes():
                yield int(file.parent.name)


def _kill(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _clear_up(nsys: Path, name: str) -> LostSession | None:
    """Ends the session of that name, unless it has launched the program."""
    listing = helper.run([nsys, "sessions", "list"], _TIMEOUT).output
    # The columns are ID, TIME, STATE, LAUNCH and NAME. Some versions add the program to a default name.
    found = re.search(rf"^\s*(\d+)\s+\S+\s+(\w+)\s+(\d+)\s+({re.escape(name)}(?:-\S*)?)\s*$", listing, re.MULTILINE)
    if not found or found[2] == "Shutdown":  # a session that ended well may be listed a moment longer
        return None
    session_id, state, launches, full_name = found.groups()
    # The list alone could lag behind a launch that is under way.
    waiting = _waiting_processes(session_id) if state in ("Idle", "Configured") and launches == "0" else None
    if waiting is None:
        return LostSession(session_id, has_launched=True)
    # The shutdown only takes the session off the list. Its processes would stay, and keep the user's stdout open.
    _kill(waiting)
    helper.run([nsys, "shutdown", f"--session={session_id}"], _TIMEOUT)
    _kill(_agents(full_name))
    return LostSession(session_id, has_launched=False)


def with_restarts(nsys: Path, attempt: Callable[[], tuple[_Result, str | None]]) -> tuple[_Result, LostSession | None]:
    """`attempt` runs nsys. It returns its result, and the session's name if nsys may have failed.

    This returns the last result. The program never runs twice."""
    for number in range(1, _TRIES + 1):
        result, name = attempt()
        session = _clear_up(nsys, name) if name else None
        if not session or session.has_launched:
            break
        if number < _TRIES:
            warn(RESTARTING)
    return result, session
