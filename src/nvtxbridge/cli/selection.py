"""The options with which `report` and `diff` choose what counts, and where it is read."""

import argparse
import os
from typing import Any

from nvtxbridge._kinds import KERNEL_KINDS, KINDS
from nvtxbridge.cli import common
from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, TRANSFER

_GROUPS = {
    **{name: {name} for name, kind in KINDS.items() if kind.shape not in ("counter", "sample", "work")},
    "kernel": {*KERNEL_KINDS, SYMBOL},
    "copy": {"copy", TRANSFER},
    SYMBOL: {SYMBOL, TRANSFER},
    OUTSIDE.kind: {OUTSIDE.kind},
}


def _kinds(text: str) -> set[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in _GROUPS]:
        raise argparse.ArgumentTypeError(f"there is no kind {unknown[0]!r}; use any of {', '.join(_GROUPS)}")
    return set().union(*(_GROUPS[name] for name in names))


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--kind", dest="kinds", metavar="LIST", type=_kinds, help="only these kinds; `kernel` is every sort of kernel")
    add("--steps", metavar="A:B", help="only these steps, from 1 and including B; or all (default: the steady ones)")
    add(
        "--marker",
        metavar="NAME",
        default=os.environ.get("NVTXBRIDGE_MARKER") or None,
        help="the range or mark that occurs once in each step (default: it is found)",
    )
    add("--from", dest="since", metavar="NAME:N", help="only what began with or after the Nth range of that name")
    add("--fold", action=argparse.BooleanOptionalAction, help="merge labels that differ only in a running number")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--jobs", metavar="N", type=common.at_least(1), help="read files in N processes (default: one for each core)")
    add("--scheduler", metavar="ADDRESS", help="read files on this Dask cluster; it may also be a scheduler file")


def as_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """As `load` takes them."""
    return {name: getattr(options, name) for name in ("since", "steps", "marker", "jobs", "scheduler")}
