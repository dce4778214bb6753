"""Real PyTorch on the CPU. The cases' programs are in programs/torch_cases.py."""

import json
import sys

import pytest

from nvtxbridge.report import load
from support import (
    CLI,
    PROGRAMS,
    ROOT,
    assert_one_line,
    complaints,
    counts,
    need_module,
    need_program,
    python,
    row,
    run,
    script,
    tree,
)
from support.sandbox import sandbox  # noqa: F401


class Cases:
    def __init__(self, folder, group):
        need_module("torch")
        env = {"OMP_NUM_THREADS": 1, "TORCHINDUCTOR_CACHE_DIR": folder / "cache"}
        done = run(sys.executable, PROGRAMS / "torch_cases.py", group, cwd=folder, env=env)
        assert not complaints(done.stderr)
        self.folder, self.results = folder, json.loads((folder / "results.json").read_text())

    def report(self, case):
        return load(self.folder / case)

    def tree(self, case):
        """Without the operators that give a new model its weights."""
        report = self.report(case)
        assert not report.losses
        return {path: count for path, count in tree(report).items() if path != "aten::uniform_"}


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("eager"), "eager")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return Cases(tmp_path_factory.mktemp("compiled"), "compiled")


@pytest.mark.xdist_group("torch eager")
class TestEager:
    def test_only_the_operators_that_the_program_called_and_that_work(self, eager):
        names = ["linear", "reshape", "contiguous", "to", "matmul", "add"]
        assert eager.tree("operators") == {f"aten::{name}": 1 for name in names}
        assert {(row.kind, row.framework) for row in eager.report("operators").rows} == {("kernel", "torch")}

    def test_every_view_is_known(self, eager):
        assert eager.results["every_view_is_known"]["found"] > 50
        assert eager.results["every_view_is_known"]["unknown"] == []

    def test_forward_and_backward_are_under_their_module(self, eager):
        found = eager.tree("training")
        linear = "step > Net > Net.blocks.1 > Net.blocks.1.0"
        assert found["step"] == 2 and found["step > Net"] == found[linear] == 4
        inside = {path.rpartition(" > ")[2]: count for path, count in found.items() if path.startswith(f"{linear} > ")}
        assert inside == {"aten::linear": 2, "AddmmBackward0": 2, "AccumulateGrad": 2}  # only the second step adds
        assert found["step > Net > Net.blocks.0 > Net.blocks.0.1 > TanhBackward0"] == 2
        assert found["step > SumBackward0"] == 2 and found["step > Optimizer.step#SGD.step > aten::add_"] == 12
        assert row(eager.report("training"), "Net.first").kind == "region"

    def test_backward_on_another_thread_than_forward(self, eager):
        found = eager.tree("backward_on_another_thread")
        assert {path: count for path, count in found.items() if path.endswith("AddmmBackward0")} == {
            "later > Sequential > Sequential.0 > AddmmBackward0": 1,
            "later > Net > Net.first > AddmmBackward0": 1,
            "later > Net > Net.blocks.0 > Net.blocks.0.0 > AddmmBackward0": 1,
            "later > Net > Net.blocks.1 > Net.blocks.1.0 > AddmmBackward0": 1,
        }

    def test_a_custom_function_shows_its_operators(self, eager):
        assert {"Custom > Square > aten::mul", "Custom > SquareBackward > aten::mul"} < set(
            eager.tree("custom_function")
        )

    def test_exceptions_leave_no_range_open(self, eager):
        assert {"Custom > SquareBackward", "afterwards > aten::sin"} < set(eager.tree("exceptions"))

    def test_checkpoints_count_no_module_inside_itself(self, eager):
        found = eager.tree("checkpoints")
        assert found["Checkpointed > CheckpointFunctionBackward > Checkpointed.old > TanhBackward0"] == 1
        assert found["Checkpointed > recomputation > Checkpointed.new > aten::sigmoid"] == 1
        assert all(len(set(names)) == len(names) for names in (path.split(" > ") for path in found))

    def test_paths_in_unusual_models(self, eager):
        assert {path for path in eager.tree("paths") if "aten::" in path} == {
            "Odd > Odd.late > aten::gelu",
            "Odd > Odd.shared > aten::sigmoid",
            "Odd > Softplus > aten::softplus",
            "Odd > Sequential > Odd.layers.1 > aten::relu",
            "Overriding > aten::tanh",
            "Net.blocks.1 > Net.blocks.1.0 > aten::linear",
            "Net.blocks.1 > Net.blocks.1.1 > aten::tanh",
            "Sequential > Sequential.0 > aten::tanh",
        }
        assert eager.results["paths"], "the model was kept alive"

    def test_blocks_that_end_out_of_order(self, eager):
        assert eager.tree("misnested_blocks") == {"outer": 1, "outer > inner": 1, "aten::sin": 1}

    def test_pickle_deepcopy_fx_jit_and_the_profiler_keep_working(self, eager):
        assert eager.results["other_tools"] == {"same": [True] * 5, "pickled": False, "profiled": 3}
        assert tree(eager.report("other_tools"))["afterwards > Net > Net.first > aten::linear"] == 1

    def test_data_loader_workers(self, eager):
        assert eager.results["data_loader"] == [[0, 1, 2, 3], [4, 5, 6, 7]]
        assert any("DataLoader" in name for name in counts(eager.report("data_loader"), "region"))

    def test_uninstall_inside_a_module_and_install_again(self, eager):
        assert eager.tree("uninstalled") == {"Leaving": 1, "ReLU": 1, "ReLU > aten::relu": 1}

    def test_pytorch_has_the_callbacks_only_while_something_listens(self, eager):
        assert eager.results["callbacks"] == [False, True, False]


