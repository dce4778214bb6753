"""The rows inside a jitted function."""

import json
import lzma
from pathlib import Path

import pytest

from nvtxbridge import _constants as c
from nvtxbridge.report import diff, load
from support import DATA, ROOT, cli, jax_model, row
from support.exports import FIRST_CATEGORY, Export

JAX = 3 * c.CATEGORIES_PER_FRAMEWORK


def fusion(name, line, twins=None, is_optional=False):
    return ["fusion", name, line, is_optional, line if twins is None else twins]


def library(name, line, is_optional=False, prefix=""):
    return ["library", name, line, is_optional, prefix]


class Jax(Export):
    def schedule(self, name, *steps, parts=1):
        sites = [f"compiled\x1fforward\x1esource\x1fmodel.py\x1f{line}\x1f{name}" for line in range(10)]
        text = json.dumps({"names": [name], "steps": steps, "sites": sites})
        self.string(f"nvtxbridge.schedule\x1f7 {len(self._strings)} 0 {parts}\x1f{text}")

    def jitted(self, name, start, end):
        self.range(name, start, end, "kernel")
        *times, category, _, thread, _, text, domain, _ = self.rows["NVTX_EVENTS"].pop()
        assert category < FIRST_CATEGORY + JAX
        self.rows["NVTX_EVENTS"] += [
            (*times, category + JAX, None, thread, None, text, domain, None),
            (0, None, 33, category + JAX, "jax kernel", thread, None, None, domain, None),
        ]

    def launch(self, time, symbols, **options):
        """The Nth kernel takes 2**N ns, so that a sum tells which kernels it has."""
        for index, symbol in enumerate(symbols.split()):
            self.kernel(symbol, time + index, 2**index, start=time + 2**index, **options)


def by_line(report):
    found = {}
    for path in report.paths:
        if path.key.kind == "gpu":
            line = path.site and path.site.line
            found[line] = found.get(line, 0) + path.totals.gpu_ns
    return found


def test_a_real_profile():
    jax_model.check(DATA / "jax_model.sqlite")


ADD, TWIN = fusion("add_fusion", 1), fusion("add_fusion.1", 2, twins=1)
CASES = {
    "twins": ([[ADD, library("a", 3), TWIN]], "add_fusion gemm add_fusion", {1: 1, 3: 2, 2: 4}),
    "one kernel each": ([[library("a", 1), library("b", 2)]], "gemm gemm", {1: 1, 2: 2}),
    "the middle is in doubt": ([[library("a", 1), library("b", 2)]], "pad conv gemm", {1: 1, None: 2, 2: 4}),
    "but not its line": ([[library("a", 1), library("b", 1)]], "pad conv gemm", {1: 7}),
    "a split product": ([[library("a", 1), library("b", 2)]], "gemm splitKreduce_kernel gemm", {1: 3, 2: 4}),
    "a call that may launch nothing": ([[library("a", 1, True), library("b", 2)]], "pad gemm", {None: 1, 2: 2}),
    "a sort": ([[library("a", 1, prefix="sort"), library("b", 2)]], "sort_1 sort_1__1 pad gemm", {1: 3, 2: 12}),
    "a fusion that became a copy": ([[fusion("slice_fusion", 3, is_optional=True), ADD]], "add_fusion", {1: 1}),
    "a loop": (
        [[["loop", [ADD, library("a", 3)]], TWIN]],
        "add_fusion gemm add_fusion gemm add_fusion",
        {1: 5, 3: 10, 2: 16},
    ),
    "nested loops": (
        [[["loop", [["loop", [ADD]], library("a", 3)]], TWIN]],
        "add_fusion add_fusion gemm add_fusion gemm add_fusion",
        {1: 11, 3: 20, 2: 32},
    ),
    "equal branches": ([[["either", [[ADD], [TWIN]]]]], "add_fusion", {None: 1}),
    "told by what follows": ([[["either", [[ADD, library("a", 3)], [TWIN]]]]], "add_fusion gemm", {1: 1, 3: 2}),
    "two compilations": ([[ADD], [fusion("add_fusion", 2), library("a", 3)]], "add_fusion gemm", {2: 1, 3: 2}),
    "two that look alike": ([[ADD], [fusion("add_fusion", 2)]], "add_fusion", {None: 1}),
    "kernels are missing": (
        [[ADD, TWIN, fusion("fusion.2", 3), library("a", 4)]],
        "add_fusion fusion_2",
        {None: 1, 3: 2},
    ),
    "another program": ([[ADD, library("a", 3)]], "add_fusion fusion_9", {None: 3}),
}


