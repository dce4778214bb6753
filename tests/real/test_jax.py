import sys

import pytest

from support import PROGRAMS, counts, need_module, python, run, tree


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
