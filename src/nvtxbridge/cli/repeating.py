"""`--repeat N`: several executions of the program that count as one run."""

import argparse
import contextlib
import os
from collections.abc import Callable

from nvtxbridge import _native
from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import child, common


def add_option(parser: argparse.ArgumentParser) -> None:
    purpose = "run the program N times as one run, so that diff knows the noise"
    parser.add_argument("--repeat", metavar="N", type=common.at_least(1), default=1, help=purpose)


def suffixes(count: int, job: _native.Job | None) -> list[str]:
    """What each repeat adds to the run's id and to the report's name."""
    if count > 1 and job:  # MPI can be started only once per rank
        raise Error("--repeat needs the launcher outside the job: nvtxbridge record --repeat 5 mpirun -n 4 PROGRAM")
    return [f".rep{number}" for number in range(1, count + 1)] if count > 1 else [""]


def run(count: int, once: Callable[[int], int]) -> int:
    """Calls once(index), which returns an exit status, until one fails or the user interrupts."""
    start = None
    with contextlib.suppress(OSError):
        start = os.lseek(0, 0, os.SEEK_CUR)
    for index in range(count):
        if index and start is not None:  # as in `lmp < input`
            os.lseek(0, start, os.SEEK_SET)
        if (status := once(index)) or child.stop_requests:
            if index + 1 < count:
                warn(f"stopped after {index + 1} of {count} repeats")
            return status or (0 if index + 1 == count else -child.stop_requests[0])
    return 0
