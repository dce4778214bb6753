"""Runs the user's program as if no launcher stood between: same files, signals and exit status."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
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


def run(command: Sequence[str], changes: Mapping[str, str], meanwhile: Callable[[], None] = lambda: None) -> int:
    """The exit status, or minus the signal that ended the program. `meanwhile` is called twice a second."""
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
        while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
            received = signal.sigtimedwait(awaited, 0.5)
            # The terminal signals the whole group, so the program has that Ctrl-C already. Not so a hang-up.
            if (
                received
                and received.si_signo != signal.SIGCHLD
                and (received.si_code <= 0 or received.si_signo == signal.SIGHUP)
            ):
                os.kill(pid, received.si_signo)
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
