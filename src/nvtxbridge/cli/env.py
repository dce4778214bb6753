"""`nvtxbridge path` and `nvtxbridge env`: the bridge without a launcher."""

import argparse
import os
import shlex
import sys

from nvtxbridge import _environment, _native
from nvtxbridge.cli import common


def add_parser(verbs: common.Verbs) -> None:
    common.add_verb(verbs, "path", print_path, "print the path of libnvtxbridge.so")
    parser = common.add_verb(verbs, "env", run, 'print the lines that turn the bridge on: eval "$(nvtxbridge env)"')
    parser.add_argument(
        "--old-kokkos",
        action="store_true",
        help="also set KOKKOS_PROFILE_LIBRARY, for Kokkos before 3.7; later ones abort if the two ever differ",
    )
    common.add_settings(parser)


def _print_bytes(line: str) -> None:
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")  # a path need not be text


def print_path(options: argparse.Namespace) -> int:
    _print_bytes(_native.library_path())
    return 0


def run(options: argparse.Namespace) -> int:
    changes = _environment.prepended(os.environ, "LD_LIBRARY_PATH", os.path.dirname(_native.library_path()))
    changes |= _environment.for_kokkos(os.environ, old_kokkos=options.old_kokkos, library=_environment.LIBRARY)
    changes |= _environment.for_sycl(os.environ) | _environment.for_python(os.environ) | common.chosen_settings(options)
    for name, value in changes.items():
        _print_bytes(f"export {name}={shlex.quote(value)}")
    return 0