@pytest.mark.parametrize(("programs", "symbols", "expected"), CASES.values(), ids=CASES)
def test_a_kernel_has_a_line_only_if_that_is_certain(programs, symbols, expected, request):
    export = Jax()
    export.schedule("other", fusion("add_fusion", 9))
    for steps in programs:
        export.schedule("step", *steps)
    export.jitted("Model.step", 0, 100)
    export.launch(10, symbols)
    report = export.load()
    assert by_line(report) == expected and row(report, "Model.step").gpu_ns == sum(expected.values())
    is_unmatched = request.node.callspec.id in ("kernels are missing", "another program")
    assert len([note for note in report.notes if "schedule" in note]) == is_unmatched


def test_functions_do_not_share_rows_and_a_library_call_is_one_run():
    export = Jax()
    for start, name in ((0, "train"), (100, "evaluate"), (200, "jax.add")):
        export.schedule(name.removeprefix("jax."), fusion("add_fusion", None, 0), library("conv.1", None))
        export.jitted(name, start, start + 100)
        export.launch(start + 10, "add_fusion pad conv")
    found = {each.name: (each.count, each.gpu_ns) for each in export.load().kernels}
    assert found == {
        f"{name}/{own}": (1, ns) for name in ("train", "evaluate") for own, ns in (("add_fusion", 1), ("conv.1", 6))
    }


def test_a_graph_that_runs_its_nodes_side_by_side():
    export = Jax()
    export.schedule("step", library("a", 3), ADD, TWIN, library("b", 4))
    export.jitted("step", 0, 100)
    correlation = export.call("cuGraphLaunch", 10)
    for index, (symbol, node) in enumerate([("gemm", 5), ("add_fusion", 2), ("add_fusion", 1), ("gemm", 4)]):
        export._run(symbol, 20 + index, 2**index, correlation, 1 << 32 | node, stream=index)
    export.say("", time=-5)  # the collection began late, but no range of a capture is missing
    report = export.load()
    assert by_line(report) == {4: 1, 2: 2, 1: 4, 3: 8} and not report.notes


def test_a_thread_for_each_gpu_launches_while_the_call_waits():
    export = Jax()
    export.schedule("step", ADD, library("a", 3), TWIN)
    for start in (0, 100):
        export.jitted("step", start, start + 100)
        for device in range(2):
            export.launch(start + 10, "add_fusion gemm add_fusion", thread=2 + device, device=device)
    report = export.load()
    assert by_line(report) == {1: 4, 3: 8, 2: 16} and row(report, "step").gpu_count == 2


def test_kernels_that_are_launched_after_their_calls():
    export = Jax()
    export.schedule("first", ["loop", [ADD, library("a", 3)]])
    export.schedule("nothing")
    export.schedule("second", fusion("other_fusion", 2))
    for start, name in enumerate(["first", "nothing", "second", "first", "unknown"]):
        export.jitted(name, 10 * start, 10 * start + 9)
    export.launch(41, "add_fusion gemm add_fusion gemm other_fusion add_fusion gemm", thread=2)
    report = export.load()
    assert by_line(report) == {1: 37, 3: 74, 2: 16}
    assert (row(report, "first").gpu_ns, row(report, "second").gpu_ns) == (111, 16)


