import json
import os
import re
import subprocess
import sys

import pytest

import nvtxbridge
from nvtxbridge.cli import common, main
from nvtxbridge.report import diff, load
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.keys import OUTSIDE, SYMBOL, Key
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import CallPath, Elapsed, Process, Source
from support import DATA, assert_one_line, cli, need_module
from support.native import busy, scripted_clock


def report_of(*ranks):
    """Each rank is {name: host ns} or {name: (host ns, GPU ns)}."""
    builder = Builder()
    for rank, times in enumerate(ranks):
        pairs = {name: time if isinstance(time, tuple) else (time, None) for name, time in times.items()}
        paths = [
            CallPath(-1, Key(name, "for"), Totals(count=1, total_ns=host, gpu_ns=gpu))
            for name, (host, gpu) in pairs.items()
        ]
        builder.add(Process(Source(file="", format="nsys", rank=rank), paths))
    return builder.finish([])


def test_what_counts_as_a_regression():
    old = report_of({"same": 10_000, "slower": 1000, "faster": 1000, "tiny": 10, "was tiny": 10, "gone": 500})
    new = report_of(
        {"same": 10_900, "slower": 1200, "faster": 500, "tiny": 50, "was tiny": 900, "new": 800, "new and tiny": 5}
    )
    changes = {change.name: change for change in diff(old, new)}
    assert {name for name, change in changes.items() if change.is_regression(10)} == {"slower", "was tiny", "new"}
    assert changes["tiny"].is_regression(10, small_percent=0) and changes["slower"].percent == pytest.approx(20)
    assert (changes["gone"].new_ns, changes["new"].old_ns, next(iter(changes))) == (None, None, "same")


def test_gpu_time_where_both_have_it_and_the_mean_over_ranks():
    old, new = (
        report_of({"k": (5, 100), "wait": (40, 0)}),
        report_of({"k": (50, 80), "wait": (10, 0)}, {"k": (50, 160)}),
    )
    assert {(c.name, c.clock, c.old_ns, c.new_ns) for c in diff(old, new)} == {
        ("k", "gpu", 100, 120),
        ("wait", "host", 40, 5),
    }
    assert next((change.clock, change.new_ns) for change in diff(report_of({"k": 5}), new)) == ("host", 50)


def test_host_times_cannot_be_compared_with_ncus():
    need_module("ncu_report")
    with pytest.raises(nvtxbridge.Error, match="nothing can be compared"):
        diff(load(DATA / "version1.nvtxrec"), load(DATA / "cupy.ncu-rep"))


def test_the_upstream_connectors_names_meet_the_bridges(plain_host):
    ours = plain_host.play(("repeat", "N4heat7DiffuseE", 1), nvtx=False).report
    for pair in ((load(DATA / "upstream.sqlite"), ours), (ours, load(DATA / "upstream.sqlite"))):
        (change,) = (change for change in diff(*pair) if change.name == "heat::Diffuse")
        assert change.kind == "for" and change.old_ns and change.new_ns


def test_a_sampled_run_gets_no_verdict_against_a_whole_one(plain_host):
    for folder, every in (("whole", 1), ("sampled", 10)):
        plain_host.play(("repeat", "k", 20), env={"NVTXBRIDGE_OUTPUT": folder, "NVTXBRIDGE_EVERY": every}, nvtx=False)
    assert_one_line(cli("diff", "whole", "sampled", "--fail-over", 10, status=2), "only sampled was made with `every`")
    assert "`every`" in cli("diff", "whole", "sampled").stdout


def test_the_command_gates_a_job(plain_host):
    for folder, other, ms in (("old", "gone", 1), ("new", "fresh", 150)):
        steps = [("for", "k", 0), ("sleep_ms", ms), ("end_for", 0), ("repeat", other, 1)]
        plain_host.play(*steps, env={"NVTXBRIDGE_OUTPUT": folder} | scripted_clock(), nvtx=False)
    lines = {
        line.split()[0]: line
        for line in cli("diff", "old", "new", "--fail-over", "10%", status=1).stdout.splitlines()
        if line
    }
    assert lines["k"].endswith("FAIL") and lines["gone"].endswith("vanished") and lines["fresh"].endswith("new")
    assert "FAIL" not in cli("diff", "old", "new").stdout + cli("diff", "new", "new", "--fail-over", 0).stdout
    first = json.loads(cli("diff", "old", "new", "--format=json", "--fail-over=10", status=1).stdout)["changes"][0]
    assert (first["name"], first["regression"]) == ("k", True)
    assert_one_line(cli("diff", "old", "absent", "--fail-over", 10, status=2), "absent")


