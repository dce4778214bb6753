"""`ncu --top N`: chooses the costliest kernels of the newest nsys run, and a steady launch of each."""

import collections
from pathlib import Path

from nvtxbridge._messages import Error, warn
from nvtxbridge.cli import common
from nvtxbridge.nsight.commands import Launch


def newest_profile(folders: list[Path], rank: int | None) -> Path:
    """A job's reports lie in a folder of their own. Each rank takes its own report, if it has one."""
    patterns = [f"{place}*{suffix}" for place in ("", "*/") for suffix in (".nsys-rep", ".sqlite")]
    places = [(folder, patterns if folder != Path() else patterns[:2]) for folder in dict.fromkeys(folders)]
    found = [file for folder, own in places for pattern in own for file in folder.glob(pattern)]
    reports = [file for file in found if file.suffix == ".nsys-rep"] or found
    reports = [file for file in reports if f".rank{rank}." in file.name] or reports
    if not reports:
        where = " or ".join(str(folder) if folder != Path() else "this folder" for folder, _ in places)
        raise Error(f"--top needs a report of nsys in {where}; run `nvtxbridge nsys PROGRAM` first")
    return max(reports, key=lambda file: file.stat().st_mtime_ns)


def choose(profile: Path, count: int) -> tuple[list[Launch], int]:
    """Also gives the number of launches in the warm-up. A kernel that runs under several names is studied under each,
    since its sizes differ."""
    report = common.read([profile], written_as="table", fold=True).shown
    usages = collections.defaultdict(list)
    for path in report.paths:
        for kernel, usage in (path.totals.kernels or {}).items() if path.key.kind != "compile" else ():
            usages[path.key, kernel].append(usage)
    if not usages:
        raise Error(f"--top: {profile} has no kernel on an NVIDIA GPU")
    costliest = sorted(usages.items(), key=lambda entry: -sum(usage.ns for usage in entry[1]))[:count]
    chosen = [(kernel, max(own, key=lambda usage: usage.ns)) for (_, kernel), own in costliest]
    warn(f"studying the {f'{len(chosen)} costliest kernels' if chosen[1:] else 'costliest kernel'} of {profile}")
    launches = [Launch(kernel.mangled, usage.first) for kernel, usage in chosen]
    return launches, min(usage.launches_before for _, usage in chosen)
