"""What the connector stores of XLA's programs. Without a GPU, it is made to take those for the CPU."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.model.process import Process
from nvtxbridge.report.readers.bridge import schedules
from nvtxbridge.report.readers.nsys import export
from nvtxbridge.report.trace.matching import instructions_of
from support import cli, complaints, counts, marked_lines, need_module, run, script

FOR_THE_CPU = """
    import os, jax, jax.numpy as jnp
    if "NSYS_PROFILING_SESSION_ID" in os.environ:
        from nvtxbridge.connectors.jax import executables
        executables.PLATFORMS.add("cpu")
"""


@pytest.fixture(autouse=True)
def _jax(monkeypatch):
    need_module("jax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_experimental_ynn_fusion_type=")


def stored(file="out.sqlite"):
    with export.opened(Path(file), Path(file)) as opened:
        facts, source = opened.facts(), load(file).sources[0]
    return schedules.from_facts(facts.of("schedule", source.pid), Process(source), None)


def places(function, app, file="out.sqlite"):
    """The marked line, the scope and the direction of each instruction that has a line. An unmarked one is a number."""
    names = {line: name for name, line in marked_lines(app).items()}
    own = [schedule for schedule in stored(file) if function in schedule.names]
    sites = [each.site for schedule in own for each in instructions_of(schedule.steps) if each.site and each.site.line]
    assert own and all(site.file == str(app) for site in sites)
    return {
        (names.get(site.line, site.line), "".join(site.context.modules[:1]), site.context.is_backward) for site in sites
    }


def test_a_flax_model_has_its_paths_and_lines_and_nothing_else_changes(profiled):
    need_module("flax")
    app = script(
        FOR_THE_CPU
        + """
    import hashlib
    from flax import linen as nn

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.SelfAttention(2, name="attention")(x)  # site: attention
            return nn.Dense(8, name="out")(x)  # site: out

    model, x = nn.Sequential([Block(), nn.remat(Block)()]), jnp.ones((2, 4, 8))
    weights = jax.tree.map(lambda shape: jnp.ones(shape.shape), jax.eval_shape(model.init, jax.random.key(0), x))
    compilations = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compilations.append(event))

    @jax.jit
    def step(weights):
        return jax.value_and_grad(lambda weights: jnp.sin(model.apply(weights, x)).sum())(weights)  # site: loss

    for _ in range(2):
        result = [leaf.tolist() for leaf in jax.tree.leaves(step(weights))]
    text = step.lower(weights).compile().as_text()
    print("is:", hashlib.sha256(repr((result, text)).encode()).hexdigest(), len(compilations))
    """
    )
    done, _ = profiled(sys.executable, app)
    assert run(sys.executable, app).stdout in done.stdout and "hook" not in done.stderr
    found = places("step", app)
    for layer in ("Sequential/layers_0", "Sequential/layers_1"):
        for is_backward in (False, True):
            assert {("attention", f"{layer}/attention", is_backward), ("out", f"{layer}/out", is_backward)} <= found
    assert not [place for place in found if place[0] != "loss" and f"/{place[0]}" not in place[1]]


def test_no_line_is_borrowed_from_another_call_or_loop(profiled):
    app = script(
        FOR_THE_CPU
        + """
    def first(x, matrices):
        return jax.lax.scan(lambda x, matrix: (x @ matrix, x), x, matrices)  # site: first

    def second(x, matrices):
        return jax.lax.scan(lambda x, matrix: (matrix @ x, x), x, matrices)  # site: second

    def mapped(x):
        return x @ x  # site: mapped

    def lower():
        return jax.jit(jnp.linalg.matrix_power, static_argnums=1).lower(x, 3)

    x, matrices = jnp.ones((4, 4)), jnp.ones((3, 4, 4))
    jax.jit(first)(x, matrices), jax.jit(second)(x, matrices), lower().compile()(x), jax.pmap(mapped)(matrices[:1])
    """
    )
    profiled(sys.executable, app)
    for function in ("first", "second", "mapped"):
        assert places(function, app) == {(function, "", None)}
    assert not places("matrix_power", app)  # it is all JAX's, and any line may call it


CACHED = """
    jax.config.update("jax_compilation_cache_dir", "cache")
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.monitoring.register_event_listener(lambda event, **_: print(event))

    devices = jax.devices()
    MESH = jax.sharding.Mesh(devices, "devices") if len(devices) > 1 else None

    @jax.jit
    def inner(x):
        return x @ x  # site: inner

    @jax.jit
    def step(x):
        x = x @ x  # site: first
        x = x @ x  # site: second
        for index in range(2):
            with jax.named_scope(f"layer_{index}"):
                x = x @ x  # site: layer
        with jax.named_scope("head"):
            x = jnp.dot(x, x)  # site: head
        return jax.shard_map(inner, mesh=MESH, in_specs=jax.P(), out_specs=jax.P())(x) if MESH else inner(x)

    step(jnp.ones((4, 4)))