@pytest.mark.xdist_group("torch compiled")
class TestCompiled:
    def test_the_same_single_graph(self, compiled):
        with_bridge, without = compiled.results["same_graphs"]
        assert len(without) == 1 and with_bridge == without

    def test_a_model_and_its_backward(self, compiled):
        found = compiled.tree("compiled_model")
        backward = "Net > Net.forward > CompiledFunctionBackward"
        assert found[f"{backward} > aten::tanh_backward"] == 4
        # Nothing that is only traced has a range.
        timer = "backward._backward_impl (dynamo_timed) > "  # a record_function of PyTorch 2.8's own
        assert {path.replace(timer, ""): count for path, count in found.items() if "compile " in path} == {
            "Net > compile Net.forward": 1,
            f"{backward} > compile Net.forward backward": 1,
        }

    def test_functions_recompilation_and_graph_breaks(self, compiled):
        report = compiled.report("function_names")
        (resumed,) = (name for name in counts(report, "region") if name.startswith("broken from line "))
        assert counts(report, "region") == {"wave": 3, "broken": 1, resumed: 1, "Tanh": 1, "Tanh.forward": 1}
        compilations = {"wave": 2, "broken": 1, resumed: 1, "Tanh.forward": 1}
        assert counts(report, "compile") == {f"compile {name}": count for name, count in compilations.items()}

    def test_a_function_compiled_before_install(self, compiled):
        assert compiled.tree("compiled_before_install")["wave > aten::sin"] == 1

    @pytest.mark.parametrize(("case", "cache_hits"), [("cold_cache", 0), ("warm_cache", 1)])
    def test_inductors_kernels(self, compiled, case, cache_hits):
        assert compiled.results[case] == cache_hits
        assert compiled.tree(case) == {"compile wave": 1, "wave": 2, "wave > cpp_fused_add_cos_sin_0": 2}
        assert compiled.report(case)["cpp_fused_add_cos_sin_0"].site.function == "wave"


def test_an_unchanged_script_under_nsys_gives_the_same_results(profiled):
    need_module("torch")
    command, env = [sys.executable, PROGRAMS / "torch_app.py", "cpu"], {"OMP_NUM_THREADS": 1}
    done, report = profiled(*command, env=env)
    assert run(*command, env=env).stdout in done.stdout and not report.losses
    found = tree(report)
    mlp = "Net > Net.blocks.1 > Net.blocks.1.mlp > Net.blocks.1.mlp.1"
    assert found[f"{mlp} > aten::gelu"] == found[f"{mlp} > GeluBackward0"] == 3


def test_an_unexpected_libtorch_is_declined_in_one_line():
    need_module("torch")
    done = python("""
        import torch, nvtxbridge

        # A node now runs with another number than the connector gave it, as if the field had moved.
        transpose = torch.Tensor.t
        class Moved:
            def __init__(self, tensor):
                self.grad_fn, self.node = self, transpose(tensor).grad_fn
            def _set_sequence_nr(self, number):
                pass
            def __call__(self, gradient):
                self.node(gradient)
        torch.Tensor.t = lambda tensor: Moved(tensor)

        print(nvtxbridge.install("torch"), torch.nn.ReLU()(torch.ones(1)).item())
    """)
    assert_one_line(done, "the torch connector is not attached", "is not supported", "another layout")
    assert done.stdout == "() 1.0\n"


def test_ddp_under_torchrun(sandbox):  # noqa: F811
    need_module("torch")
    app = script("""
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False)))
        for _ in range(3):
            model(torch.tensor([[1.0 + dist.get_rank()]])).sum().backward()
        dist.all_reduce(gradient := model.module[0].weight.grad)
        assert gradient.item() == 2 * 3 * 1.5
        del model
        dist.destroy_process_group()
    """)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    run(*sandbox, *CLI, "record", "-o", "out", "--", *torchrun, app, env={"GLOO_SOCKET_IFNAME": "lo"})
    report = load("out")
    found = tree(report)
    assert report.ranks == [0, 1] and not report.losses
    assert found["DistributedDataParallel.forward > Sequential > Sequential.0 > aten::linear"] == 6
    assert found["Sequential > Sequential.0 > AccumulateGrad > c10d::allreduce_"] == 6
    assert found["c10d::allreduce_"] == 2 and counts(report, "section")["gloo:all_reduce"] == 8


def test_the_callbacks_calling_convention_on_aarch64():
    """There, C cannot name the register for a std::unique_ptr result. A C++ caller stands in for libtorch."""
    script(
        """
        #include "inputs.c"
        #include "libtorch.c"
        static nb_context *start(const nb_record *record) {
            nb_context *context = nb_new_context();
            context->span = *(const uint64_t *)record;
            return context;
        }
        void (*user_callback(void))(void) {
            static const nb_observer observer = {.start_user = start};
            current = &observer;
            return ENTRY_OF(start_user);
        }
        """,
        "callee.c",
    )
    script(
        """
        struct Context { virtual ~Context() = default; unsigned long span; };
        struct Owner { Context *context; ~Owner() { delete context; } };
        extern "C" Owner (*user_callback())(const unsigned long &);
        int main() { return user_callback()(42).context->span; }
        """,
        "caller.cpp",
    )
    compiler = need_program("aarch64-linux-gnu-gcc")
    run(compiler, "-O2", "-D_GNU_SOURCE", f"-I{ROOT}/c/hosts/torch", "callee.c", "caller.cpp", "-lstdc++", "-o", "app")
    run(need_program("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "app", status=42)
