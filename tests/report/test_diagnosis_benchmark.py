"""The diagnosis benchmark, on the profiles that were recorded for it. Each case must hold, and so must its table."""

import functools
import sys

import pytest

from support import ROOT, cli

sys.path.insert(0, str(ROOT / "benchmarks/diagnosis"))
import score
from cases import ALL_CASES, CASES, HARDWARE_CASES

JOBS = ("gloo_ddp", "gloo_fsdp", "nccl_ddp", "nccl_fsdp")
result_of = functools.cache(score.score)
each_case = pytest.mark.parametrize("case", ALL_CASES, ids=lambda case: case.name)


def named(name):
    return result_of(next(case for case in ALL_CASES if case.name == name))


def test_the_first_finding_is_the_planted_cause():
    assert [case.name for case in (*CASES, *HARDWARE_CASES) if not result_of(case).is_first] == ["cupy_cg"]


@pytest.mark.parametrize(
    ("case", "rank", "name", "words"),
    [
        *((f"{job}_late", 1, "write_log", "in host code") for job in JOBS),
        *((f"{job}_work", 1, "AddmmBackward0", "It has more work") for job in JOBS),
        *((f"{job}_loader", 1, "DataLoader", "for its DataLoader") for job in JOBS),
        ("gloo_ddp_moving", None, "write_log", "changes from step to step"),
        ("mpi_late", 1, "step", "in host code between kokkos_ranks.cpp"),
        ("mpi_work", 1, "diffuse", "It has more work"),
        ("mpi_reader", 1, "read forcing", "in host code"),
        ("mpi_transfer", None, "MPI_Waitall", "while nothing computes"),
    ],
)
def test_the_first_finding_of_a_job_has_its_rank_and_its_cause(case, rank, name, words):
    result = named(case)
    finding = result.report.findings[0]
    assert result.is_first and (finding.rank, finding.name) == (rank, name) and words in finding.text
    assert {finding.code for finding in result.twin.findings} <= {"exposed-communication"}


@each_case
def test_the_saving_is_the_twins_gain(case):
    result = result_of(case)
    assert case.finding not in [finding.code for finding in result.twin.findings]
    # Two ranks that take turns on one GPU cannot show what more work costs. docs/diagnosis.md states this miss.
    assert (result.saving == pytest.approx(result.gain, abs=0.15)) == (case.name != "nccl_ddp_work")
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
        ("cupy_columns", "damp", "out[at] ="),
        ("cupy_banks", "row_sums", "+= tile["),
        ("cupy_few_blocks", "clip", "clip(("),
        ("cupy_large_tile", "smooth", "smooth(("),
        ("torch_vocabulary", "aten::linear", "head"),
    ],
)
def test_the_finding_has_the_line_to_open(case, name, source):
    finding = named(case).report.findings[0]
    lines = (score.PROFILES.parent / "programs" / finding.file.rpartition("/")[2]).read_text().splitlines()
    assert finding.name == name and source in lines[finding.line - 1]


@pytest.mark.parametrize("case", HARDWARE_CASES, ids=lambda case: case.name)
def test_a_tuned_kernel_gets_no_finding(case):
    assert result_of(case).twin.findings == []


def test_a_misaligned_size_is_named():
    text = named("torch_vocabulary").report.findings[0].text
    assert "32,001" in text and "rounding" in text


@pytest.mark.parametrize(
    ("case", "names"),
    [("nccl_ddp_late", {"ncclAllReduce"}), ("nccl_fsdp_late", {"ncclAllGather", "ncclReduceScatter"})],
)
def test_the_collectives_of_a_backward_pass_have_their_sizes(case, names):
    """PyTorch calls NCCL on the thread of the backward pass, which the report joins to its caller."""
    found = {each.name: each for each in named(case).report.collectives}
    assert all(found[name].bytes and found[name].wait_ns for name in names)


def test_reading_a_result_of_jax_is_a_wait():
    finding = named("jax_static_lr").twin.findings[0]
    assert (finding.code, finding.name) == ("sync-in-loop", "jax read value")


@each_case
def test_the_first_screen_fits(case, tmp_path):
    lines = cli("report", *score.unpack(score.PROFILES, case.name, tmp_path)).stdout.splitlines()
    assert len(lines) <= 38 and max(map(len, lines)) <= 100
    assert lines.index("What to fix") < next(place for place, line in enumerate(lines) if line.startswith("kernel "))
