"""Runs the user's program as if no launcher stood between: same files, signals and exit status."""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NoReturn

from nvtxbridge._messages import Error
from nvtxbridge.cli.ending import die_of

_IGNORED_BY_PYTHON = ("SIGPIPE", "SIGXFSZ")
# Every other signal is passed on. These cannot be caught, or concern the launcher's own children, terminal and files.
_OWN = ("SIGKILL", "SIGSTOP", "SIGCHLD", "SIGCONT", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGWINCH", *_IGNORED_BY_PYTHON)
_PROFILERS_PROCESS = re.compile(r"nsys(-.*)?|ncu|QdstrmImporter|TreeLauncher.*")
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36

Between = Literal["nothing", "profiler", "idle profiler"]
"""What stands between the launcher and the program. An nsys that collects nothing passes SIGINT and SIGTERM on, but
ends at once with the status 0. So it is bypassed where possible, and the launcher itself waits for the program."""

stop_requests: list[int] = []
"""The signals that asked the launcher to stop, although the program may have handled them and ended well."""


class CannotRun(Error):
    def __init__(self, program: str, reason: str, status: int) -> None:
        super().__init__(f"cannot run {program}: {reason}")
        self.status = status  # as a shell gives


def _signals(names: Sequence[str]) -> set[int]:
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


def with_variables(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """For a program whose environment the launcher does not control. nsys's own -e cannot hold a comma."""
    program = os.path.abspath(shutil.which(command[0]) or command[0])  # it may get no PATH
    # env would take a path with = for a variable.
    start = ["/bin/sh", "-c", 'exec "$@"', "sh"] if "=" in program else []
    return ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items()), *start, program, *command[1:]]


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

    def __init__(self, blocked: set[int]) -> None:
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


def _is_program(pid: int | None) -> bool:
    """It runs, and is no part of a profiler. Such a part has another name until its exec, so that may change."""
    with contextlib.suppress(OSError):
        return not _PROFILERS_PROCESS.fullmatch(os.fsdecode(Path(f"/proc/{pid}/comm").read_bytes()).strip())
    return False


def _program_under(pid: int) -> int | None:
    """The first descendant of a profiler that is no part of it."""
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                if found := child if _is_program(child) else _program_under(child):
                    return found
    return None


def _prepare_child(mask: set[int], on_parents_death: int, prctl: Callable[[int, int], int]) -> None:
    prctl(_PR_SET_PDEATHSIG, on_parents_death)  # SIGKILL is the one deadly signal that cannot be passed on
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _status_of_orphan(pid: int, otherwise: int) -> int | None:
    """None while it runs. The launcher inherits it, unless a part of nsys stays to wait for it."""
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None
    except ChildProcessError:
        return None if os.path.exists(f"/proc/{pid}") else otherwise


def _relay_signals(pid: int, passed_on: set[int], between: Between, meanwhile: Callable[[], None]) -> int:
    """A profiler takes SIGINT and SIGTERM as the order to stop the program and write its report. Any other signal
    would only kill the profiler, so that goes to the program."""
    program, status, was_shared = None, None, False
    with _Witness(passed_on) as witness:
        while True:
            # Only a sleep: once a job has been suspended past the timeout, CPython returns uninitialized memory here.
            signal.sigtimedwait({signal.SIGCHLD}, 0.1)
            if status is None and (ended := os.waitpid(pid, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(ended[1])
            if between != "nothing" and status is None and not _is_program(program):
                program = _program_under(pid) or program
            while pending := signal.sigpending() & passed_on:
                number = signal.sigwait(pending)
                is_stop, was_shared = number in (signal.SIGINT, signal.SIGTERM), witness.got(number)
                is_for_profiler = is_stop and (between == "profiler" or (was_shared and not stop_requests))
                if is_stop:
                    stop_requests.append(number)
                target = program if program and not is_for_profiler else pid
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    if (target != pid or status is None) and not (was_shared and os.getpgid(target) == os.getpgrp()):
                        os.kill(target, number)
            if status is not None and between == "idle profiler" and program and stop_requests:
                if (own := _status_of_orphan(program, status or -stop_requests[0] * was_shared)) is not None:
                    return own
            elif status is not None:
                return status
            meanwhile()


def run(
    command: Sequence[str],
    changes: Mapping[str, str],
    meanwhile: Callable[[], None] = lambda: None,
    between: Between = "nothing",
) -> int:
    """The exit status, or minus the signal that ended the program. `meanwhile` is called several times a second."""
    environment = {**os.environ, **changes}
    if sys.platform != "linux":
        return subprocess.call(command, env=environment)
    import ctypes

    passed_on = set(map(int, signal.valid_signals())) - _signals(_OWN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, the status would be lost
    mask = set(signal.pthread_sigmask(signal.SIG_BLOCK, passed_on | {signal.SIGCHLD}))
    last_signal = signal.SIGKILL if between == "nothing" else signal.SIGTERM
    prctl = ctypes.CDLL(None).prctl
    if between == "idle profiler":
        prctl(_PR_SET_CHILD_SUBREAPER, 1)
    prepare = functools.partial(_prepare_child, mask, last_signal, prctl)
    try:
        # Open files stay open: MPI uses them.
        process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
        process.returncode = _relay_signals(process.pid, passed_on, between, meanwhile)
        return process.returncode
    except OSError as error:
        raise CannotRun(command[0], error.strerror or "", 126) from error
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def pass_on(status: int) -> int:
    """Has the launcher die of the signal that the program died of."""
    if status >= 0:
        return status
    import resource

    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # keep the program's core file
    return die_of(-status)


def ending(status: int) -> str:
    return (
        f"ended with status {status}" if status >= 0 else f"was ended by signal {-status} ({signal.strsignal(-status)})"
    )
