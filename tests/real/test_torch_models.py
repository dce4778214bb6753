"""Real PyTorch on the CPU, with models that are unusual or that move work between modules."""

import sys

import pytest

from nvtxbridge.report import load
from support import complaints, counts, need_module, python, run, script, tree
from support.driver import stand_in_driver
from support.sandbox import sandbox  # noqa: F401

# ruff: noqa: F811 (a fixture is an argument)


@pytest.fixture(autouse=True)
def _torch():
    need_module("torch")


def recorded(source, *arguments, prefix=()):
    program = [sys.executable, script(source), *arguments]
    done = run(*prefix, "nvtxbridge", "record", "-o", "out", *program)
    assert "raised" not in done.stderr
    return load("out")


def paths_to(report, name):
    return {path: count for path, count in tree(report).items() if path.endswith(f" > {name}")}


def test_proxies_and_modules_with_attributes_of_their_own():
    report = recorded("""
        import weakref, torch
        from torch import nn

        class Listed(nn.Module):
            def __init__(self):
                super().__init__()
                self._modules = [nn.ReLU()]
            def forward(self, x):
                return self._modules[0](x)

        class Stubborn(nn.Tanh):
            __hash__ = None
            def __eq__(self, other): raise TypeError
            def __bool__(self): raise TypeError

        net = nn.Sequential(nn.Linear(2, 2), Stubborn())
        net[0].owner = weakref.proxy(net)
        x = torch.ones(2)
        net(x), weakref.proxy(net)(x), Listed()(x)
    """)
    assert paths_to(report, "aten::linear") == {"Sequential > Sequential.0 > aten::linear": 2}
    assert paths_to(report, "aten::relu") == {"Listed > ReLU > aten::relu": 1}


def test_a_module_made_in_forward_costs_the_same_in_a_large_model():
    """The cost is counted in calls of Python and C functions."""
    done = python("""
        import sys, nvtxbridge, torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self, size):
                super().__init__()
                self.unused = nn.ModuleList(nn.ReLU() for _ in range(size))
            def forward(self, x):
                return nn.Softmax(dim=0)(x)

        nvtxbridge.install(output="out")
        for size in (1, 500):
            model, x, events = Net(size), torch.ones(2), []
            model(x), model(x)
            sys.setprofile(lambda *event: events.append(0))
            model(x)
            sys.setprofile(None)
            print(len(events))
            del model
    """)
    small, large = map(int, done.stdout.split())
    assert small == large and paths_to(load("out"), "aten::softmax") == {"Net > Softmax > aten::softmax": 6}


def test_two_models_of_one_class_have_their_own_rows():
    report = recorded("""
        import copy, torch
        from torch import nn

        class Net(nn.Sequential): pass

        student, x = Net(nn.Linear(2, 2)), torch.ones(2)
        teacher = copy.deepcopy(student)
        for _ in range(3):
            student(x), student(x), teacher(x)
        del student, teacher
        for _ in range(4):  # as in cross-validation
            model = Net(nn.Linear(2, 2))
            model.cycle = [model]
            model(x)
            del model
    """)
    assert counts(report, "region") == {"Net": 10, "Net.0": 10, "Net#2": 3, "Net#2.0": 3}


def test_a_layer_that_is_added_later_has_its_path():
    report = recorded("""
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList()
            def forward(self, x):
                return [layer(x) for layer in self.layers], nn.ReLU()(x)

        model, x = Net(), torch.ones(2)
        model(x), model.layers.append(nn.ReLU()), model(x)
    """)
    assert counts(report, "region") == {"Net": 2, "ReLU": 2, "Net.layers.0": 1}


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputation_counts_under_its_own_module(is_reentrant):
    report = recorded(f"""
        import torch
        from torch import nn
        from torch.utils.checkpoint import checkpoint

        class Block(nn.Sequential): pass

        block = Block(nn.Linear(4, 4), nn.Tanh())
        for _ in range(2):
            checkpoint(block, torch.ones(2, 4, requires_grad=True), use_reentrant={is_reentrant}).sum().backward()
    """)
    paths = paths_to(report, "aten::linear")
    again = [path for path in paths if "recomputation" in path or "CheckpointFunctionBackward" in path]
    assert list(paths.values()) == [2, 2] and len(again) == 1 and "Block.1" not in again[0]
    assert again[0].endswith("Block.0 > aten::linear") and again[0].split(" > ").count("Block") == 1


def test_a_tensor_hook_counts_under_the_module_that_made_the_tensor():
    report = recorded("""
        import torch
        from torch import nn

        def watch(module, inputs, output):
            output.register_hook(torch.exp)

        model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 2))
        model[0].register_forward_hook(watch)
        model[2].weight.register_hook(torch.sin)
        model(torch.ones(4, 8)).sum().backward()
    """)
    (hook,), (on_weight,) = paths_to(report, "aten::exp"), paths_to(report, "aten::sin")
    assert hook.startswith("Sequential > Sequential.0 > ") and on_weight.startswith("Sequential > Sequential.2 > ")


