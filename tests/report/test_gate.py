"""The gate's verdicts on recorded runs. The command and the Python API must agree on each."""

import json
import resource
import subprocess
import sys

import pytest

from nvtxbridge.report import diff, judge, load
from support import CLI, DATA, cli, need_module, script
from support.exports import Export
from support.native import Host, busy, region, scripted_clock


def record(folder, *steps, **env):
    Host().play(*steps, env={"NVTXBRIDGE_OUTPUT": folder, **scripted_clock(), **env}, nvtx=False)


def verdict(old, new, steps=None):
    """The exit status, and the names that failed."""
    record("old", *old), record("new", *new)
    done = cli("diff", "old", "new", "--fail-over", 10, "--format=json", *["--steps", steps] * bool(steps), status=None)
    document = json.loads(done.stdout)
    failed = {change["name"] for change in (document["wall"], *document["changes"]) if change["regression"]}
    reports = load("old", steps=steps), load("new", steps=steps)
    assert {change.name for change in diff(*reports, wall=True) if change.is_regression(10)} == failed
    assert judge(*reports, 10, titles=("old", "new")).obstacles == document["obstacles"]
    assert (done.returncode == 2) == bool(document["obstacles"]) == ("ended early" in done.stderr)
    return done.returncode, failed


def step(ms=10):
    return region("step", busy("force", ms), busy("move", 2))


SET_UP, LOADING = busy("fill", 3) * 3, region("load", [("sleep_ms", 100)]) * 10
ASSEMBLE = region("assemble", [("sleep_ms", 50)])


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (step() * 20, step() * 5, 2),
        (step() * 20, step(30) * 5, 2),
        (step() * 20, step(), 2),
        (SET_UP + step() * 20, SET_UP, 2),
        (SET_UP + (busy("force", 10) + busy("move", 2)) * 20, SET_UP + (busy("force", 10) + busy("move", 2)) * 5, 2),
        (step() * 20, step(5) * 20, 0),
        (step() * 20, step() * 30, 1),
        ((busy("force", 10) * 2 + busy("move", 2)) * 20, (busy("force", 10) + busy("move", 2)) * 20, 0),
        ((busy("force", 10) + busy("move", 2)) * 20, busy("move", 2) * 20, 0),
        (busy("force", 2) * 100, busy("force", 15) * 10, 0),
        (region("epoch", *[step()] * 10) * 2, region("epoch", *[step(20)] * 3) * 2, 2),
        (LOADING + step() * 20, LOADING + step(20) * 5, 2),
        ((ASSEMBLE + step()) * 20, ASSEMBLE + step() * 20, 0),
        (step() * 40, step() * 38, 0),
    ],
    ids=[
        "5 of 20 steps",
        "and slower",
        "one step",
        "no step",
        "no region",
        "faster",
        "more steps",
        "a kernel runs half as often",
        "a kernel was removed",
        "launches were batched",
        "shorter epochs",
        "after a costlier loop",
        "a region was moved out of the loop",
        "it converged a little sooner",
    ],
)
def test_a_whole_run_that_ended_early_gets_no_verdict(old, new, status):
    assert verdict(old, new, "all")[0] == status


KERNELS = busy("force", 10) + busy("move", 2)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (step() * 20, step() * 5, (0, set())),
        (step() * 20, step() * 30, (0, set())),
        (step() * 20, busy("import", 5000) + step(500) + step() * 19, (0, set())),
        (step() * 20, step(30) * 5, (1, {"(wall time)", "step", "force"})),
        (KERNELS * 20, KERNELS * 7, (0, set())),
        ((busy("force", 10) + KERNELS) * 20, KERNELS * 20, (0, set())),
        (KERNELS * 20, (busy("force", 10) + KERNELS) * 20, (1, {"(wall time)", "force"})),
        (step() * 20, step(), (2, set())),
        (SET_UP + step() * 20, SET_UP, (2, set())),
    ],
    ids=["fewer", "more", "a slow start", "slower", "no region", "half the calls", "twice the calls", "one", "none"],
)
def test_by_default_only_a_steady_step_counts(old, new, expected):
    assert verdict(old, new) == expected


def waiting(host_ms, wait_ms):
    return region("step", [("sleep_ms", host_ms)], region("log", busy("wait", wait_ms, "fence"))) * 10


