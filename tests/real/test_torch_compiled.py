"""The modules and lines of what Inductor generates, on the CPU. The programs are in programs/compiled_cases.py."""

import importlib.metadata
import json
import shutil
import sys

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, assert_one_line, cli, counts, need_module, python, run
from support.compiled import Cases, audit, of_blocks

pytestmark = pytest.mark.xdist_group("inductor")

BLOCKS = [f"Net.blocks.{index}" for index in range(3)]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    need_module("torch")
    return tmp_path_factory.mktemp("inductor") / "cache"


@pytest.fixture(scope="module")
def cold(cache):
    return Cases(cache.with_name("cold"), cache, "cpu", "first")


@pytest.fixture(scope="module")
def alone(cache, cold):
    """Only the C++ compiler's results are kept from the run before."""
    for graphs in ("fxgraph", "aotautograd"):
        shutil.rmtree(cache / graphs)
    return Cases(cache.with_name("alone"), cache, "cpu", "alone")


@pytest.fixture(scope="module")
def warm(cache, alone):
    return Cases(cache.with_name("warm"), cache, "cpu")


def hits(cases, case):
    return cases.results[case]["fxgraph"], cases.results[case]["autograd"]


def test_each_launch_has_its_layer_and_line_although_the_layers_share_their_kernels(cold):
    assert hits(cold, "first") == (0, 0) and cold.launches("first") == of_blocks(BLOCKS)
    kernels = [row for row in cold.report("first").rows if row.name.startswith("cpp_")]
    assert {row.site.function for row in kernels} == {"Block.forward"}
    assert len(kernels) == 2 or importlib.metadata.version("torch").startswith("2.8.")  # which shares none on the CPU


def test_the_report_splits_by_module_and_shows_the_callers(cold):
    def rows(by):
        return json.loads(cli("report", cold.folder / "first", "--by", by, "--format", "json").stdout)["ranges"]

    products = {row["module"]: row["count"] for row in rows("module") if row["name"] == "aten::mm"}
    assert products == {f"{block}.{layer}": 6 for block in BLOCKS for layer in ("up", "down")}
    source = (cold.folder / "model.py").read_text().split("\n")
    callers = {source[row["callers"][0]["line"] - 1].strip() for row in rows("line") if row["name"] == "aten::mm"}
    assert callers == {"x = block(x)  # block"}


def test_results_graphs_cache_keys_and_code_are_the_same_without_the_bridge(cold, alone):
    assert cold.results["first"] == alone.results["first"]
    assert len(alone.results["first"]["keys"]) == 3 and len(alone.results["first"]["code"]) >= 2


@pytest.mark.parametrize(("case", "expected"), [("first", (2, 1)), ("moved", (2, 1)), ("only_the_graph_cache", (2, 0))])
def test_a_cache_from_a_run_without_the_bridge_gives_todays_lines(warm, alone, case, expected):
    assert hits(warm, case) == expected and warm.launches(case) == of_blocks(BLOCKS)
    assert warm.results[case]["values"] == alone.results["first"]["values"]
    sites = {path.site.file for path in warm.report(case).paths if path.site and path.site.context.is_compiled}
    assert len(sites) == 1 and sites.pop().startswith(str(warm.folder))


def test_an_equal_graph_from_other_source(warm):
    assert hits(warm, "other_source")[0] == 2
    assert warm.launches("other_source") == of_blocks([f"Other.blocks.{index}" for index in range(3)], up="first")


def test_lines_that_have_changed_places(warm):
    assert warm.results["swapped_lines"] == 1
    paths = [path for path in warm.report("swapped_lines").paths if path.site and "swapped.py" in path.site.file]
    assert [path.site.context.modules for path in paths if path.key.name == "aten::mm"] == [(".down",), (".up",)]
    assert set(warm.launches("swapped_lines", inside="swapped")) == {
        ("aten::mm", f"Block.{layer}", layer, "forward") for layer in ("up", "down")
    }


