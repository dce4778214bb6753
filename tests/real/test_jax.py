import json
import sys

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, cli, counts, marked_lines, need_module, python, run, script, tree


@pytest.fixture(autouse=True)
def _jax(monkeypatch):
    need_module("jax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def test_an_unchanged_script_under_nsys(profiled):
    done, report = profiled(sys.executable, PROGRAMS / "jax_app.py")
    # Nothing for cos, tanh and exp, which are only traced.
    assert counts(report, "kernel") == {"step": 4, "jax.add": 1, "jax.square": 1, "scale": 1, "sort": 2, "square": 1}
    stages = {path: count for path, count in tree(report).items() if path.startswith("step > ")}
    assert stages == {"step > trace step": 2, "step > lower step": 2, "step > compile step": 2}
    assert {"trace step", "lower step", "compile step", "compile sort"} <= set(counts(report, "compile"))
    assert run(sys.executable, PROGRAMS / "jax_app.py").stdout in done.stdout


def test_sync_waits_for_the_result_and_uninstall_closes_a_compilation():
    program = """
        import jax, nvtxbridge
        from jax._src import monitoring

        @jax.jit
        def slow(values):
            return jax.lax.fori_loop(0, 200, lambda _, values: jax.numpy.sin(values @ values), values)

        @jax.jit
        def leaves():
            nvtxbridge.uninstall()

        values = jax.numpy.ones((128, 128))
        slow(values).block_until_ready()
        nvtxbridge.install("jax", sync=True)
        with nvtxbridge.profile() as run:
            assert slow(values).is_ready()
            leaves.lower()
            slow(values)
            nvtxbridge.mark("after")
        print(sorted((depth, node.key.name, node.count) for depth, node in run.report.walk()))
        assert not monitoring.get_scalar_listeners()
    """
    done = python(program)
    assert done.stdout == "[(0, 'after', 1), (0, 'slow', 1), (0, 'trace leaves', 1)]\n"
    assert "nvtxbridge" not in done.stderr


STEPS = """
    import sys, time, jax, numpy

    @jax.jit
    def step(values):
        return jax.lax.fori_loop(0, int(sys.argv[1]), lambda _, values: jax.numpy.tanh(values @ values), values)

    values = step(numpy.ones((400, 400), "f")).block_until_ready()
    start = time.monotonic_ns()
    for _ in range(5):
        values = step(values)
    values.block_until_ready()
    print(time.monotonic_ns() - start)
"""


def test_the_wall_time_holds_the_work_and_the_gate_sees_it():
    for folder, rounds in (("old", 2), ("new", 200)):
        took = int(cli("record", "-o", folder, sys.executable, script(STEPS), rounds).stdout)
    report = load("new", since="step:2")
    assert report.wall_ns > 0.5 * took and report["jax.block_until_ready"].kind == "fence"
    assert report["step"].launch_only and "kernel launch" in cli("report", "new").stdout
    verdict = cli("diff", "old", "new", "--from", "step:2", "--fail-over", 100, "--format", "json", status=1).stdout
    failed = {row["name"] for row in json.loads(verdict)["changes"] if row["regression"]}
    assert "jax.block_until_ready" in failed and "step" not in failed


def test_a_run_that_never_waits_gets_no_verdict():
    app = script(STEPS.replace(".block_until_ready()", ""))
    for folder in ("old", "new"):
        cli("record", "-o", folder, sys.executable, app, 2)
    assert "launch" in cli("diff", "old", "new", "--from", "step:2", "--fail-over", 100, status=2).stderr


def test_each_way_to_wait_is_one_fence():
    app = script("""
        import jax, numpy, nvtxbridge

        ways = [jax.block_until_ready, lambda x: x.block_until_ready(), lambda x: jax.block_until_ready([x, x + 1]),
                float, str, jax.device_get, numpy.asarray, numpy.from_dlpack, lambda x: x.item(), bool]
        for number, wait in enumerate(ways):
            with nvtxbridge.region(f"way {number}"):
                wait(jax.numpy.sin(1.0))
    """)
    cli("record", "-o", "out", sys.executable, app)
    ways = [node for depth, node in load("out").walk() if depth == 0]
    assert [sum(child.count for child in way.children.values() if child.key.kind == "fence") for way in ways] == [
        1
    ] * 10


def test_pmap_gives_its_functions_names():
    app = script("""
        import functools, jax

        @jax.pmap
        def train(values): return values * 2

        @functools.partial(jax.pmap, axis_name="devices")
        def evaluate(values): return jax.lax.psum(values, "devices")

        for _ in range(3):
            evaluate(train(jax.numpy.ones((2, 4))))
    """)
    cli("record", "-o", "out", sys.executable, app, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    found = counts(load("out"))
    assert (found["train"], found["evaluate"], found["compile train"]) == (3, 3, 1) and "jax.fun" not in found


@pytest.mark.parametrize("launcher", [[], ["nvtxbridge", "record", "-o", "out"]], ids=["alone", "recorded"])
def test_a_region_that_is_traced_is_a_named_scope(launcher):
    app = script("""
        import jax, nvtxbridge

        @nvtxbridge.region("whole")
        def solve(values):
            with nvtxbridge.region("heavy"):
                nvtxbridge.mark("reached")
                return jax.numpy.tanh(values)

        jitted = jax.jit(solve)
        jitted(1.0), jitted(1.0)
        print("whole/heavy/tanh" in jitted.lower(1.0).as_text(debug_info=True))
        with nvtxbridge.region("eager"):
            jax.grad(solve)(1.0)
    """)
    assert run(*launcher, sys.executable, app).stdout == "True\n"
    if launcher:
        own = {path: count for path, count in tree(load("out")).items() if path.endswith(("heavy", "reached"))}
        assert own == {"eager > whole > heavy": 1, "eager > whole > heavy > reached": 1}


PUTS = """
    import jax, numpy

    @jax.jit
    def step(values, labels):
        return jax.device_put(values) + labels

    batch = numpy.ones(4)
    for number in range(31):
        values = jax.device_put(batch)  # site: values
        labels = jax.device_put(batch)  # site: labels
        if number:
            step(values, labels).block_until_ready()
"""


def test_device_put_is_a_copy_with_a_line_and_never_the_marker():
    cli("record", "-o", "out", sys.executable, app := script(PUTS))
    report = load("out", by="line")
    copies = {row.site.line: row.count for row in report if (row.name, row.kind) == ("jax.device_put", "copy")}
    assert copies == dict.fromkeys(marked_lines(app).values(), 31)
    assert report.steady.steps.marker == "step"


def test_the_backends_start_is_no_part_of_the_first_operation():
    cli("record", "-o", "out", sys.executable, script("import jax\njax.jit(lambda x: x + 1)(1), jax.devices()"))
    assert counts(load("out"), "compile")["jax start backend"] == 1


def test_without_the_backends_private_name_only_its_range_is_missing():
    program = """
        import jax, nvtxbridge
        from jax._src import xla_bridge

        jax.devices()
        del xla_bridge.backends_are_initialized
        nvtxbridge.install("jax")
        with nvtxbridge.profile() as run:
            jax.device_put(1.0)
        print(run.report["jax.device_put"].count)
    """
    done = python(program)
    assert done.stdout == "1\n" and "does not cover jax._src.xla_bridge" in done.stderr
