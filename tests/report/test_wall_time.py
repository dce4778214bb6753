"""Wall time, percentiles, --from and --by, on a clock that only the host moves."""

import random
import signal

import pytest

from nvtxbridge.report import load
from support import DATA, as_json, assert_one_line, cli, counts, tree
from support.exports import Export
from support.native import Host, busy, on, scripted_clock

MS = 1_000_000


def record(*steps, folder="out", status=0, **env):
    env = {"NVTXBRIDGE_OUTPUT": folder, **scripted_clock(), **env}
    Host().play(*steps, env=env, nvtx=False, status=status)
    return load(folder)


def about(ms):
    return pytest.approx(ms * MS, abs=MS / 20)


STEP = [("push", "step"), *busy("force", 20), *busy("wait", 5, "fence"), ("sleep_ms", 5), ("pop",)]
STEP += [("copy", "Host", "a", "Host", "b", 10**8), ("sleep_ms", 10), ("end_copy",)]


def test_the_table_opens_with_where_the_time_went():
    report = record(("sleep_ms", 500), *STEP, ("sleep_ms", 120), *STEP, ("sleep_ms", 500))
    assert (report.wall_ns, report.unmarked_ns) == (about(200), about(120))
    first, gap, *rest = cli("report", "out").stdout.splitlines()
    assert first == (
        "Wall time 200ms: kernels 20.0%, copies 10.0%, fences 5.0%, between them inside regions 5.0%, "
        "outside any range 60.0%."
    )
    assert gap == '  A gap takes 60.0%, between "deep_copy b [Host] -> a [Host]" and "step".'
    assert any(line.startswith("force") and "20.0%" in line for line in rest)
    assert any(line.startswith("deep_copy") and "200MB at 10.0GB/s" in line for line in rest)
    assert any(
        "force" in line and line.endswith("20.0%") for line in cli("report", "out", "--format=tree").stdout.splitlines()
    )
    document = as_json("out")
    assert (document["wall_ns"], document["unmarked_ns"]) == (report.wall_ns, report.unmarked_ns)


def test_threads_that_overlap_are_counted_once():
    steps = [
        *on(1, ("push", "a")),
        ("sleep_ms", 10),
        *on(2, ("push", "b")),
        ("sleep_ms", 10),
        *on(1, ("pop",)),
        ("sleep_ms", 10),
    ]
    report = record(*steps, *on(2, ("pop",)), ("sleep_ms", 30), *busy("k", 40))
    assert (report.wall_ns, report.unmarked_ns) == (about(100), about(30))
    by_thread = load("out", by="thread").rows
    assert len({entry.part["thread"] for entry in by_thread}) == len(by_thread) == 3
    assert "thread" in cli("report", "out", "--by", "thread").stdout.splitlines()[3].split()


def test_with_a_cut_timeline_the_overlap_is_said_to_be_unknown():
    report = record(*on(1, ("repeat", "a", 10_000)), *busy("k", 40), NVTXBRIDGE_LIMIT="16K")
    assert report.wall_ns and report.unmarked_ns is None and "outside any range is unknown" in str(report)
    assert any("--from, --by thread and --by shape" in loss for loss in load("out", since="a:2").losses)


def test_a_section_owns_what_nests_inside_it():
    section = [("section", "phase", 1), ("start", 1), *busy("k", 100), ("stop", 1)]
    crossing = [
        ("section", "crossing", 2),
        ("start", 2),
        ("push", "r"),
        ("sleep_ms", 1),
        ("stop", 2),
        ("sleep_ms", 1),
        ("pop",),
    ]
    report = record(*section, *crossing)
    assert tree(report) == {"phase": 1, "phase > k": 1, "r": 1, "crossing": 1}
    assert (report.wall_ns, report["phase"].self_ns) == (about(102), about(0))


def test_a_killed_run_counts_the_open_region_as_marked():
    report = record(("push", "main"), ("sleep_ms", 10), *busy("k", 30), ("signal", int(signal.SIGKILL)), status=-9)
    assert (report.wall_ns, report.unmarked_ns) == (about(40), about(0))


