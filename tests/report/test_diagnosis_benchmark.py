"""The diagnosis benchmark, on the profiles that were recorded for it. Each case must hold, and so must its table."""

import functools
import sys

import pytest

from support import ROOT, cli

sys.path.insert(0, str(ROOT / "benchmarks/diagnosis"))
import score
from cases import CASES, RANK_CASES

result_of = functools.cache(score.score)
each_case = pytest.mark.parametrize("case", [*CASES, *RANK_CASES], ids=lambda case: case.name)


def test_the_first_finding_is_the_planted_cause():
    assert [case.name for case in CASES if not result_of(case).is_first] == ["cupy_cg"]


@pytest.mark.parametrize(
    ("case", "rank", "name", "words"),
    [
        *((f"gloo_{strategy}_late", 1, "write_log", "in host code") for strategy in ("ddp", "fsdp")),
        *((f"gloo_{strategy}_work", 1, "AddmmBackward0", "It has more work") for strategy in ("ddp", "fsdp")),
        *((f"gloo_{strategy}_loader", 1, "DataLoader", "for its DataLoader") for strategy in ("ddp", "fsdp")),
        ("gloo_ddp_moving", None, "write_log", "changes from step to step"),
        ("mpi_late", 1, "step", "in host code between kokkos_ranks.cpp"),
        ("mpi_work", 1, "diffuse", "It has more work"),
        ("mpi_reader", 1, "read forcing", "in host code"),
        ("mpi_transfer", None, "MPI_Waitall", "while nothing computes"),
    ],
)
def test_the_first_finding_of_a_job_has_its_rank_and_its_cause(case, rank, name, words):
    result = result_of(next(each for each in RANK_CASES if each.name == case))
    finding = result.report.findings[0]
    assert result.is_first and (finding.rank, finding.name) == (rank, name) and words in finding.text
    assert {finding.code for finding in result.twin.findings} <= {"exposed-communication"}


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