def process(*paths, wall=None, compiling=0, losses=(), labels=None, **source):
    """A path is (name, host ns) for a kernel at the top, or a CallPath."""
    made = [
        path if isinstance(path, CallPath) else CallPath(-1, Key(path[0], "for"), Totals(count=1, total_ns=path[1]))
        for path in paths
    ]
    source = Source(**{"file": "file", "format": "recording", "elapsed": wall and Elapsed(wall, 0, compiling)} | source)
    return Process(source, made, labels=labels or {}, losses=list(losses))


def run_of(*processes):
    builder = Builder()
    for one in processes:
        builder.add(one)
    return builder.finish()


def repeats_of(*times):
    return run_of(*(process(("k", ns), repeat=number) for number, ns in enumerate(times, 1)))


@pytest.fixture
def gate(monkeypatch, capsys):
    """Runs the command on two reports, and gives its status, its output and its complaint."""

    def run(old, new, *options):
        monkeypatch.setattr(common, "prepare_to_only_read", lambda: None)
        monkeypatch.setattr(common, "read", lambda paths, **_: {"old": old, "new": new}[paths[0]])
        status = main(["diff", "old", "new", *options])
        out, complaint = capsys.readouterr()
        return status, json.loads(out) if "--format=json" in options else " ".join(out.split()), complaint

    return run


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ([process(("k", 10), rank=0, losses=["7 ranges were dropped."])], "file: 7 ranges were dropped."),
        ([process(("k", 10), rank=1, ranks=3)], "new has no data from rank 0, 2."),
        (
            [process(("k", 10), rank=rank, repeat=repeat) for rank, repeat in ((0, 1), (1, 1), (0, 2))],
            "new has no data from rank 1.",
        ),
    ],
    ids=["a loss", "a missing rank", "a rank that one repeat lacks"],
)
def test_a_loss_is_shown_and_the_gate_refuses(gate, new, cause):
    old, new = run_of(process(("k", 5))), run_of(*new)
    status, table, _ = gate(old, new)
    assert status == 0 and cause in table
    status, document, complaint = gate(old, new, "--format=json", "--fail-over=10")
    assert status == 2 and cause in complaint and document["losses"] == [cause] and cause in document["notes"]
    assert not document["changes"][0]["regression"]
    assert gate(new, new, "--fail-over=10")[0] == 2


def test_nsight_reports_of_the_same_chosen_ranks_get_a_verdict(gate):
    first, second = (run_of(process(("k", 10), rank=rank, ranks=4, format="nsys")) for rank in (0, 1))
    assert gate(first, first, "--fail-over=10")[0] == 0 and gate(first, second, "--fail-over=10")[0] == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ([{}], [{"synced": True}], "only new was made with `sync`"),
        ([{"every": 10}], [{}], "only old was made with `every`"),
        ([{"every": 10}], [{"every": 3}], "`every` was 10 in old and 3 in new"),
        ([{"synced": True}], [{"synced": True}, {}], "some processes of new were made without `sync`"),
        ([{"every": 10, "synced": True}], [{"every": 10, "synced": True}], None),
        ([{"every": None}], [{"every": 10}], None),
    ],
)
def test_the_gate_refuses_runs_with_different_settings(gate, old, new, cause):
    old, new = (run_of(*(process(("k", 10), **source) for source in sources)) for sources in (old, new))
    status, table, complaint = gate(old, new, "--fail-over=10")
    assert (status, complaint) == (0, "") if cause is None else status == 2 and cause in complaint and cause in table


def test_a_truncated_rank_and_a_closed_pipe(plain_host, tmp_path):
    for rank in range(2):
        env = {"NVTXBRIDGE_OUTPUT": "run", "PMI_RANK": rank, "PMI_SIZE": 2}
        plain_host.play(("repeat", "k", 2), env=env, nvtx=False)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "nvtxbridge", "diff", "run", "run", "--fail-over", "10"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    damaged = min((tmp_path / "run").glob("*.nvtxrec"))
    os.truncate(damaged, 100)
    done = cli("diff", "run", "run", "--fail-over", 10, status=2)
    assert_one_line(done, "no verdict", damaged.name)
    assert "k " in done.stdout