@pytest.mark.parametrize("ending", ["exit", "limit", "killed"])
def test_percentiles_are_within_five_percent_and_merge_over_ranks(ending):
    chance, everything = random.Random(1), []
    for rank in range(3):
        durations = [900 + rank, *(round(chance.lognormvariate(3 + rank / 2, 0.7)) + 1 for _ in range(1500))]
        everything += durations
        steps = [step for ms in durations for step in busy("k", ms)]
        steps += [("signal", 9)] * (ending == "killed")
        limit = "16K" if ending == "limit" else "1M"
        report = record(*steps, status=-9 * (ending == "killed"), PMI_RANK=rank, PMI_SIZE=3, NVTXBRIDGE_LIMIT=limit)
    found, ordered = report["k"], sorted(everything)
    assert found.count == len(ordered) and found.first_ns == about(900)
    assert found.p50_ns == pytest.approx(ordered[len(ordered) // 2] * MS, rel=0.05)
    assert found.p99_ns == pytest.approx(ordered[len(ordered) * 99 // 100] * MS, rel=0.05)


@pytest.mark.parametrize(("since", "steps"), [("step:2", 2), ("force:3", 0)])
def test_from_leaves_the_start_out(since, steps):
    record(*busy("set up", 300), *STEP, *STEP, *STEP)
    report = load("out", since=since)
    assert counts(report, "region", "for") == {"force": steps or 1} | ({"step": steps} if steps else {})
    assert report.wall_ns == about(40 * (steps or 1))
    assert cli("report", "out", "--from", since, "--format=trace").stdout.count('"force"') == (steps or 1)


@pytest.mark.parametrize(
    ("since", "cause"), [("step:9", "only 1 of step"), ("x:1", "no range called x"), ("step", "NAME:N")]
)
def test_a_from_that_cannot_be_met(since, cause):
    record(*STEP)
    assert_one_line(cli("report", "out", "--from", since, status=2), cause)


def test_diff_takes_from_and_kind():
    record(*busy("set up", 100), *STEP, *STEP, folder="old")
    record(*busy("set up", 900), *STEP, *STEP, folder="new")
    cli("diff", "old", "new", "--fail-over=10", status=1)
    cli("diff", "old", "new", "--fail-over=10", "--from=step:1")
    assert "force" not in cli("diff", "old", "new", "--fail-over=10", "--kind=fence,copy").stdout
    assert_one_line(cli("diff", "old", "new", "--kind=scan", status=2), "those kinds")


def test_ranks_are_ordered_by_time_lost_and_the_waiting_is_placed():
    for rank in range(4):
        work = busy("pair", 100) * (4 if rank == 2 else 1) + busy("tiny", 8 if rank == 0 else 0)
        record(*work, *busy("halo", 0 if rank == 2 else 300, "fence"), PMI_RANK=rank, PMI_SIZE=4)
    assert [entry["name"] for entry in as_json("out", "--sort=imbalance")["ranges"]] == ["pair", "halo", "tiny"]
    table = cli("report", "out").stdout
    assert "rank 2, with 400ms of work against a mean of 177ms. It has more launches" in table
    assert "Ranks 0-1, 3 wait for it in halo." in table
    by_rank = {entry["rank"]: entry for entry in as_json("out", "--by=rank", "--filter=pair")["ranges"]}
    assert [by_rank[rank]["count"] for rank in range(4)] == [1, 1, 4, 1] and by_rank[2]["share"] > 0.99
    assert len(as_json("out", "--by=process", "--kind=fence")["ranges"]) == 4


def test_the_gpu_is_busy_once_for_streams_that_overlap():
    export = Export()
    export.range("step", 0, 1000, "region")
    export.kernel("a", 100, 400)
    export.kernel("b", 200, 400, stream=2)
    export.kernel("c", 300, 100, device=1)
    assert "GPU 0 was busy 50.0%, GPU 1 was busy 10.0% of the wall time." in str(export.load())
    assert as_json("made.sqlite")["gpu_busy_ns"] == 500


def test_a_recording_of_version_1_leaves_the_new_figures_out():
    document = as_json(DATA / "version1.nvtxrec")
    assert not {"wall_ns", "unmarked_ns", "memory"} & set(document)
    assert not any({"p50_ns", "first_ns", "share"} & set(entry) for entry in document["ranges"])


@pytest.mark.parametrize("since", ["a:9000", "k:1"])
def test_a_from_past_the_timelines_cut_names_the_cut(since):
    record(("repeat", "a", 10_000), *busy("k", 40), NVTXBRIDGE_LIMIT="16K")
    assert_one_line(cli("report", "out", "--from", since, status=2), "the timeline was cut", "--limit")


def test_gpu_work_outside_the_first_and_last_range_is_in_the_wall_time():
    export = Export()
    (
        export.kernel("before", 0, 300),
        export.range("sort", 400, 410, "kernel"),
        export.kernel("after", 405, 500, start=500),
    )
    report = export.load()
    assert (report.wall_ns, report.unmarked_ns, report["sort"].share, report.gpus[0].share) == (1000, 990, 0.5, 0.8)