@pytest.mark.parametrize(
    ("case", "graphs"),
    [("whole_model", 1), ("each_layer", 1), ("warmed_up", 1), ("function_of_a_model", 1), ("graph_break", 2)],
)
def test_ways_to_compile(warm, case, graphs):
    assert warm.results[case]["graphs"] == graphs and warm.launches(case) == of_blocks(BLOCKS)


@pytest.mark.parametrize("case", ["checkpoints", "wrapped_layers"])
def test_a_checkpoint_repeats_its_work_under_its_own_layer(warm, case):
    repeated = {("aten::mm", f"{block}.up", "up", "backward"): 6 for block in BLOCKS}
    assert warm.results[case]["graphs"] == 1 and warm.launches(case) == of_blocks(BLOCKS) | repeated


def test_a_function_that_gets_several_layers_names_none_but_in_its_first_call(warm):
    found = warm.launches("function_of_each_layer")
    first = {key: count for key, count in found.items() if not key[1].startswith("Block#*")}
    assert first == {key: 1 for key in of_blocks(BLOCKS[:1]) if key[3] == "forward"}
    assert found["aten::mm", "Block#*.up", "up", "backward"] == 12


def test_both_passes_of_pytorchs_own_modules_have_the_line_that_calls_them(warm):
    passes = [("compiled", "forward"), ("called", "forward"), ("called", "backward")]
    assert set(warm.launches("without_lines")) == {("aten::mm", "Sequential.0", *each) for each in passes}


def test_a_method_that_is_called_directly_is_not_charged_to_the_module_around_it(warm):
    found = {key[1] for key in warm.launches("method_called_directly") if key[2] == "up"}
    assert found == {"Net.blocks.0.up", "Block#*.up"}


def test_layers_that_are_compiled_one_by_one_add_no_row_above_them(warm):
    table = cli("report", warm.folder / "each_layer", "--by", "module", "--filter", "Net").stdout
    assert "Net.blocks.1.up" in table and "Net.blocks " not in table


def test_a_fused_kernel_names_all_its_modules_and_first_that_of_the_reduction(warm):
    assert [key[1] for key in warm.launches("fused")] == ["Sequential.1 + Sequential.0 + Sequential.2"]


def test_origins_agree_with_inductors_scheduler(tmp_path):
    need_module("torch")
    for found in audit("cpu", "transformer", "convolutions", env={"TORCHINDUCTOR_CACHE_DIR": tmp_path}).values():
        assert set(found) <= {"exact", "outer module", "unknowable"}, found
        assert len(found["exact"]) >= 0.85 * sum(map(len, found.values()))


CHANGES = {
    "graphs": "torch.fx.GraphModule.print_readable = lambda *args, **kwargs: 'another format'",
    "comments": "ir.ExternKernel.codegen_comment = lambda *args: None",
    "hook": "del nn_module.record_nn_module_stack",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_interface_costs_the_lines_and_one_note(cache, change):
    done = python(
        f"""
        import nvtxbridge, torch, torch._inductor.compile_fx
        from torch._dynamo.variables import nn_module
        from torch._inductor import config, ir

        config.cpp.vec_isa_ok, config.fx_graph_cache = False, False
        {CHANGES[change]}
        nvtxbridge.install("torch", output="out")
        x = torch.ones(2, 2)
        print(torch.compile(lambda x: x @ x)(x).sum().item(), torch.compile(lambda x: x @ x @ x)(x).sum().item())
        """,
        env={"TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_AUTOGRAD_CACHE": 0},
    )
    assert_one_line(done, "the torch connector")
    report = load("out")
    assert done.stdout == "8.0 16.0\n" and counts(report, "kernel")["aten::mm"] == 3
    assert not any(path.site.context.is_compiled for path in report.paths if path.site)


def test_no_error_of_a_hook_reaches_the_program(cache):
    done = run(sys.executable, PROGRAMS / "failing_hooks.py", "inductor", env={"TORCHINDUCTOR_CACHE_DIR": cache})
    hooks = {"inductor.call_module", "inductor.compile_graph", "inductor.load", "inductor.check"}
    assert hooks <= set(done.stdout.split()) and "Fault" in done.stderr and "Traceback" not in done.stderr
