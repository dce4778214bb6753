"""Which steps a report finds, and which of them count. The host's clock is scripted, so all times are exact."""

import json
import re

import pytest

from nvtxbridge.report import load
from support import CLI, as_json, assert_one_line, cli, run
from support.exports import Export
from support.native import Host, as_script, busy, kernel, pause, region, scripted_clock

MS = 1_000_000


def record(*commands, folder="out", **env):
    Host().play(*commands, env={"NVTXBRIDGE_OUTPUT": folder, **scripted_clock(), **env}, nvtx=False)


def found(*options):
    steps = as_json("out", *options)["steps"]
    assert not steps or sum(part["ns"] for part in steps["parts"]) == steps["mean_ns"]
    return steps and (steps["marker"], steps["count"], steps["warm_up"], round(steps["mean_ns"] / MS, 1))


BODY = busy("force", 7) + busy("move", 3)
STEP = region("step", BODY)
OPTIMIZER = "Optimizer.step#SGD.step"
PROGRAMS = {
    "a region": (busy("read", 900) + STEP * 20 + busy("write", 500), ("step", 20, 1, 10)),
    "time between the regions": ((STEP + pause(5)) * 20, ("step", 20, 1, 15)),
    "inside a phase": (region("solve", STEP * 20), ("step", 20, 1, 10)),
    "two epochs": (region("epoch", STEP * 10) * 2, ("step", 20, 1, 10)),
    "three epochs": (region("epoch", STEP * 10) * 3, ("step", 30, 1, 10)),
    "many epochs": (region("epoch", STEP * 10) * 6, ("step", 60, 1, 10)),
    "numbered epochs": ([c for n in range(4) for c in region(f"round {n}", STEP * 10)], ("step", 40, 1, 10)),
    "sweeps": ((busy("sweep", 3) * 7 + busy("norm", 1)) * 10, ("sweep", 10, 1, 22)),
    "one kernel and its output": ((busy("sweep", 3) * 20 + busy("norm", 1)) * 6, ("sweep", 120, 1, 3)),
    "one line for two optimizers": (
        (BODY + region(OPTIMIZER, pause(1)) + busy("fool", 4) + region(OPTIMIZER, pause(1))) * 10,
        (OPTIMIZER, 10, 1, 16),
    ),
    "the outermost": (region("cycle", STEP * 2) * 10, ("cycle", 10, 1, 20)),
    "numbered": ([c for n in range(20) for c in region(f"step {n}", BODY)], ("step #", 20, 1, 10)),
    "only kernels": (BODY * 20, ("force", 20, 1, 10)),
    "an inner loop": ((BODY + busy("smooth", 1) * 30) * 20, ("force", 20, 1, 40)),
    "a rare kernel": ((BODY * 10 + busy("check", 1)) * 4, ("force", 40, 1, 10.1)),
    "rare output": ((STEP * 10 + region("output", pause(130))) * 4, ("step", 40, 1, 20)),
    "an optimizer": (region("epoch", (BODY * 4 + region(OPTIMIZER, pause(1))) * 5) * 6, (OPTIMIZER, 30, 1, 41)),
    "two optimizers": (
        ((BODY + region(OPTIMIZER, pause(1))) * 3 + region("Optimizer.step#Adam.step", pause(2))) * 10,
        ("Optimizer.step#Adam.step", 10, 1, 35),
    ),
    "a slow start": (region("step", busy("force", 70), busy("move", 3)) * 3 + STEP * 17, ("step", 20, 3, 10)),
    "new calls in the second step": (STEP + region("step", BODY, busy("mix", 1)) * 19, ("step", 20, 2, 11)),
    "phases that take turns": (
        (region("train", BODY) * 20 + region("test", busy("score", 2)) * 60) * 3,
        ("train", 60, 1, 14.1),
    ),
    "phases of kernels": ((BODY * 20 + (busy("score", 1) + busy("rank", 1)) * 60) * 3, ("force", 60, 1, 14.1)),
    "no loop": (busy("read", 5) + pause(50) + busy("solve", 5) + pause(50) + busy("write", 5), None),
    "a brief loop in the set-up": (busy("fill", 1) * 5 + busy("solve", 900), None),
}


@pytest.mark.parametrize("case", PROGRAMS)
def test_the_steps_of_a_recording(case):
    commands, expected = PROGRAMS[case]
    record(*commands)
    assert found() == expected


def test_the_loop_with_the_most_time_is_taken_and_the_other_is_named():
    record(*region("evaluate", busy("score", 4)) * 30, *STEP * 20)
    assert found() == ("step", 20, 1, 10) and found("--marker", "evaluate") == ("evaluate", 30, 1, 4)
    assert "Other loops, for --marker: evaluate (30 times)" in " ".join(cli("report", "out").stdout.split())


