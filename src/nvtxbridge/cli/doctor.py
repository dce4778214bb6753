import argparse
import json
import sys
from pathlib import Path

from nvtxbridge._messages import printable
from nvtxbridge.cli import common

_STYLES = {"ok": "green", "fault": "bold red", "missing": "yellow", "skipped": "dim"}


def add_parser(verbs: common.Verbs) -> None:
    parser = common.add_verb(verbs, "doctor", run, "say what works here, and how to fix the rest")
    parser.add_argument(
        "program", nargs="?", metavar="PROGRAM", help="a Python to inspect, or a program whose Kokkos should load tools"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def _count_ranges(report: Path, name: str) -> int:
    from nvtxbridge.report import load

    return sum(row.count for row in load(report) if row.name == name)


def run(options: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from nvtxbridge.nsight import doctor
    from nvtxbridge.report.writers import text

    with common.progress_bar("Examining"):
        parts = doctor.examine(options.program, _count_ranges)
    if options.json:
        print(json.dumps({"version": 1, "parts": [part._asdict() for part in parts]}, indent=1))
    else:
        table = Table("part", "state", "version", "needed by", box=None, pad_edge=False)
        for part in parts:
            is_harmless = part.optional and part.status == "missing"
            state = Text(part.status, "dim" if is_harmless else _STYLES[part.status])
            needed_by = f"{part.needed_by} (optional)" if part.optional else part.needed_by
            table.add_row(Text(printable(part.name)), state, Text(printable(part.version)), Text(needed_by))
        Console(force_jupyter=False).print(table)
        text.Screen(sys.stdout).paragraph([f"{part.name}: {part.remedy}." for part in parts if part.remedy], "dim")
    return 1 if any(part.status == "fault" for part in parts) else 0
