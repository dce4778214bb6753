"""Ends the command by a signal, but only once its temporary files are gone."""

import atexit
import contextlib
import os
import signal
from collections.abc import Iterator

# Those with which people and batch systems end a program. Python itself turns SIGINT into an exception.
_ENDING = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_last_signal = 0


@atexit.register  # before the first temporary file registers its removal, so this runs after that
def _die() -> None:
    if _last_signal:
        with contextlib.suppress(OSError, ValueError):
            signal.signal(_last_signal, signal.SIG_DFL)
        os.kill(os.getpid(), _last_signal)


def die_of(number: int) -> int:
    """At exit, since a shell treats a signal differently from a status. Returns the status that stands for it."""
    global _last_signal
    _last_signal = number
    return 128 + number


@contextlib.contextmanager
def as_exceptions() -> Iterator[None]:
    """A signal that is ignored, as under nohup, stays so."""
    numbers = [getattr(signal, name) for name in _ENDING if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]

    def interrupt(number: int, frame: object) -> None:
        if not _last_signal:  # a second one must not cut the clean-up short
            raise SystemExit(die_of(number))

    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in () if _last_signal else numbers:
            signal.signal(number, signal.SIG_DFL)
