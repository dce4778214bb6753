import argparse
import os
import sys

from nvtxbridge import _native
from nvtxbridge._messages import decode, printable
from nvtxbridge.cli import common


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "demangle", run, "apply the name rules to labels")
    parser.add_argument("labels", nargs="*", metavar="LABEL", help="default: one per line from stdin")
    parser.add_argument("--names", choices=_native.NAME_MODES, default="short", help="default: short")


def run(options: argparse.Namespace) -> int:
    lines = sys.stdin.buffer if sys.stdin else ()
    from_stdin = (line.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\n").removesuffix(b"\r") for line in lines)
    on_terminal = sys.stdout.isatty()
    for label in map(os.fsencode, options.labels) if options.labels else from_stdin:
        name = _native.name_of(label, options.names)
        if on_terminal:
            print(printable(decode(name)))
        else:
            sys.stdout.buffer.write(name + b"\n")
    return 0