def test_a_loop_that_only_launches_has_the_time_of_the_fence_behind_it():
    record(*busy("fill", 2) * 6, *pause(10), *kernel("launch") * 16, *busy("wait", 50, "fence"))
    assert found()[0] == "launch"


def test_a_brief_fence_does_not_give_a_loop_the_time_of_the_next_loop():
    prepare = kernel("prepare") * 8 + busy("prepare", 1) + kernel("prepare") * 8
    record(*prepare, *busy("rotate", 1) * 4, *kernel("wait", kind="fence"))
    assert found()[0] == "rotate"


def test_marks_without_any_range_get_a_true_reason():
    record(*[("mark", "tick"), ("sleep_ms", 5)] * 9)
    assert "marks alone are not timed" in cli("report", "out", "--marker", "tick", status=2).stderr


def test_the_marker_is_a_setting_that_the_run_keeps(nsys):
    commands = (region("cycle", STEP * 2)) * 10
    record(*commands, NVTXBRIDGE_MARKER="step")
    assert found() == ("step", 20, 1, 10) and found("--marker", "cycle")[:2] == ("cycle", 10)
    assert as_json("out")["metadata"] == {}
    done = run(
        *CLI, "nsys", "--marker", "step", "-o", "made", *Host().command(), input=as_script([("init",), *commands])
    )
    assert "to 20 of step" in done.stderr and as_json("made.nsys-rep")["steps"]["marker"] == "step"


def test_a_marker_that_never_occurs():
    record(*STEP * 20, NVTXBRIDGE_MARKER="stpe")
    assert found() == ("step", 20, 1, 10) and "marker stpe is ignored" in as_json("out")["notes"][0]
    assert_one_line(cli("report", "out", "--marker", "stpe", status=2), "no range or mark", "stpe")


@pytest.mark.parametrize("body", ["a region", "a mark first", "a kernel first", "a kernel last"])
def test_chosen_steps_hold_just_their_own_work(body):
    """Step n runs `grow` for n ms."""
    shapes = {
        "a region": ("step", lambda n: region("step", busy("grow", n)) + busy("log", 1)),
        "a mark first": ("tick", lambda n: [("mark", "tick"), *busy("grow", n), *busy("log", 1)]),
        "a kernel first": ("grow", lambda n: busy("grow", n) + busy("log", 1)),
        "a kernel last": ("log", lambda n: busy("grow", n) + busy("log", 1)),
    }
    marker, step = shapes[body]
    record(*busy("read", 50), *(command for n in range(1, 11) for command in step(n)), *busy("write", 50))
    for first, last in ((1, 1), (3, 5), (9, 10)):
        rows = {row["name"]: row for row in as_json("out", "--marker", marker, "--steps", f"{first}:{last}")["ranges"]}
        count, grown = last - first + 1, sum(range(first, last + 1)) * MS
        assert not {"read", "write"} & set(rows) and rows["grow"]["count"] == rows["log"]["count"] == count
        assert (rows["grow"]["total_ns"], rows["grow"]["step_ns"]) == pytest.approx((grown, grown / count), rel=1e-3)


def test_data_covers_the_whole_run_unless_steps_are_chosen():
    record(*busy("read", 900), *region("step", busy("force", 70), busy("move", 3)), *STEP * 19)
    rows = {row["name"]: row for row in as_json("out")["ranges"]}
    assert (rows["force"]["count"], rows["read"]["count"], rows["read"]["step_ns"]) == (20, 1, 0)
    assert rows["force"]["step_ns"] == pytest.approx(7 * MS, rel=1e-3) == load("out")["force"].step_ns
    for format in ("table", "tree", "html"):
        assert not re.search(r"\bread\b", cli("report", "out", "--format", format).stdout.split("<script")[0])
    assert "read" in cli("report", "out", "--steps", "all").stdout
    for copies in (["out"], ["out", "again"]):  # the events of several files are read a second time
        record(*STEP * 20, folder="again")
        events = json.loads(cli("report", *copies, "--format=trace", "--steps=3:5").stdout)["traceEvents"]
        assert sum(event["name"] == "force" for event in events) == 3 * len(copies)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("5", "A:B"),
        ("0:3", "A:B"),
        ("4:3", "A:B"),
        ("a:b", "A:B"),
        pytest.param("1:" + "9" * 5000, "A:B", id="endless"),
        ("21:30", "only 20 steps"),
    ],
)
def test_steps_that_cannot_be_met(steps, cause):
    record(*STEP * 20)
    assert_one_line(cli("report", "out", "--steps", steps, status=2), cause)


def test_steps_of_a_run_without_a_loop():
    record(*BODY)
    assert_one_line(cli("report", "out", "--steps", "1:2", status=2), "no loop")