def test_a_faster_host_that_waits_longer_passes():
    assert verdict(waiting(20, 5), waiting(8, 16)) == (0, set())
    assert "fails no gate" in cli("diff", "old", "new").stdout
    cli("diff", "old", "new", "--fail-over", 10, "--kind", "fence")


def test_a_longer_wait_that_makes_the_run_longer_fails_even_after_a_long_start():
    start = busy("read", 10_000)
    assert verdict(start + waiting(20, 5), start + waiting(20, 30)) == (1, {"step", "log", "wait"})


def test_work_that_grew_beside_a_wait_is_not_excused():
    def with_work(ms, wait_ms, host_ms):
        return region(
            "step", [("sleep_ms", host_ms)], region("log", busy("format", ms), busy("wait", wait_ms, "fence"))
        )

    assert verdict(with_work(10, 5, 50), with_work(20, 15, 20)) == (1, {"log", "format"})


def test_compilation_fails_only_where_it_is_asked_for():
    need_module("numba")
    for folder, count in (("old", 1), ("new", 12)):
        cli(
            "record",
            "-o",
            folder,
            sys.executable,
            script(f"import numba\nfor _ in range({count}): numba.njit(lambda: 1).compile(())"),
        )
    reports = load("old"), load("new")
    assert not any(change.judged for change in diff(*reports))
    assert all(change.judged for change in judge(*reports, 10, kinds={"compile"}).changes)
    done = cli("diff", "old", "new", "--fail-over=10", "--kind=compile", "--format=json", status=None)
    failed = [change["name"] for change in json.loads(done.stdout)["changes"] if change["regression"]]
    assert failed == [change.name for change in judge(*reports, 10, kinds={"compile"}).regressions]


@pytest.mark.parametrize("limit", ["256M", "16K"], ids=["with a timeline", "without"])
def test_threads_that_compile_at_once_count_once(limit):
    need_module("jax")
    program = script("""
        import time, jax, numpy, nvtxbridge
        from concurrent.futures import ThreadPoolExecutor

        @jax.jit
        def f(x):
            time.sleep(0.3)  # while it is traced
            return x + 1

        for _ in range(5000):
            nvtxbridge.mark("fills a short timeline")
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n: f.lower(numpy.ones(n)).compile(), range(1, 7)))
        with nvtxbridge.region("rest"):
            time.sleep(0.5)
    """)
    cli("record", "--limit", limit, "-o", "out", sys.executable, program)
    report = load("out")
    assert (report.unmarked_ns is None) == (limit == "16K") and report["trace f"].total_ns >= 1.8e9
    assert report["rest"].total_ns <= diff(report, report, wall=True)[0].new_ns <= report.wall_ns - 0.3e9


@pytest.mark.parametrize(("steps", "wall_ns"), [(10, 1000), (1, 200)], ids=["it works", "it waits"])
def test_a_compilation_on_another_thread_is_left_out_only_if_the_program_waits(steps, wall_ns):
    export = Export()
    export.range("compile f", 150, 950, "compile", thread=2)
    for start in range(0, 1000, 1000 // steps):
        export.range("step", start, start + 1000 // steps, "region")
    assert diff(*[export.load(steps="all")] * 2, wall=True)[0].new_ns == wall_ns


@pytest.mark.parametrize(("step_ns", "fails"), [(1500, set()), (2000, {"(wall time)", "step"})])
def test_a_helpers_cold_cache_fails_nothing(step_ns, fails):
    def with_helper(step_ns, compiling_ns):
        export = Export()
        export.range("step", 0, step_ns, "region"), export.as_process(8), export.string("nvtxbridge.worker\x1f8\x1f")
        export.range("compile f", 10, 10 + compiling_ns, "compile")
        return export.load()

    assert {change.name for change in judge(with_helper(1000, 10), with_helper(step_ns, 510), 10).regressions} == fails


@pytest.mark.parametrize("megabytes", range(40, 260, 20))
def test_running_out_of_memory_is_no_verdict(megabytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes << 20, megabytes << 20))

    command = [*CLI, "diff", DATA / "peclet.sqlite", DATA / "peclet.sqlite", "--fail-over", "10"]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit, check=False)
    assert done.returncode == (0 if "0 of" in done.stdout else 2)
    assert megabytes > 100 or done.stderr == "nvtxbridge: out of memory\n"
