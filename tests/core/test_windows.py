"""The library's part in a window of steps, with a scripted host."""

from pathlib import Path

import pytest

from nvtxbridge.cli import windows
from nvtxbridge.report.readers.bridge import step_counts
from support import counts, tree
from support.native import busy, kernel, on, region, scripted_clock

MS = 1_000_000


def window(first, last, marker="step", tool="record", before=0, each=1):
    """The counts lie beside the first recording."""
    (folder := Path("recording0").absolute()).mkdir(exist_ok=True)
    variables = {"NVTXBRIDGE_RUN": "run", "NVTXBRIDGE_MARKER": marker}
    return variables | {"NVTXBRIDGE_WINDOW": f"{tool} {first} {last} {before} {each} {folder}"}


def steps(count, name="step"):
    return [each for n in range(1, count + 1) for each in region(name.format(n), kernel(f"in {'abcdefghijkl'[n - 1]}"))]


def kernels(played):
    return [name.removeprefix("in ") for name in played.nvtx.names() if name.startswith("in ")]


@pytest.mark.parametrize(("first", "last", "expected"), [(1, 2, "ab"), (2, 2, "b"), (3, 5, "cde"), (9, 20, "ij")])
def test_only_those_steps_reach_the_sinks(host, first, last, expected):
    played = host.play(*region("job", steps(10)), env=window(first, last))
    assert kernels(played) == list(expected) and not played.stderr
    assert tree(played.report) == {"job": 1, "job > step": len(expected)} | {
        f"job > step > in {n}": 1 for n in expected
    }


def test_the_report_numbers_the_steps_as_the_job_does(host):
    found = host.play(*steps(10), env=window(4, 7)).report.steady.steps
    assert (found.marker, found.first, found.last, found.warm_up, found.outside.job_steps) == ("step", 4, 7, 0, 10)


def test_a_kernel_is_counted_exactly_over_many_steps(host):
    commands = [*kernel("main::lambda#1"), *kernel("a"), *kernel("b"), *kernel("a")] * 2000
    played = host.play(*commands, ("mark", "end"), env=window(1990, 1992, "main::lambda#1"))
    assert counts(played.report) == {"main::lambda#1": 3, "a": 6, "b": 3}
    assert played.report.steady.steps.outside.job_steps == 2000


def test_a_marker_may_be_a_numbered_label(host):
    assert kernels(host.play(*steps(8, "step {}"), env=window(5, 6, "step #"))) == ["e", "f"]


@pytest.mark.parametrize("marker", [kernel("tick"), [("mark", "tick")]], ids=["kernel", "mark"])
@pytest.mark.parametrize("settings", [{}, {"NVTXBRIDGE_EXCLUDE": "tick"}], ids=["shown", "hidden"])
def test_a_marker_may_be_a_kernel_or_a_mark(host, marker, settings):
    commands = [each for letter in "abcdef" for each in (*kernel(f"in {letter}"), *marker)]
    assert kernels(host.play(*commands, env=window(4, 5, "tick") | settings)) == ["d", "e"]


def test_a_step_may_have_several_calls_of_its_marker(host):
    assert kernels(host.play(*steps(12), env=window(3, 4, before=1, each=2))) == ["f", "g", "h", "i"]


def test_a_marker_inside_itself_counts_once(host):
    nested = [each for letter in "abcde" for each in region("step", region("step", kernel(f"in {letter}")))]
    assert kernels(host.play(*nested, env=window(3, 3))) == ["c"]


def test_other_threads_bring_their_open_regions_and_stay_balanced(host):
    played = host.play(
        (1, "push", "worker"),
        *steps(3),
        *on(1, *kernel("helper")),
        *steps(2),
        *on(1, *kernel("too late"), ("pop",)),
        env=window(4, 4),
    )
    assert "worker > helper" in played.nvtx.paths and "too late" not in played.nvtx.names()


def test_a_section_that_was_open_is_in_the_window(host):
    played = host.play(("section", "output", 0), ("start", 0), *steps(6), ("stop", 0), env=window(3, 4))
    assert counts(played.report, "section") == {"output": 1}


def test_a_forked_child_neither_counts_for_its_parent_nor_is_in_its_window(host):
    commands = [*kernel("tick") * 3, ("push", "parent"), ("fork", "tick"), ("pop",), *kernel("tick") * 3]
    played = host.play(*commands, env=window(4, 5, "tick"))
    assert sorted(count.steps for count in windows.counts_in(played.folder)) == [1, 6]
    assert (counts(played.report)["tick"], len(played.report.sources)) == (2, 1)


def test_the_gpu_is_waited_for_at_both_ends_and_ncu_runs_in_between(plain_host):
    env = window(3, 4, tool="ncu") | {"LD_PRELOAD": plain_host.folder / "libcuda.so.1"}
    calls = plain_host.play(*steps(6), env=env, record=False).stdout.split()
    assert calls == ["cuCtxSynchronize", "cuProfilerStart", "cuCtxSynchronize", "cuProfilerStop"]


def test_a_window_does_not_wait_while_a_graph_is_captured(plain_host):
    env = window(3, 4) | {"LD_PRELOAD": plain_host.folder / "libcuda.so.1", "FAKE_CUDA_CAPTURING": 1}
    played = plain_host.play(*steps(6), env=env)
    assert kernels(played) == ["c", "d"] and "cuCtxSynchronize" not in played.stdout


def test_a_window_that_is_never_reached_tells_what_repeats(host):
    played = host.play(*region("job", steps(7, "pass {}"), *[kernel("tick")] * 4), env=window(3, 4, "typo"))
    why = step_counts.why_no_window(windows.counts_in(played.folder))
    assert "no step of typo" in why and why.endswith("pass # (7 times), tick (4 times)")
    assert not played.nvtx.names()


def test_the_steps_outside_are_timed_over_a_long_job_in_fixed_room(plain_host):
    """The steps take 1 ms in the first half and 3 ms in the second, and those in the window 7 ms."""
    lengths = [1] * 1500 + [3] * 1000 + [7] * 10 + [3] * 490
    commands = [each for ms in lengths for each in region("step", busy("work", ms))]
    played = plain_host.play(*commands, env=window(2501, 2510) | scripted_clock(), nvtx=False)
    found = played.report.steady.steps
    assert (found.mean_ns, found.outside.mean_ns) == (pytest.approx(7 * MS, rel=0.01), pytest.approx(3 * MS, rel=0.01))
    means = [round(stretch.mean_ns / MS) for stretch in found.outside.history]
    assert means == [1] * 4 + [3] * 4
    assert [file.stat().st_size < 20_000 for file in played.folder.glob("*.nvtxsteps")] == [True]
    assert "Late steps take 200% longer than early ones" in " ".join(str(played.report).split())