SWEEP = b"ZN7weather7physics5sweepILi1EEEvvEUliE_"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (("physics::sweep::lambda#1 ~ymyuud", SWEEP), ("physics::sweep<1>::lambda#1 ~ymyuud", SWEEP)),
        (("physics::sweep::lambda#1 ~ymyuud", b"_Z6kernelv"), ("physics::sweep<1>::lambda#1 ~ymyuud", SWEEP)),
        (("const app::step()::<lambda(int)>", None), ("app::step::lambda ~vlni84", None)),
        (("7Advance", None), ("Advance", b"7Advance")),
    ],
    ids=["by label", "by hash, as from ncu", "a label that stayed whole", "raw against short"],
)
def test_a_name_that_changed_is_matched(old, new):
    before, after = (
        run_of(process((name, 10), (other, 5), labels={Key(name, "for"): label} if label else None))
        for (name, label), other in ((old, "gone ~aaaaaa"), (new, "gone ~bbbbbb"))
    )
    assert {(c.name, c.old_name, c.old_ns, c.new_ns) for c in diff(before, after)} == {
        (new[0], old[0], 10, 10),
        ("gone ~aaaaaa", None, 5, None),
        ("gone ~bbbbbb", None, None, 5),
    }


def test_unnamed_kernels_are_compared_whichever_range_launched_them():
    def launching(*parts):
        paths = []
        for key, ns in parts:
            paths.append(CallPath(-1, key, Totals(count=1, total_ns=9, gpu_ns=ns)))
            paths.append(CallPath(len(paths) - 1, Key("gemm", SYMBOL), Totals(count=2, gpu_count=2, gpu_ns=ns)))
        return run_of(process(*paths, format="nsys"))

    solve = Key("solve", "region")
    old, new = launching((solve, 100)), launching((solve, 60), (OUTSIDE, 70))
    (gemm,) = (change for change in diff(old, new) if change.name == "gemm")
    assert (gemm.kind, gemm.clock, gemm.old_ns, gemm.new_ns, gemm.new_count) == ("gpu", "gpu", 100, 130, 4)
    recorded = run_of(process(CallPath(-1, solve, Totals(count=1, total_ns=9))))
    assert [change.name for change in diff(recorded, old)] == ["solve"]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ((100, 101, 99, 102, 98), (130, 131, 129, 132, 128), "FAIL"),
        ((100, 101, 99, 900, 98), (130, 131, 129, 132, 128), "FAIL"),
        ((100, 101, 99, 102, 98), (100, 101, 99, 700, 98), None),
        ((100, 101, 99, 102, 98), (108, 109, 107, 110, 106), None),
        ((100, 140, 60, 120, 80), (130, 170, 90, 150, 110), "noise"),
        ((100, 140, 60, 120, 80), (130,), "noise"),
        ((100, 101, 99, 102, 98), (140, 141, 101, 139, 142), "noise"),  # the machine was busy for four repeats
        ((100, 101, 99, 102, 98), (140, 141, 110, 139, 142), "FAIL"),
        ((100,), (130,), "FAIL"),
    ],
)
def test_a_failure_exceeds_the_threshold_and_the_noise(gate, old, new, verdict):
    status, table, _ = gate(repeats_of(*old), repeats_of(*new), "--fail-over=10")
    assert status == (verdict == "FAIL") and re.search(r"% ?(FAIL|noise)?", table[table.index("+") :])[1] == verdict
    assert ("noise is unknown" in table) == (len(new) == 1) and ("spread" in table) == (len(old) > 1)


def test_medians_and_spreads(gate):
    (change,) = gate(repeats_of(90, 100, 500), repeats_of(120, 120), "--format=json")[1]["changes"]
    assert (change["old_ns"], change["new_ns"], change["old_count"], change["new_spread_ns"]) == (100, 120, 1, 0)
    assert (change["old_spread_ns"], change["best_percent"]) == pytest.approx((14.826, 100 / 3))


