"""Matching NCCL's exchanges across ranks, and the findings that follow, on simulated jobs."""

import random

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.trace import communication
from support import as_json, cli, row
from support.exports import Export
from support.jobs import MS, US, Job, training


def near(ns):
    return pytest.approx(ns, rel=0.05, abs=20 * US)


def codes(report):
    return [finding.code for finding in report.findings]


def straggler(report):
    finding = report.findings[0]
    assert finding.code == "straggler"
    return finding


def waits(report):
    """By rank, over the whole run."""
    shares = [share for each in report.collectives for share in each.shares]
    return {rank: sum(s.ns - s.transfer_ns for s in shares if s.rank == rank) for rank in report.ranks}


def blames_nobody(report):
    return not {"straggler", "exposed-communication", "imbalance"} & set(codes(report))


def test_a_late_rank_is_named_and_not_those_that_wait():
    job = training(3, late=1)
    report = job.load()
    finding = straggler(report)
    assert (finding.rank, finding.name, report.slowest_rank, codes(report)) == (1, "prepare", 1, ["straggler"])
    assert finding.text.startswith("Rank 1 on node0 is late in every step") and "in host code" in finding.text
    assert finding.saving == pytest.approx(10 / 21, abs=0.02)
    assert waits(report) == job.waited


def test_the_json_has_the_collectives_and_the_waiting_part():
    job = training(4, late=2)
    document = as_json(*job.write())
    (each,) = document["collectives"]
    assert (each["name"], each["count"], each["bytes"]) == ("ncclAllReduce", 80, 80 << 20)
    assert (each["transfer_ns"], each["wait_ns"]) == (80 * MS, job.waited.total())
    assert each["bus_bandwidth"] == pytest.approx(1.5 * 2**20 / 1e-3)
    parts = {part["part"]: part["ns"] for part in document["steps"]["parts"]}
    assert (parts["rank"], parts["communication"]) == (near(7.5 * MS), near(MS))
    assert sum(part["ns"] for part in document["steps"]["parts"]) == document["steps"]["mean_ns"]
    assert [each["work_ns"] for each in document["rank_steps"]] == [near(ms * MS) for ms in (10, 10, 20, 10)]


def test_a_collective_is_no_time_of_the_operator_that_launched_it():
    report = training(2, late=1).load()
    operator, step = row(report, "AccumulateGrad"), row(report, "step")
    assert operator.gpu_ns == 0 and step.gpu_ns == row(report, "gemma").gpu_ns
    assert operator.gpu_communication_ns == step.gpu_communication_ns == report.collectives[0].total_ns
    assert report.gpus[0].busy_ns == near(200 * MS)


def test_a_balanced_job_has_no_finding():
    assert not training(4).load().findings


@pytest.mark.parametrize(
    ("factors", "calls", "verdict", "saving"),
    [
        ((2, 2, 1), 1, "It has more work: each call", 0.2),
        ((1, 1, 1), 3, "It has more work, and calls this kernel 3.0 times as often", 0.3),
        ((2, 2, 2), 1, "Its work is slower", 0.5),
    ],
    ids=["larger inputs", "more calls", "a slower device"],
)
def test_more_work_is_told_from_slower_work(factors, calls, verdict, saving):
    job = Job(2)
    world = job.make_group(0, 1)
    for _ in job.steps(20):
        for name, ms, factor in zip(("gemm", "gelu", "update"), (8, 1, 2), factors, strict=True):
            job.compute(name, lambda rank, ns=ms * MS, factor=factor: ns * factor**rank)
        job.compute("check", 30 * US)  # too brief to be held up
        for _ in range(calls - 1):
            job.compute("gemm", lambda rank: 8 * MS * rank)
        job.collective(world, 100 * US)
    report = job.load()
    finding = straggler(report)
    assert (finding.rank, finding.name, codes(report)) == (1, "gemm", ["straggler"]) and verdict in finding.text
    assert finding.saving == pytest.approx(saving, abs=0.03)
    assert job.load(by="rank").findings == report.findings


def test_lateness_that_moves_blames_no_rank():
    job = Job(4)
    world = job.make_group(*job.ranks)
    for step in job.steps(40):
        job.host("log", lambda rank, step=step: 10 * MS if rank == step % 4 else 10 * US)
        job.compute("gemm", 10 * MS)
        job.collective(world, 100 * US)
    finding = straggler(job.load())
    assert (finding.rank, finding.name) == (None, "log") and "changes from step to step" in finding.text


@pytest.mark.parametrize("has_payloads", [True, False], ids=["with communicators", "without"])
def test_subgroups_are_not_mixed_up(has_payloads):
    job = Job(4, has_payloads)
    world, low, high = job.make_group(0, 1, 2, 3), job.make_group(0, 1), job.make_group(2, 3)
    chance = random.Random(0)
    for _ in job.steps(20):
        job.host("prepare", lambda rank: chance.randint(10, 15) * MS if rank == 3 else 10 * US)
        job.compute("gemm", 5 * MS)
        job.collective(low, 4 * MS, name="AllGather")
        job.collective(high, MS, name="AllGather")
        job.collective(world, MS)
    report = job.load()
    if has_payloads:
        assert waits(report) == job.waited and straggler(report).rank == 3
    else:
        assert {each.name: each.wait_ns is None for each in report.collectives} == {
            "ncclAllGather": True,
            "ncclAllReduce": False,
        }
        assert "could not be matched" in " ".join(report.notes)
        assert {finding.rank for finding in report.findings} <= {3, None}


