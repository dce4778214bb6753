"""How faults and other people's text reach the user. Start-up imports this module: see _install.py."""

import sys

# Control characters, the marks that reorder or break a line, and the surrogates of undecodable bytes.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"

DAMAGED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
"""What taking data apart raises if that has another form than it should, or is nested without end."""


class Error(Exception):
    """A fault that the user can fix. Its message names the cause."""


def printable(text: str) -> str:
    """The text on one line, with nothing that a terminal would act on."""
    if text.isprintable():
        return text
    import re

    return re.sub(_UNPRINTABLE, lambda found: found[0].encode("unicode_escape").decode(), text)


def decode(label: bytes) -> str:
    return label.decode("utf-8", "backslashreplace")


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def is_from_signal_handler(error: BaseException) -> bool:
    """A handler runs inside whatever Python is doing, but its exception, such as a timeout, is the program's."""
    if not (signal := sys.modules.get("signal")):
        return False
    handlers = [signal.getsignal(number) for number in range(1, signal.NSIG)]
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    step = error.__traceback__
    while step and step.tb_frame.f_code not in codes:
        step = step.tb_next
    return step is not None


def contain(error: Exception, message: str | None) -> None:
    """The rule for every error of a connector, a plugin or the bridge's own hooks: the user gets `message`, if there
    is one, and the program goes on. Only what the program's own signal handler raised is raised again."""
    if is_from_signal_handler(error):
        raise error
    if message:
        warn(message)


def warn(message: str) -> None:
    # Not warnings.warn, which the host may have turned into an exception.
    try:
        sys.stderr.write(f"nvtxbridge: {printable(message)}\n")
        sys.stderr.flush()
    except (OSError, ValueError, AttributeError) as error:
        if is_from_signal_handler(error):
            raise
