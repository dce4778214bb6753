"""The diagnosis benchmark, on the profiles that were recorded for it. Each case must hold, and so must its table."""

import functools
import sys

import pytest

from support import ROOT, cli

sys.path.insert(0, str(ROOT / "benchmarks/diagnosis"))
import score
from cases import CASES

result_of = functools.cache(score.score)
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def test_the_first_finding_is_the_planted_cause():
    assert [case.name for case in CASES if not result_of(case).is_first] == ["cupy_cg"]


@each_case
def test_the_saving_is_the_twins_gain(case):
    result = result_of(case)
    assert case.finding not in [finding.code for finding in result.twin.findings]
    assert result.saving == pytest.approx(result.gain, abs=0.15)
    assert f"| {' | '.join(score.row(result))} |" in (ROOT / "docs/diagnosis.md").read_text()


@pytest.mark.parametrize(
    ("case", "name", "source"),
    [
        ("torch_metric", "edit_distance", "row.append"),
        ("jax_priorities", "update_priorities", "priorities[index] ="),
        ("torch_checkpoint", "save_checkpoint", "torch.save"),
        ("torch_no_workers", "DataLoader", "in zip(timed"),
        ("kokkos_table", "cooling table", 'pushRegion("cooling table")'),
        ("kokkos_output", "write snapshot", 'pushRegion("write snapshot")'),
        ("kokkos_patches", "Grid::damp", "Kokkos::parallel_for("),
        ("torch_short_epochs", "DataLoader", "in loader:"),
    ],
)
def test_the_finding_has_the_line_to_open(case, name, source):
    finding = result_of(next(each for each in CASES if each.name == case)).report.findings[0]
    lines = (score.PROFILES.parent / "programs" / finding.file.rpartition("/")[2]).read_text().splitlines()
    assert finding.name == name and source in lines[finding.line - 1]


def test_reading_a_result_of_jax_is_a_wait():
    finding = result_of(next(each for each in CASES if each.name == "jax_static_lr")).twin.findings[0]
    assert (finding.code, finding.name) == ("sync-in-loop", "jax read value")


@each_case
def test_the_first_screen_fits(case, tmp_path):
    lines = cli("report", score.unpack(score.PROFILES, case.name, tmp_path)).stdout.splitlines()
    assert len(lines) <= 38 and max(map(len, lines)) <= 100
    assert lines.index("What to fix") < next(place for place, line in enumerate(lines) if line.startswith("kernel "))
