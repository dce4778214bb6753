"""The command line: a module per verb, each with `add_parser` and `run`. parsing.py lists them."""

import io
import os
import sys

from nvtxbridge._messages import Error, warn

FAULT = 2  # 1 is kept for a verdict, such as a regression

TYPE_CHECKING = False  # typing takes long to import
if TYPE_CHECKING:
    from collections.abc import Sequence


def print_bytes(line: str) -> None:
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")  # a path need not be text


def print_library_path() -> int:
    from nvtxbridge import _native

    print_bytes(_native.library_path())
    return 0


def _run(words: list[str]) -> int:
    if words == ["path"]:  # job scripts call this once per rank, and argparse alone would double its time
        return print_library_path()
    from nvtxbridge.cli import ending, parsing

    options = parsing.parse(words)
    with ending.as_exceptions():
        status: int = options.run(options)
    return status


def _buffer_stdout() -> None:
    """Under PYTHONUNBUFFERED, Python drops the rest of a write that a full disk cut short, without an error."""
    if isinstance(sys.stdout, io.TextIOWrapper) and isinstance(sys.stdout.buffer, io.FileIO):
        encoding, errors = sys.stdout.encoding, sys.stdout.errors
        sys.stdout = open(sys.stdout.fileno(), "w", 1, encoding, errors, closefd=False)  # noqa: SIM115


def _discard_stdout() -> None:
    """Python would fail again, and change the exit status, when it flushes at exit."""
    import contextlib

    with contextlib.suppress(OSError, AttributeError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: "Sequence[str] | None" = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _buffer_stdout()
        status = _run(list(sys.argv[1:] if arguments is None else arguments))
        if sys.stdout:
            sys.stdout.flush()
        return status
    except Error as error:
        warn(str(error))
        return getattr(error, "status", FAULT)
    except BrokenPipeError:  # as in `| head`
        _discard_stdout()
        return 141
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        _discard_stdout()
        return FAULT
    except KeyboardInterrupt:
        return 130
    except MemoryError:
        pass  # the message needs memory, which is free once the exception is gone
    except Exception:  # Python would exit with 1
        sys.excepthook(*sys.exc_info())
        return FAULT
    warn("out of memory")
    return FAULT