def test_the_wall_time_is_gated(gate):
    old, new = run_of(process(("k", 100), wall=110)), run_of(process(("k", 100), wall=330))
    status, document, _ = gate(old, new, "--fail-over=10", "--format=json")
    assert status == 1 and document["wall"]["percent"] == 200 and document["wall"]["regression"]
    assert [change["regression"] for change in document["changes"]] == [False]
    assert "The wall time and 0 of 1 names grew" in gate(old, new, "--fail-over=10")[1]
    assert gate(run_of(process(("k", 100))), new, "--format=json")[1]["wall"] is None


def test_the_slowest_rank_is_gated_as_well_as_the_mean():
    old, new = report_of(*[{"k": 100}] * 4), report_of(*[{"k": 80}] * 3, {"k": 160})
    (change,) = diff(old, new)
    assert (change.percent, change.slowest_percent) == (0, pytest.approx(60)) and change.is_regression(10)
    assert not diff(new, new)[0].is_regression(0)


@pytest.mark.parametrize(("best", "fails"), [(105, False), (120, True)])
def test_the_slowest_ranks_best_repeat_must_grow_too(best, fails):
    def two_ranks(*slower):
        times = ((repeat, rank, ns) for repeat, ns in enumerate(slower, 1) for rank, ns in enumerate((200 - ns, ns)))
        return run_of(*(process(("k", ns), repeat=repeat, rank=rank) for repeat, rank, ns in times))

    (change,) = diff(two_ranks(*[100] * 5), two_ranks(140, 140, best, 140, 140))
    assert (change.percent, change.slowest_percent, change.slowest_best_percent) == pytest.approx((0, 40, best - 100))
    assert change.is_regression(10) == fails


def test_kokkos_own_fences_are_listed_only_when_they_fail_or_are_asked_for(plain_host):
    fence = "Kokkos::deep_copy: pre copy fence"
    for folder, ms in (("old", 10), ("new", 30)):
        steps = [*busy("force", 50), *busy(fence, ms, "fence")]
        plain_host.play(*steps, env={"NVTXBRIDGE_OUTPUT": folder, **scripted_clock()}, nvtx=False)
    table = cli("diff", "old", "new").stdout
    assert fence not in table and "--kind fence" in table
    for options in (["--kind", "fence"], ["--fail-over", 10], ["--format", "json"]):
        assert fence in cli("diff", "old", "new", *options, status=None).stdout


def test_counts_and_different_amounts_of_work(gate):
    def steps(count, **source):
        step = CallPath(-1, Key("step", "region"), Totals(count=count, total_ns=1000 * count))
        return process(step, CallPath(0, Key("k", "for"), Totals(count=2 * count, total_ns=999 * count)), **source)

    table = gate(run_of(steps(10)), run_of(steps(20, rank=0), steps(20, rank=1)))[1]
    assert "step region host 10->20 1.00us 10.0us 20.0us +100.0%" in table
    assert "ranks differ: 1 in old and 2 in new" in table and "step ran 10 times in old and 20 times in new" in table
    assert "differ" not in gate(run_of(steps(10)), run_of(steps(10)))[1]


@pytest.mark.parametrize("ranks", [(None,), (0, 1)])
def test_compilation_is_not_charged_to_what_is_around_it(gate, ranks):
    def compiling(ns, work=100):
        paths = [
            CallPath(-1, Key("step", "region"), Totals(count=1, total_ns=ns + work)),
            CallPath(0, Key("k", "kernel"), Totals(count=1, total_ns=ns + work)),
            CallPath(1, Key("k(float)", "compile"), Totals(count=1, total_ns=ns)),
            CallPath(2, Key("helper()", "compile"), Totals(count=1, total_ns=ns // 2)),
        ]
        return run_of(*(process(*paths, wall=ns + work, compiling=ns, rank=rank) for rank in ranks))

    status, document, _ = gate(compiling(20), compiling(90_000), "--fail-over=10", "--format=json")
    times = {change["name"]: change["new_ns"] for change in (document["wall"], *document["changes"])}
    assert status == 0 and times == {"(wall time)": 100, "step": 100, "k": 100, "k(float)": 90_000, "helper()": 45_000}
    slower = diff(compiling(90_000), compiling(90_000, work=130))
    assert {change.name for change in slower if change.is_regression(10)} == {"step", "k"}
