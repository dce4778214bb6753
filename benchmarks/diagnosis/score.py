"""Prints the diagnosis benchmark's table: `score.py [FOLDER]`. The folder is one that record.py has filled."""

import json
import lzma
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from cases import ALL_CASES, Case

from nvtxbridge.report import Report, load

PROFILES = Path(__file__).resolve().parent / "profiles"


class Score(NamedTuple):
    case: Case
    report: Report
    twin: Report
    ms: float
    twin_ms: float
    """Both are a step's time without a profiler."""

    @property
    def gain(self) -> float:
        return 1 - self.twin_ms / self.ms

    @property
    def is_first(self) -> bool:
        return [finding.code for finding in self.report.findings[:1]] == [self.case.finding]

    @property
    def saving(self) -> float | None:
        return next((finding.saving for finding in self.report.findings if finding.code == self.case.finding), None)


def unpack(folder: Path, name: str, into: Path) -> list[Path]:
    for lines in folder.glob(f"{name}.nvtxsym"):
        shutil.copy(lines, into)
    export = into / f"{name}.sqlite"
    export.write_bytes(lzma.decompress((folder / f"{name}.sqlite.xz").read_bytes()))
    return [export, *folder.glob(f"{name}.ncu-repz")]


def score(case: Case, folder: Path = PROFILES) -> Score:
    times, names = json.loads((folder / "times.json").read_text())["cases"], (case.name, f"{case.name}.fixed")
    with tempfile.TemporaryDirectory() as temporary:
        report, twin = (load(*unpack(folder, name, Path(temporary)), fold=True) for name in names)
    return Score(case, report, twin, *(times[name]["ms"] for name in names))


def row(result: Score) -> list[str]:
    case, findings, steps = result.case, result.report.findings, result.report.shown.loop
    first = f"`{findings[0].code}`" if findings else "none"
    return [
        f"`{case.name}`",
        case.cause,
        first if result.is_first else f"**{first}**",
        "-" if result.saving is None else f"{result.saving:.0%}",
        f"{result.gain:.0%}",
        f"{steps.mean_ns / 1e6:.3g}" if steps else "-",
        f"{(steps.mean_ns - steps.profiler_ns / steps.counted) / 1e6:.3g}" if steps else "-",
        f"{result.ms:.3g}",
        ", ".join(f"`{finding.code}`" for finding in result.twin.findings) or "none",
    ]


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else PROFILES
    print("| Program | Cause | First finding | `saving` | Gain | Profiled | Estimate | Alone | The twin's findings |")
    print("|---|---|---|--:|--:|--:|--:|--:|---|")
    for case in ALL_CASES:
        print(f"| {' | '.join(row(score(case, folder)))} |")


if __name__ == "__main__":
    main()
