"""When `diff` may compare one step with another, and what counts in that step."""

import sys

import pytest

from nvtxbridge.report import judge, load
from support import ROOT, cli
from support.exports import Export
from support.native import Host, busy, pause, region, scripted_clock

sys.path.insert(0, str(ROOT / "benchmarks/diagnosis"))
import score
from cases import CASES

MS = 1_000_000


def gate(old, new, *options, status):
    for folder, commands in (("old", old), ("new", new)):
        Host().play(*commands, env={"NVTXBRIDGE_OUTPUT": folder, **scripted_clock()}, nvtx=False)
    done = cli("diff", "old", "new", "--fail-over", 10, *options, status=status)
    return " ".join((done.stdout + done.stderr).split())


def compiling_in(steps):
    export, now = Export(), 0
    for step in range(20):
        length = 3 * MS if step in steps else MS
        export.range("step", now, now + length, "region")
        if step in steps:
            export.range("compile f", now + 1, now + 2 * MS + 1, "compile")
        now += length
    return export.load()


def test_a_first_compilation_late_in_the_loop_is_a_cold_cache():
    assert not judge(compiling_in([]), compiling_in([15]), 5).regressions


def test_one_disturbed_repeat_changes_neither_the_first_line_nor_the_first_row():
    for folder, times in (("old", (10, 10, 10)), ("new", (10, 90, 10))):
        for number, ms in enumerate(times, 1):
            Host().play(
                *region("step", pause(ms)) * 20,
                env={
                    "NVTXBRIDGE_OUTPUT": folder,
                    "NVTXBRIDGE_RUN": f"run.rep{number}",
                    **scripted_clock(),
                },
                nvtx=False,
            )
    assert cli("diff", "old", "new").stdout.startswith("A step takes 10.0ms instead of 10.0ms")


def test_compilation_in_steady_steps_counts_and_fails():
    verdict = judge(compiling_in([0]), compiling_in(range(20)), 10)
    assert [change.name for change in verdict.regressions] == ["(wall time)", "compile f"]
    assert verdict.changes[0].new_ns == verdict.steps[1].mean_ns == 3 * MS
    assert [note for note in verdict.notes if "Compilation" in note and "counts in the step" in note]


def test_compilation_in_the_warm_up_fails_nothing():
    verdict = judge(compiling_in([]), compiling_in([0, 3]), 10)
    assert not verdict.regressions and not verdict.obstacles


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_fixed_twin_is_faster_in_both_directions(case, tmp_path):
    slow, fixed = (load(*score.unpack(score.PROFILES, case.name + end, tmp_path)) for end in ("", ".fixed"))
    better, worse = judge(slow, fixed, 10), judge(fixed, slow, 10)
    assert better.changes[0].percent < -10 and worse.changes[0].percent > 10
    assert worse.changes[0] in worse.regressions or worse.obstacles == worse.losses != []


STEP = region("step", busy("force", 10))
ONE_BY_ONE, BATCHED = (busy("add", 1) + pause(2)) * 160, (busy("add", 8) + pause(2)) * 20


def test_a_marker_that_was_batched_is_no_slower_step():
    assert "The whole loops are compared" in gate(ONE_BY_ONE, BATCHED, status=0)


def test_a_marker_that_was_split_is_no_faster_step():
    assert "The whole loops are compared" in gate(BATCHED, ONE_BY_ONE, status=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (busy("add", 10) * 20, busy("fused", 10) * 80),
        (busy("add", 10) * 80, busy("fused", 20) * 20),
        (busy("add", 10) * 20, busy("add", 5) * 200),
        (busy("add", 10) * 40, busy("add", 20) * 20),
        (STEP * 20 + busy("score", 3) * 50, STEP * 20 + (busy("score", 3) + pause(5)) * 50),
    ],
    ids=[
        "another marker, longer",
        "another marker, shorter",
        "faster and longer",
        "slower in the same time",
        "another loop",
    ],
)
def test_loops_that_may_hold_other_work_get_no_verdict(old, new):
    assert "may not do the same work" in gate(old, new, status=2)


EXTRAS = {
    "a validation": busy("force", 5) * 20,
    "host code": pause(200),
    "too brief to make a slow step": busy("check", 4),
}


@pytest.mark.parametrize("extra", EXTRAS)
@pytest.mark.parametrize("epochs", [(2, 8), (8, 2), (1, 8)], ids=str)
def test_rare_work_that_is_cut_off_gives_no_verdict(extra, epochs):
    old, new = ((region("Optimizer.step#SGD.step", busy("move", 10)) * 15 + EXTRAS[extra]) * n for n in epochs)
    last = 15 * min(epochs) - 1
    assert f"--steps 2:{last}" in gate(old, new, status=2)
    cli("diff", "old", "new", "--fail-over", 10, "--steps", f"2:{last}")


def test_rare_work_in_long_runs_gets_a_verdict():
    epoch = STEP * 5 + busy("check", 20)
    gate(epoch * 100, epoch * 200, status=0)


def test_rare_work_that_became_more_frequent_fails():
    output = region("output", pause(100))
    gate((STEP * 20 + output) * 4, (STEP * 5 + output) * 24, status=1)


def test_the_note_on_a_run_without_a_loop():
    said = gate(busy("solve", 500), STEP * 20, status=None)
    assert "The whole runs are compared, since old has no loop and new has 20 steps of step." in said


def test_an_operator_that_launches_nothing_is_judged_by_its_host_time():
    def sorting_for(ns):
        export = Export()
        for now in range(0, 200 * MS, 10 * MS):
            export.range("step", now, now + 10 * MS, "region")
            export.kernel("k", now + 1, 9 * MS)
            export.range("aten::sort", now + 2, now + ns, "kernel")
        return export.load()

    (change,) = judge(sorting_for(2 * MS), sorting_for(6 * MS), 5).regressions
    assert (change.name, change.clock, change.launch_only) == ("aten::sort", "host", False)
