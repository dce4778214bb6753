"""Turning nsys's files into something readable, and why that may fail."""

import re
from collections.abc import Iterator
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.nsight import discovery, helper, layouts
from nvtxbridge.nsight.discovery import Install


def _exporters(report: Path) -> Iterator[Install]:
    try:
        first = discovery.find("nsys")
    except discovery.NotFound as error:
        raise Error(
            f"reading {report} needs nsys, but {error.summary}. {error.remedy}, or pass its .sqlite export"
        ) from error
    yield first
    # A newer nsys reads an older one's report, but not the reverse.
    others = [install for install in discovery.find_all("nsys") if install.path != first.path]
    yield from sorted(others, key=lambda install: discovery.version_key(install.version), reverse=True)


def export_sqlite(report: Path, target: Path) -> None:
    faults = []
    for nsys in _exporters(report):
        options = ["--type=sqlite", "--force-overwrite=true", "--quiet=true", f"--output={target}"]
        # The JSON has NCCL's communicators and sizes. nsys 2024.4 and earlier lack both it and the option.
        for more in (["--include-json=true"], []):
            outcome = helper.run([nsys.path, "export", *options, *more, report.absolute()], timeout=None)
            if "--include-json" not in outcome.output:
                break
        if outcome.status == 0 and target.exists():
            return
        faults.append(f"nsys {nsys.version} says: {' '.join(outcome.output.split())[-300:]}")
    raise Error(f"{report} is cut off, damaged or from a newer nsys; {faults[0]}")


def _is_script(file: Path) -> bool:
    """A wrapper script hides where the install is."""
    with file.open("rb") as opened:
        return opened.read(2) == b"#!"


def importer_fault(nsys: Install) -> str | None:
    """What keeps this nsys from making a report of its raw stream, with the remedy."""
    install = nsys.path.resolve().parent.parent
    found = [
        file for host in ("host-*", "*-desktop-*") for file in layouts.matching(install, f"{host}/QdstrmImporter*")
    ]
    if not found:
        return (
            None
            if _is_script(nsys.path)
            else "its importer, QdstrmImporter, is not installed; install the full Nsight Systems"
        )
    outcome = helper.run([found[0], "--version"], discovery.VERSION_TIMEOUT)
    if library := re.search(r"(\S+): cannot open shared object file", outcome.output):
        package = (
            " (Debian: libdw1 and libelf1; Red Hat: elfutils-libs)" if re.match("libdw|libelf", library[1]) else ""
        )
        return f"its importer lacks {library[1]}; install that{package}, or add its folder to LD_LIBRARY_PATH"
    return None


def explain_raw_stream(nsys: Install, stream: Path) -> str:
    cause = importer_fault(nsys) or "its importer failed"
    return (
        f"nsys left only {stream}, because {cause}. "
        f"The data is kept: `QdstrmImporter -i` of nsys {nsys.version} turns it into a report"
    )