def test_fsdp2_keeps_the_paths_and_spawned_workers_have_ranks(sandbox):
    program = """
        import torch, torch.distributed
        from torch import nn
        from torch.distributed.fsdp import fully_shard

        class Net(nn.Sequential): pass

        def work(rank):
            torch.distributed.init_process_group("gloo", init_method="tcp://127.0.0.1:29511", rank=rank, world_size=2)
            model = Net(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8), nn.Tanh())
            for part in (model[0], model[2], model):
                fully_shard(part)
            model[0].set_modules_to_backward_prefetch([model[0]])
            model[2].set_modules_to_backward_prefetch([model[2]])
            model(torch.ones(4, 8)).sum().backward()
            torch.distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """
    report = recorded(program, prefix=[*sandbox, "env", "GLOO_SOCKET_IFNAME=lo"])
    assert report.ranks == [0, 1] and not [name for name in counts(report) if name.startswith("FSDPNet")]
    hooks = [path for path in tree(report) if path.rpartition(" > ")[2].startswith("FSDP::pre_backward (")]
    assert sorted(path.split(" > ")[1] for path in hooks) == ["Net.0", "Net.2"]


def test_reading_a_value_and_every_synchronize_is_a_fence():
    report = recorded("""
        import contextlib, torch

        x = torch.ones(1)
        x.item(), float(x), bool(x)
        with contextlib.suppress(RuntimeError):  # there may be no accelerator
            torch._C._accelerator_synchronizeDevice(0)
    """)
    assert counts(report, "fence") == {"aten::item": 2, "aten::is_nonzero": 1, "torch.accelerator.synchronize": 1}


GRAPHS = """
    import contextlib, json, sys, torch, nvtxbridge

    def graphs_of(region, mark, **options):
        torch.compiler.reset()
        graphs, made_before, tanh = [], region("before"), torch.nn.Tanh()
        decorate = region if region is nvtxbridge.region else lambda name: lambda function: function
        layers = [decorate(f"layer {number}")(eval(f"lambda x: x + {number}")) for number in range(10)]

        def backend(module, inputs):
            graphs.append([str(node.target) for node in module.graph.nodes if node.op.startswith("call")])
            return module.forward

        def step(x):
            with region("inner"):
                x = x.sin()
                if not options:
                    torch._dynamo.graph_break()
                mark("between")
            with made_before:
                x = decorate("builtin")(torch.cos)(x)
            x = decorate("module")(tanh)(x) + (made_before(tanh) if decorate is region else tanh)(x)
            for layer in layers:
                x = layer(x)
            return x

        compiled = torch.compile(step, backend=backend, **options)
        return graphs, [compiled(torch.ones(2)).tolist() for _ in range(3)]

    for options in ({}, {"fullgraph": True}):
        without = graphs_of(lambda name: contextlib.nullcontext(), lambda name: None, **options)
        assert graphs_of(nvtxbridge.region, nvtxbridge.mark, **options) == without
        print(len(without[0]))
"""


@pytest.mark.parametrize("launcher", [[], ["nvtxbridge", "record", "-o", "out"]], ids=["alone", "recorded"])
def test_region_and_mark_leave_a_compiled_graph_as_it_is(launcher):
    done = run(*launcher, sys.executable, script(GRAPHS))
    assert done.stdout == "2\n1\n" and "Warning" not in done.stderr
    assert not launcher or not ({"inner", "before", "between"} & set(counts(load("out"))) or load("out").losses)


ON_TWO_DEVICES = """
    import contextlib, nvtxbridge, torch

    def on(device):
        return torch.Tensor._make_wrapper_subclass(Remote, (2,), device=device)

    class Remote(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda cls, operator, types, args=(), kwargs=None: print("work"))

    # As PyTorch 2.14 has it, which this build may not.
    class CUDAGraph:
        def capture_begin(self): pass
        def capture_end_pre(self): pass
        def capture_end_post(self): pass
        def capture_end(self): pass
        def replay(self): pass

    torch.cuda.CUDAGraph = CUDAGraph
    first, second = on("cuda:0"), on("cuda:1")
    nvtxbridge.install("torch", output="out", sync=True)
"""


def waits_of(statements):
    """A tensor that only says it is on a GPU, and a driver that prints its waits, stand in for several GPUs."""
    done = python(f"{ON_TWO_DEVICES}    {statements}", env=stand_in_driver() | {"PYTHONUNBUFFERED": 1})
    assert not complaints(done.stderr)
    return done.stdout.split("\n")[:-1]


def test_sync_waits_for_the_devices_of_the_operator():
    on_one, on_both = ["device 1", "context"], ["device 0", "context", "device 1", "context"]
    assert waits_of("second.sin(), torch.add(first, second)") == [*on_one, "work", *on_one, *on_both, "work", *on_both]


def test_sync_goes_on_after_a_capture_that_ends_in_two_steps():
    capture = "graph = CUDAGraph(); graph.capture_begin(); first.sin(); graph.capture_end_pre()"
    found = waits_of(f"{capture}; graph.capture_end_post(); first.sin()")
    assert found[0] == "work" and found[1:].count("context") == 2