@pytest.mark.parametrize("marker", ["step", OPTIMIZER])
def test_a_recording_past_its_limit_has_all_its_steps(marker):
    def step(first_ms=7):
        return (
            region("step", busy("force", first_ms), busy("move", 3))
            if marker == "step"
            else busy("force", first_ms) + region(marker, busy("move", 3))
        )

    output = region("output", pause(200))
    commands = [*busy("read", 9000), *step(4000), *(step() * 50 + output) * 40, *step(), *busy("write", 9000)]
    record(*commands, NVTXBRIDGE_LIMIT="16K")
    record(*commands, folder="whole")
    cut, whole = as_json("out"), as_json("whole")
    assert "timeline ends early" in cut["notes"][0] and found() == (marker, 2002, 1, 14)
    assert cut["steps"]["p50_ns"] == pytest.approx(whole["steps"]["p50_ns"], rel=0.01)
    for document in (cut, whole):
        parts = {(part["part"], part["name"]): round(part["ns"] / MS) for part in document["steps"]["parts"]}
        assert {place: ms for place, ms in parts.items() if ms} == {("compute", None): 10, ("host", "output"): 4}
        assert [(each["code"], each["name"], round(each["saving"], 2)) for each in document["findings"]] == [
            ("slow-steps", "output", 0.29)
        ]
    assert cli("diff", "whole", "out", "--fail-over", 2).returncode == 0


def test_all_ranks_take_the_same_steps():
    for rank, slow_steps in enumerate((1, 4)):
        slow = region("step", busy("force", 70), busy("move", 3))
        job = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 2, "NVTXBRIDGE_RUN": "job"}
        record(*slow * slow_steps, *STEP * (20 - slow_steps), **job)
    report = load("out")
    assert found() == ("step", 20, 4, 10) and report.findings == []
    assert report.steady["force"].imbalance == pytest.approx(0, abs=1e-3)


def test_a_host_that_runs_ahead_does_not_shorten_the_step():
    export = Export()
    for step in range(20):
        export.range("train", step * MS, step * MS + 1000, "kernel")
        export.kernel("k", step * MS + 1, 5 * MS, start=step * 5 * MS + 2)
    steps = export.load().steady.steps
    assert (steps.mean_ns, steps.p50_ns, steps.max_ns) == (5 * MS,) * 3


def test_a_sequence_of_kernels_that_repeats_is_a_loop_but_even_gaps_are_none():
    looping, single = Export(), Export()
    for step in range(30):
        for place, symbol in enumerate(("gemm", "add", "gemm", "add", "gemm", "loss", "update")):
            looping.kernel(symbol, step * MS + 1000 * place, 900)
            single.kernel(f"{symbol}_{'ab'[place % 2] * (step * 7 + place + 1)}", step * MS + 1000 * place, 900)
    steps = looping.load().steady.steps
    assert steps.marker in ("loss", "update") and (steps.count, steps.mean_ns) == (30, MS)
    assert as_json(single.write())["steps"] is None


@pytest.mark.parametrize(("compiling", "warm_up"), [([0], 1), ([0, 4], 5), (range(20), 1)])
def test_compilation_is_warm_up_unless_it_goes_on(compiling, warm_up):
    export = Export()
    for step in range(20):
        export.range("f", step * MS, step * MS + 900_000, "kernel")
        if step in compiling:
            export.range("compile f", step * MS + 1, step * MS + 500_000, "compile")
    report = export.load()
    assert report.steady.steps.warm_up == warm_up
    assert [(each.code, round(each.saving, 2)) for each in report.findings] == [("recompilation", 0.5)] * (
        len(compiling) > 2
    )


def test_without_a_loop_the_run_counts_from_its_first_real_work():
    export = Export()
    export.range("torchvision::_cuda_version", 0, 1000, "kernel")
    export.range("torchvision::_cuda_version", 3000 * MS, 3000 * MS + 1000, "kernel")
    export.range("aten::mm", 5000 * MS, 5001 * MS, "kernel")
    export.kernel("gemm", 5000 * MS + 1, 100 * MS)
    table = cli("report", export.write()).stdout
    assert table.startswith("Wall time 100ms") and "5.00s before the first real work" in table and "_cuda" not in table
    assert (
        as_json("made.sqlite")["wall_ns"] > 5000 * MS and "_cuda" in cli("report", "made.sqlite", "--steps=all").stdout
    )


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_that_wait_for_a_slower_one_in_mpi_have_no_host_code_to_fix(ranks):
    for rank in range(ranks):
        job = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": ranks, "NVTXBRIDGE_RUN": "job"}
        record(*region("step", busy("force", 10) + pause(30) if rank else busy("force", 40)) * 20, **job)
    assert [(finding.code, finding.rank) for finding in load("out").findings] == [("imbalance", 0)]


def test_a_long_end_is_named_as_left_out():
    record(*STEP * 20, *busy("write", 500))
    assert "and 500ms after the last step are left out" in " ".join(cli("report", "out").stdout.split())
