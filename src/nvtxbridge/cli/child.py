"""Runs the user's program as if no launcher stood between: same files, signals and exit status."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from nvtxbridge._messages import Error

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
_IGNORED_BY_PYTHON = ("SIGPIPE", "SIGXFSZ")


class CannotRun(Error):
    def __init__(self, program: str, reason: str, status: int) -> None:
        super().__init__(f"cannot run {program}: {reason}")
        self.status = status  # as a shell gives


def _signals(names: Sequence[str]) -> set[signal.Signals]:
    return {getattr(signal, name) for name in names}


def check_program(command: Sequence[str]) -> None:
    if not command:
        raise Error("no program to run; give it after the options")
    program = command[0]
    if shutil.which(program):
        return
    if os.path.isfile(program) and os.sep not in program:
        raise CannotRun(
            program, f"it is not on PATH; try {'python ' if program.endswith('.py') else './'}{program}", 127
        )
    if os.path.exists(program):
        raise CannotRun(program, "it is not executable", 126)
    raise CannotRun(program, "no such program", 127)


def become(command: Sequence[str], changes: Mapping[str, str]) -> NoReturn:
    """Where nothing is left to do afterwards, as for a rank, no Python need stay in memory."""
    for number in _signals(_IGNORED_BY_PYTHON):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), {**os.environ, **changes})
    except OSError as error:
        raise CannotRun(command[0], error.strerror or "", 126) from error


class _Witness:
    """An idle process beside the program. A signal that it got too came from the terminal, killpg or a batch
    system, so the program has it already; a second one could interrupt the program's clean-up."""

    def __init__(self, blocked: set[signal.Signals]) -> None:
        self._blocked = blocked
        self._start()

    def _start(self) -> None:
        reading, self._writing = os.pipe()  # so that it ends with the launcher, however that dies
        files = [
            (os.POSIX_SPAWN_DUP2, reading, 0),
            (os.POSIX_SPAWN_DUP2, reading, 1),
            (os.POSIX_SPAWN_DUP2, reading, 2),
        ]
        self._pid = 0
        with contextlib.suppress(OSError):
            self._pid = os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=files, setsigmask=self._blocked)
        os.close(reading)

    def __enter__(self) -> "_Witness":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._writing)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    def got(self, number: int) -> bool:
        time.sleep(0.05)  # a batch system signals a job's processes one by one
        pending = None
        with contextlib.suppress(OSError):
            pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._pid}/status").read_text())
        mask = int(pending[1], 16) if pending else 0
        bit = 1 << number - 1
        if mask and not signal.sigpending() - {signal.SIGCHLD}:
            self.__exit__()  # only a new process has nothing pending
            self._start()
        return bool(mask & bit)


def _next_signal(passed_on: set[signal.Signals]) -> int | None:
    """Waits a moment, or until the program ends."""
    # Only a sleep: once a job has been suspended past the timeout, CPython returns uninitialized memory here.
    signal.sigtimedwait({signal.SIGCHLD}, 0.1)
    pending = signal.sigpending() & passed_on
    return signal.sigwait(pending) if pending else None


def run(command: Sequence[str], changes: Mapping[str, str], meanwhile: Callable[[], None] = lambda: None) -> int:
    """The exit status, or minus the signal that ended the program. `meanwhile` is called several times a second."""
    environment = {**os.environ, **changes}
    if not hasattr(signal, "sigtimedwait"):
        return subprocess.call(command, env=environment)
    awaited = _signals(_PASSED_ON) | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the status would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        # Not subprocess, which cannot give the child its signal mask back. Open files stay open: MPI uses them.
        pid = os.posix_spawnp(
            command[0], list(command), environment, setsigmask=mask, setsigdef=_signals(_IGNORED_BY_PYTHON)
        )
        with _Witness(awaited) as witness:
            while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
                number = _next_signal(_signals(_PASSED_ON))
                if number and not (witness.got(number) and os.getpgid(pid) == os.getpgrp()):
                    os.kill(pid, number)
                meanwhile()
        while signal.sigtimedwait(awaited, 0):
            pass
        return os.waitstatus_to_exitcode(ended[1])
    except OSError as error:
        raise CannotRun(command[0], error.strerror or "", 126) from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def pass_on(status: int) -> int:
    """Dies of the signal that the program died of, since a shell treats that differently from an exit."""
    if status >= 0:
        return status
    import resource

    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # keep the program's core file
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status


def ending(status: int) -> str:
    return (
        f"ended with status {status}" if status >= 0 else f"was ended by signal {-status} ({signal.strsignal(-status)})"
    )
