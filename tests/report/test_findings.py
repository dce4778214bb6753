"""Each finding, on a real program with the fault and on its fixed twin. tests/gpu has those that need a GPU."""

import sys

import pytest

from support import CLI, DATA, PROGRAMS, as_json, cli, need_module, run, script
from support.exports import Export


def found(*command, prefix=()):
    run(*prefix, *CLI, "record", "-o", "out", "--events", "all", *command)
    return as_json("out")["findings"]


def line_of(text, file="planted.cpp"):
    return next(number for number, line in enumerate((PROGRAMS / file).read_text().splitlines(), 1) if text in line)


@pytest.mark.parametrize(
    ("code", "name", "source"), [("leak", "halo", "new Field"), ("allocation-in-loop", "scratch", "fixed ? kept")]
)
def test_in_kokkos(kokkos_34, code, name, source):
    (finding,) = found(kokkos_34 / "planted", code)
    assert (finding["code"], finding["name"], finding["line"]) == (code, name, line_of(source))
    table = " ".join(cli("report", "out").stdout.split())
    assert f"1. {code}" in table and f": {name} (planted.cpp:{finding['line']}). {finding['text']}" in table
    assert code not in [each["code"] for each in found(kokkos_34 / "planted", code, "fixed")]


def test_imbalance(kokkos_34, mpirun):
    (finding,) = found(kokkos_34 / "planted", "imbalance", prefix=[*mpirun, "-n", 2])
    assert (finding["code"], finding["name"]) == ("imbalance", "react") and "Rank 1" in finding["text"]
    assert finding["rank"] == 1 and 0 < finding["saving"] <= 0.5 and "slower launches" in finding["text"]
    assert found(kokkos_34 / "planted", "imbalance", "fixed", prefix=[*mpirun, "-n", 2]) == []


def test_recompilation():
    need_module("numba")
    (finding,) = found(sys.executable, PROGRAMS / "planted.py", "recompilation")
    assert finding["code"] == "recompilation" and "scale" in finding["name"] and "12 times" in finding["text"]
    assert found(sys.executable, PROGRAMS / "planted.py", "recompilation", "fixed") == []


def found_while_compiling(program):
    """JAX takes so long to free an executable that the machine's speed decides whether such a loop is host-bound."""
    findings = found(sys.executable, script(program))
    return [(each["code"], each["name"]) for each in findings if each["code"] != "host-bound"]


RECOMPILING = {
    "defined anew": "for _ in range(8): call(make())",
    "new types": "f = make()\nfor n in range(1, 9): call(f, n)",
    "different lambdas": "for f in [lambda x: x + 1, lambda x: x * 2, lambda x: x - 3, lambda x: x / 4, lambda x: -x]: "
    "call(jit(f))",
}


@pytest.mark.parametrize("case", RECOMPILING)
@pytest.mark.parametrize(("module", "jit"), [("jax", "jax.jit"), ("numba", "numba.njit")])
def test_recompilation_goes_by_the_functions_identity(module, jit, case):
    need_module(module)
    preamble = f"import numpy, {module}\njit = {jit}\ndef call(f, n=1): f(numpy.ones([2] * n))\n"
    preamble += "def make():\n    def inner(x): return x + 1\n    return jit(inner)\n"
    findings = found_while_compiling(preamble + RECOMPILING[case])
    assert findings == ([] if case == "different lambdas" else [("recompilation", "make.<locals>.inner")])


@pytest.mark.parametrize("wrapper", ["jax.grad(f)", "lambda x: f(x)"])
def test_different_functions_behind_one_wrapper_are_no_recompilation(wrapper):
    need_module("jax")
    functions = ", ".join(f"lambda x: x ** {power}" for power in range(2, 8))
    program = f"import jax\ndef wrap(f): return {wrapper}\nfor f in [{functions}]: jax.jit(wrap(f))(1.0)"
    assert found_while_compiling(program) == []


def test_one_label_at_two_sites_is_judged_by_site(kokkos_34):
    assert found(kokkos_34 / "planted", "one-label") == []


@pytest.mark.parametrize("is_freed", [True, False], ids=["a mirror in each step", "many that stay"])
def test_a_view_on_the_host_in_a_gpu_run(is_freed):
    export, name = Export(), "Kokkos::View::initialization [u_mirror] via memset"
    export.kernel("k", 0, 10)
    for step in range(30):
        export.range(name, now := 1000 * step + 20, now + 500, "for"), export.range(name, now + 400, now + 490, "fence")
        freed = now + 900 if is_freed else 40_000 + 10 * step
        export.range("HostSpace::impl_deallocate before free", freed, freed + 5, "fence")
    findings = [(finding.code, finding.name, finding.cost_ns) for finding in export.load().findings]
    assert findings == ([("allocation-in-loop", "u_mirror", 29 * 500)] if is_freed else [])


