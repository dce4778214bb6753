import json

import pytest

import nvtxbridge
from nvtxbridge.report import diff, load
from nvtxbridge.report.model.builder import Builder
from nvtxbridge.report.model.process import CallPath, Key, Process, Source, Totals
from support import DATA, assert_one_line, cli, need_module
from support.native import scripted_clock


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