"""
FRESH = {("first", ""), ("second", ""), ("layer", "layer_0"), ("layer", "layer_1"), ("head", "head"), ("inner", "")}


@pytest.mark.parametrize(
    ("devices", "edits", "expected"),
    [
        pytest.param(2, {}, FRESH, id="sharded"),
        pytest.param(1, {"def step(x):": "def step(x):\n        pass", "dot(x, x)": "dot(x,  x)"}, FRESH, id="moved"),
        pytest.param(
            1,
            {"{index}": "{index + 1}", '"head"': '"tail"'},
            {("first", ""), ("second", ""), ("layer", ""), ("head", "tail"), ("inner", "")},
            id="renamed",
        ),
    ],
)
def test_an_executable_from_the_persistent_cache_gets_todays_lines(profiled, monkeypatch, devices, edits, expected):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", str(devices))
    run(sys.executable, script(source := FOR_THE_CPU + CACHED, "before.py"))
    for old, new in edits.items():
        source = source.replace(old, new)
    done, _ = profiled(sys.executable, app := script(source))
    assert "cache_hits" in done.stdout and "cache_misses" not in done.stdout
    assert {place[:2] for place in places("step", app)} == expected


@pytest.mark.parametrize("has_cache", [False, True])
def test_an_executable_from_before_install_has_lines_unless_they_may_be_stale(profiled, has_cache):
    app = script(
        FOR_THE_CPU
        + """
    import nvtxbridge

    @jax.jit
    def step(x):
        return x @ x  # site: product

    nvtxbridge.uninstall()
    x = step(jnp.ones((4, 4)))
    nvtxbridge.install("jax")
    step(x)
    """
    )
    profiled(sys.executable, app, env={"JAX_COMPILATION_CACHE_DIR": "cache"} if has_cache else {})
    assert places("step", app) == (set() if has_cache else {("product", "", None)})


@pytest.mark.parametrize(
    "change",
    [
        "del jax._src.lib._jax.LoadedExecutable.hlo_modules",
        "jax._src.lib.xla_client._xla.LoadedExecutable.hlo_modules = lambda _: [Unknown()]",
        "pxla.compiler = types.SimpleNamespace(**vars(compiler)); del compiler.compile_or_get_cached",
        "pxla.compiler = types.SimpleNamespace(**vars(compiler))",
    ],
)
def test_a_changed_interface_costs_the_lines_and_one_warning(profiled, change):
    app = script(
        FOR_THE_CPU
        + f"""
    import nvtxbridge, types
    from jax._src import compiler
    from jax._src.interpreters import pxla

    class Unknown:
        def to_string(self):
            return "module @step"

    nvtxbridge.uninstall()
    {change}
    nvtxbridge.install("jax")
    print("is:", jax.jit(lambda x: x @ x)(jnp.ones((2, 2))).sum())
    """
    )
    done, report = profiled(sys.executable, app)
    assert "is: 8.0" in done.stdout and {"<lambda>", "compile <lambda>"} <= set(counts(report))
    assert len([line for line in complaints(done.stderr) if "jax connector" in line]) == 1 and not stored()


def test_nothing_is_read_for_a_recording_or_for_the_cpu(profiled):
    app = script("""
        import sys, jax
        jax.jit(lambda x: x + 1)(1)
        print("reads:", "nvtxbridge.connectors.jax.hlo" in sys.modules)
    """)
    assert cli("record", "-o", "recorded", sys.executable, app).stdout == "reads: False\n"
    assert "reads: True" in profiled(sys.executable, app)[0].stdout and not stored()