def steps_of(pattern, kind="kernel"):
    """300 steps. `pattern` takes the export and a step's start, and returns the step's length."""
    export, now = Export(), 0
    for _ in range(300):
        length = pattern(export, now)
        if kind != "no range":
            export.range("advance", now, now + length - 1, kind)
        now += length
    return [finding.code for finding in export.load().findings]


def short_kernel(export, now):
    export.kernel("k", now + 1, 2000, start=now + 5000)
    return 10_000


def long_kernel(export, now):
    export.kernel("k", now + 1, 9900, start=now + 5000)
    return 10_000


def slow_host(export, now):
    export.kernel("k", now + 1, 2000, start=now + 5000)
    return 2_000_000


def wait_then_work(export, now):
    export.kernel("k", now + 1, 500_000, start=now + 5000)
    export.call("cudaDeviceSynchronize_v3020", now + 6000, length=500_000)
    return 900_000


def allocate_and_free(export, now):
    export.call("cudaMalloc_v3020", now + 1, length=200_000)
    export.kernel("k", now + 210_000, 500_000)
    export.call("cudaFree_v3020", now + 220_000, length=600_000)
    return 900_000


@pytest.mark.parametrize(
    ("pattern", "codes"),
    [
        (short_kernel, ["launch-bound"]),
        (long_kernel, []),
        (slow_host, ["host-bound"]),
        (wait_then_work, ["sync-in-loop"]),
        (allocate_and_free, ["allocation-in-loop"]),
    ],
)
@pytest.mark.parametrize("kind", ["kernel", None, "no range"], ids=["the bridge", "the program's ranges", "no range"])
def test_why_the_gpu_was_idle(pattern, codes, kind):
    assert steps_of(pattern, kind) == codes


def test_the_fences_of_another_kokkos_tool_are_not_the_programs_fault():
    def fenced(export, now):
        export.kernel("Kokkos::Impl::cuda_parallel_launch_local_memory<F>", now + 1, 500_000, start=now + 5000)
        export.call("cudaDeviceSynchronize_v3020", now + 6000, length=500_000)
        return 900_000

    assert steps_of(fenced, None) == [] and steps_of(fenced, "kernel") == ["sync-in-loop"]


@pytest.mark.parametrize(
    ("code", "name", "source"),
    [
        ("launch-bound", "advance", "range(0 if fixed else 100)"),
        ("sync-in-loop", "cupy copy to host", "if not fixed or step == 99"),
        ("allocation-in-loop", "cupy_copy", "advance(1000, field.copy())"),
    ],
)
def test_real_runs_with_a_planted_fault(code, name, source):
    (finding,) = as_json(DATA / f"{code.replace('-', '_')}.sqlite", "--from", "advance:2")["findings"]
    assert (finding["code"], finding["name"]) == (code, name)
    assert finding["line"] - line_of(source, "planted.py") == ("advance" not in source)


def test_one_very_slow_allocation_neither_makes_nor_hides_a_fault():
    def found_with(usual_ns, one_in_four_ns):
        export, now = Export(), 0
        for step in range(100):
            ns = 500_000_000 if step == 50 else usual_ns if step % 4 else one_in_four_ns
            export.range("advance", now, now + ns + 200_000, "kernel")
            export.call("cudaMalloc_v3020", now + 1, length=ns)
            export.kernel("k", now + ns + 10, 100_000)
            export.call("cudaFree_v3020", now + ns + 20, length=100_000)
            now += ns + 200_001
        return [finding.code for finding in export.load().findings]

    assert found_with(1000, 1000) == [] and found_with(200_000, 3_000_000) == ["allocation-in-loop"]


def test_the_turns_of_other_programs_on_the_gpu_are_no_fault():
    """This run shared its GPU, so each kernel started about a millisecond after its launch."""
    assert as_json(DATA / "innocent.sqlite", "--from", "advance:2")["findings"] == []


def test_the_same_fault_is_found_under_another_kokkos_tool():
    assert {finding["code"] for finding in as_json(DATA / "upstream.sqlite")["findings"]} == {"sync-in-loop"}


def test_a_copy_within_the_gpu_gets_a_remedy_that_fits():
    (finding,) = as_json(DATA / "heat.sqlite")["findings"]
    assert (finding["code"], finding["name"]) == ("sync-in-loop", "deep_copy next [Cuda] -> now [Cuda]")
    assert "execution space" in finding["text"] and "Keep the value on the GPU" not in finding["text"]


@pytest.mark.parametrize("name", ["cupy", "cupy_graph", "cuda_graphs", "cuda_libraries", "own_ranges"])
def test_real_runs_without_a_planted_fault(name):
    assert as_json(DATA / f"{name}.sqlite")["findings"] == []
