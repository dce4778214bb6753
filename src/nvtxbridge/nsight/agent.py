"""Starts nsys again when it has lost the connection to its agent.

The agent closes one file descriptor twice as it starts. On a busy machine, that number can by then belong to its
connection from nsys. nsys then ends without a report, at times with status 0, and the session may stay behind.

Each try has a ticket, which is a file. The helper that starts the program removes it first, and the launcher removes it
once nsys has ended. Only one of them can succeed, so the program either has begun or never will."""

import contextlib
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from nvtxbridge._messages import warn
from nvtxbridge.nsight import helper

RESTARTING = "nsys failed before it started the program; starting nsys again"
MAY_BE_RUNNING = "nsys lost the connection to its agent, and the program may still be running"
MARK = "NVTXBRIDGE_TICKET"  # nsys's processes inherit this variable, which tells those of one try from all others
_TRIES = 3
_TIMEOUT = 60.0
_TIME_TO_END = 10.0
_Result = TypeVar("_Result")


class Failure(NamedTuple):
    running_session: str | None = None  # None: the program never began

    def explain(self) -> str:
        if self.running_session:
            return f"{MAY_BE_RUNNING}. `nsys shutdown --session={self.running_session}` ends it"
        return f"nsys failed before it started the program, {_TRIES} times in a row"


def is_said_lost(output: str) -> bool:
    return "Connection to Agent lost" in output or "Connection reset by peer" in output


def was_started(ticket: Path) -> bool:
    """nsys starts no agent if it refuses its options. The library that the launcher preloads leaves this sign."""
    return Path(f"{ticket}.agent").exists()


def _processes(ticket: Path) -> Iterator[tuple[int, str]]:
    """The id and the command line of each process of that try."""
    mark = os.fsencode(f"{MARK}={ticket}")
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                yield int(folder.name), os.fsdecode((folder / "cmdline").read_bytes())


def _session(nsys: Path, ticket: Path) -> tuple[str, str] | None:
    """The id and the state of that try's session."""
    for pid, command in _processes(ticket):
        if name := re.search("\0--start-agent\0--session-name[\0=]([^\0]+)", command):
            listing = helper.run([nsys, "sessions", "list"], _TIMEOUT).output
            # The columns are ID, TIME, STATE, LAUNCH and NAME. The id ends in that of the agent's process.
            found = re.search(rf"^\s*(\d+{pid})\s+\S+\s+(\w+)\s+\d+\s+{re.escape(name[1])}\s*$", listing, re.MULTILINE)
            if found:
                return found[1], found[2]
    return None


def _clear_up(nsys: Path, ticket: Path) -> Failure | None:
    """Ends all that the try has left, unless the program has begun."""
    try:
        ticket.unlink()
    except FileNotFoundError:
        session = _session(nsys, ticket)
        # A session that ended well may be listed a moment longer.
        return Failure(session[0]) if session and session[1] != "Shutdown" else None
    if session := _session(nsys, ticket):
        helper.run([nsys, "shutdown", f"--session={session[0]}"], _TIMEOUT)
        # An agent that is killed too early stays listed for a while, and the next try may need its name.
        deadline = time.monotonic() + _TIME_TO_END
        while _session(nsys, ticket) and time.monotonic() < deadline:
            time.sleep(0.05)
    # The shutdown may only take the session off the list. Its processes would keep the user's stdout open.
    for pid, _ in _processes(ticket):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    return Failure()


def with_restarts(nsys: Path, attempt: Callable[[Path], tuple[_Result, bool]]) -> tuple[_Result, Failure | None]:
    """`attempt` gets a ticket in a new folder, and runs nsys with MARK set to it. It returns its result, and whether
    nsys may have lost its agent. A program that can safely run twice need not take the ticket.

    This returns the last result."""
    for number in range(1, _TRIES + 1):
        with tempfile.TemporaryDirectory(prefix="nvtxbridge-", ignore_cleanup_errors=True) as folder:
            ticket = Path(folder, Path(folder).name)  # no program has that name, so a link may lie beside it
            ticket.touch()
            result, may_be_lost = attempt(ticket)
            failure = _clear_up(nsys, ticket) if may_be_lost else None
        if not failure or failure.running_session:
            break
        if number < _TRIES:
            warn(RESTARTING)
    return result, failure