def test_lateness_travels_along_sends():
    job = Job(3)
    world = job.make_group(2, 1, 0)
    for _ in job.steps(20):
        job.compute("stage", lambda rank: (15 if rank == 2 else 5) * MS)
        job.send(world, 0, 1, 100 * US)
        job.send(world, 1, 2, 200 * US)
        job.send(world, 2, 0, 300 * US)
    report = job.load()
    assert waits(report) == job.waited and straggler(report).rank == 2


def test_collectives_in_a_graph_have_the_communicator_of_their_capture():
    job = Job(2)
    world = job.make_group(0, 1)
    job.capture(world, 4096)
    for _ in job.steps(20):
        job.host("prepare", lambda rank: 10 * MS if rank == 0 else 10 * US)
        job.compute("gemm", 5 * MS)
        job.replay(world, MS)
    report = job.load()
    assert waits(report) == job.waited and straggler(report).rank == 0 and report.collectives[0].bytes == 40 * 4096


def test_windows_that_begin_at_different_steps():
    job, chance = Job(3), random.Random(0)
    world = (0, 1, 2)  # made before the collection began
    job.begin_late()
    for step in range(30):
        job.hidden = {rank for rank, first in enumerate((0, 3, 7)) if step < first}
        for _ in job.steps(1):
            job.host("prepare", lambda rank: chance.randint(8000, 12_000) * US if rank == 1 else 10 * US)
            job.compute("gemm", 5 * MS)
            job.collective(world, MS)
            job.compute("update", MS)
            job.collective(world, 100 * US)
    report = job.load()
    assert straggler(report).rank == 1
    assert [each.communication_ns for each in report.steady.rank_steps] == [near(1100 * US)] * 3


def test_with_a_rank_missing_nobody_is_blamed():
    report = load(*training(3, late=2).write()[:2])
    assert blames_nobody(report) and report.collectives[0].wait_ns is None and not report.steady.rank_steps
    assert "needs the profiles of all ranks" in " ".join(report.notes)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_only_transfers_that_nothing_hides_are_exposed(is_hidden):
    job = Job(2)
    world = job.make_group(0, 1)
    for _ in job.steps(20):
        job.compute("gemm", 6 * MS)
        job.collective(world, 4 * MS, 1 << 30, is_hidden=is_hidden)
    found = [(finding.code, finding.name, round(finding.saving, 1)) for finding in job.load().findings]
    assert found == ([] if is_hidden else [("exposed-communication", "ncclAllReduce", 0.4)])


def test_kineto_traces_give_what_exports_give():
    job = training(3, late=2)
    from_exports, from_traces = job.load(), load(job.write_traces())
    assert waits(from_traces) == job.waited and straggler(from_traces).rank == 2
    ours, theirs = (report.collectives[0] for report in (from_traces, from_exports))
    assert (ours.name, ours.bytes, ours.bus_bandwidth) == (theirs.name, theirs.bytes, theirs.bus_bandwidth)


def test_a_long_run_is_matched_by_a_sample(monkeypatch):
    monkeypatch.setattr(communication, "MOST_SAMPLE", 16)
    job = training(2, steps=200, late=1)
    report = job.load(jobs=1)
    assert waits(report) == job.waited and straggler(report).rank == 1
    assert report.steady.rank_steps[1].sampled_steps == 16


def test_many_ranks_are_a_distribution_with_its_outliers():
    lines = cli("report", *training(40, late=21).write()).stdout.splitlines()
    table = lines[next(place for place, line in enumerate(lines) if line.startswith("a rank's step")) :]
    assert [line.split("  ")[0] for line in table[1:5]] == ["least", "median of 40", "most", "rank 21"]
    assert table[4].endswith("node2") and len(lines) <= 38 and not any(line.startswith("rank ") for line in table[5:])


def test_without_gpu_times_a_wait_for_nccl_is_found_in_the_next_fence():
    export, chance = Export(), random.Random(0)
    delays = [chance.randint(8, 12) * MS for _ in range(20)]
    for rank in range(2):
        export.as_process(100 + rank, rank, 2)
        now = rank * 10**9
        for delay in delays:
            arrival, end = now + MS + delay * rank, now + 3 * MS + delay
            export.range("step", now, end, "region")
            export.range("prepare", now + 1, arrival, "region")
            export.range("aten::mm", arrival + 1, arrival + 50 * US, "kernel")
            export.range("c10d::allreduce_", arrival + 51 * US, arrival + 90 * US, "kernel")
            export.range("aten::item", arrival + 91 * US, end - 1, "fence")
            now = end + 1
    report = export.load()
    finding = straggler(report)
    assert (finding.rank, finding.name) == (1, "prepare")
    assert [each.wait_ns for each in report.steady.rank_steps] == [near(sum(delays) / 20), 0]
