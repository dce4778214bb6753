"""`nvtxbridge path` and `nvtxbridge env`: the bridge without a launcher."""

import argparse
import os
import shlex
from collections.abc import Mapping

from nvtxbridge import _environment
from nvtxbridge.cli import common, print_bytes, print_library_path, settings


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "path", print_path, "print the path of libnvtxbridge.so")
    parser.add_argument(
        "--include", action="store_true", help="print the folder that holds nvtxbridge/device.h instead"
    )
    parser = common.add_verb(verbs, "env", run, 'print the lines that turn the bridge on: eval "$(nvtxbridge env)"')
    parser.add_argument(
        "--old-kokkos",
        action="store_true",
        help="also set KOKKOS_PROFILE_LIBRARY, for Kokkos before 3.7; later ones abort if the two ever differ",
    )
    settings.add_flags(parser)


def print_path(options: argparse.Namespace) -> int:
    if not options.include:
        return print_library_path()
    print_bytes(_environment.include_folder())
    return 0


def run(options: argparse.Namespace) -> int:
    def for_kokkos(environ: Mapping[str, str]) -> dict[str, str]:
        by_name = _environment.for_kokkos(environ, old_kokkos=options.old_kokkos, library=_environment.LIBRARY)
        return _environment.for_loader(environ) | by_name

    changes = settings.for_hosts(os.environ, for_kokkos, _environment.for_sycl, _environment.for_python)
    for name, value in (changes | settings.chosen(options)).items():
        print_bytes(f"export {name}={shlex.quote(value)}")
    return 0