def test_late_kernels_that_may_be_of_either_call_are_of_neither():
    export = Jax()
    for start, name in enumerate(["first", "second"]):
        export.schedule(name, library("a", start + 1), *[ADD] * start)
        export.jitted(name, 10 * start, 10 * start + 9)
    export.launch(21, "pad conv gemm add_fusion", thread=2)
    report = export.load()
    assert [row(report, name).gpu_ns for name in ("first", "(outside any range)", "second")] == [1, 2, 12]


def test_a_loop_inside_a_graph_whose_nodes_have_no_launch():
    export = Jax()
    export.schedule("solve", ["loop", [library("a", 3), TWIN]], ADD)
    export.jitted("solve", 0, 15)
    launch = export.call("cuGraphLaunch", 10)
    nodes = [("set_while_condition", 0, launch), *[("gemm", 5, 0), ("add_fusion", 4, 0)] * 2, ("add_fusion", 2, launch)]
    for index, (symbol, node, correlation) in enumerate(nodes):
        export._run(symbol, 20 + 2**index, 2**index, correlation, 1 << 32 | node, stream=1 + (not correlation))
    report = export.load()
    assert by_line(report) == {None: 1, 3: 10, 2: 20, 1: 32} and row(report, "solve").gpu_ns == 63


@pytest.mark.parametrize("steps", [[["fusion"]], [["loop", 3]], [fusion("add_fusion", 99)], [None], "cut off"])
def test_a_damaged_schedule_is_left_out(steps):
    export = Jax()
    export.schedule("step", *([ADD] if steps == "cut off" else steps), parts=1 + (steps == "cut off"))
    export.jitted("step", 0, 100)
    export.launch(10, "add_fusion")
    assert by_line(export.load()) == {None: 1}


def test_an_earlier_profile_has_a_row_for_each_symbol():
    stored = ROOT / "benchmarks/diagnosis/profiles/jax_static_lr.sqlite.xz"
    Path("old.sqlite").write_bytes(lzma.decompress(stored.read_bytes()))
    report = load("old.sqlite")
    kernels = jax_model.kernels_of(report, "sgd")
    assert "sgd/loop_subtract_fusion" in {path.key.name for path in kernels}
    assert not any(path.site for path in kernels)
    assert sum(path.totals.gpu_ns for path in kernels) == row(report, "sgd").gpu_ns


def test_autotuning_counts_beside_the_function():
    export = Jax()
    export.range("epoch", 0, 200, "region")
    export.jitted("step", 1, 100)
    export.range("compile step", 2, 50, "compile")
    export.kernel("gemm_fusion_dot", 10, 30, thread=2)
    export.kernel("gemm_fusion_dot", 60, 5)
    report = export.load()
    assert [row(report, name).gpu_ns for name in ("epoch", "compile step", "step")] == [35, 30, 5]
    assert (row(report, "compile step").count, row(report, "compile step").total_ns) == (1, 48)


def test_the_gate_judges_a_function_and_not_the_numbers_of_its_kernels():
    for file, symbol, ns in (("old", "fusion_1", 1000), ("same", "fusion_2", 1000), ("slow", "fusion_1", 2000)):
        export = Jax()
        export.schedule("step", fusion(symbol.replace("_", "."), 1))
        export.jitted("step", 0, 5000)
        export.kernel(symbol, 10, ns)
        export.write(f"{file}.sqlite")
    cli("diff", "old.sqlite", "same.sqlite", "--fail-over", 10)
    changes = diff(load("old.sqlite"), load("slow.sqlite"))
    assert [change.name for change in changes if change.is_regression(10)] == ["step"]


def test_a_module_has_both_passes_and_a_library_call_is_found_by_its_symbol():
    report = load(DATA / "jax_model.sqlite")
    module = row(report, "Net/layers_1/up")
    assert 0 < module.forward_ns < module.backward_ns and module.forward_ns + module.backward_ns == module.cost_ns
    assert "train_step/cudnn-conv-bw-filter" in cli("report", DATA / "jax_model.sqlite", "--filter", "wgrad").stdout
    scopes = [change for change in diff(report, report) if change.name.startswith("Net")]
    assert scopes and not any(change.judged for change in scopes)
