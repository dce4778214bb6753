"""The command line: a module per verb, each with `add_parser` and `run`."""

import argparse
import contextlib
import io
import os
import sys
from collections.abc import Sequence

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import completion, demangle, diff, doctor, env, launch, record, report, which

FAULT = 2  # 1 is kept for a verdict, such as a regression


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"nvtxbridge {version('nvtxbridge')}")
        parser.exit()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nvtxbridge", description="Readable kernel names in NVIDIA Nsight.")
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for verb in (record, launch, report, diff, demangle, env, which, doctor, completion):
        verb.add_parser(verbs)
    parser.set_defaults(root_parser=parser)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        own, handed_on = launch.split(words)
        options = make_parser().parse_args(own, argparse.Namespace(**handed_on))
        status: int = options.run(options)
        if sys.stdout:
            sys.stdout.flush()
        return status
    except Error as error:
        warn(str(error))
        return getattr(error, "status", FAULT)
    except BrokenPipeError:  # as in `| head`; Python would complain again when it flushes at exit
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return FAULT
    except KeyboardInterrupt:
        return 130
