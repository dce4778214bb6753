"""Runs the named groups of cases, each in a profile() block that records into a folder of its name. What a case
returns goes into results.json. One process serves many tests, because importing PyTorch takes seconds."""

import contextlib
import copy
import json
import pickle
import sys
import threading
import weakref
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import nvtxbridge

CASES = {"eager": [], "compiled": []}
eager, compiled = CASES["eager"].append, CASES["compiled"].append
X = torch.linspace(-1, 1, 8).view(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2))

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = block(x)
        return x


@eager
def operators():
    nn.functional.linear(X, X, X[:, 0])
    X.view(8).unsqueeze(0).t().detach().to(torch.float32).reshape(2, 4).contiguous()
    X.t().reshape(8), X.t().contiguous(), X.to(torch.float64)
    with contextlib.suppress(RuntimeError):
        X @ X
    X + X


@eager
def every_view_is_known():
    from nvtxbridge.connectors.torch.views import VIEWS

    aliases = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and "::_test" not in schema.name
        if torch._C._dispatch_has_kernel(f"{schema.name}.{schema.overload_name}".rstrip("."))
        if schema.returns and schema.returns[0].alias_info and not schema.returns[0].alias_info.is_write
    }
    return {"found": len(aliases), "unknown": sorted(aliases - set(VIEWS))}


@eager
def training():
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        with torch.profiler.record_function("step"):
            model(X).sum().backward()
            optimizer.step()


@eager
def backward_on_another_thread():
    losses = []
    models = nn.Sequential(nn.Linear(4, 4)), Net()
    # New threads number their nodes alike, and both have ended before either backward begins.
    for model in models:
        thread = threading.Thread(target=lambda model=model: losses.append(model(X).sum()))
        thread.start(), thread.join()
    with nvtxbridge.region("later"):
        for loss in losses:
            loss.backward()


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x, fails):
        context.x, context.fails = x, fails
        return x * x

    @staticmethod
    def backward(context, gradient):
        if context.fails:
            raise ValueError
        return gradient * context.x, None


class Custom(nn.Module):
    def forward(self, x, fails=False):
        return Square.apply(x, fails)


@eager
def custom_function():
    Custom()(X.detach().requires_grad_()).backward(X)


@eager
def exceptions():
    with contextlib.suppress(RuntimeError):
        nn.Sequential(nn.Linear(3, 3, device="meta"))(X)
    with contextlib.suppress(ValueError):
        Custom()(X.detach().requires_grad_(), fails=True).backward(X)
    with nvtxbridge.region("afterwards"):
        X.sin()


class Checkpointed(nn.Module):
    def __init__(self):
        super().__init__()
        self.old, self.new = nn.Tanh(), nn.Sigmoid()

    def forward(self, x):
        return checkpoint(self.new, checkpoint(self.old, x, use_reentrant=True), use_reentrant=False)


@eager
def checkpoints():
    Checkpointed()(X.detach().requires_grad_()).backward(X)


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Tanh(), nn.ReLU())
        self.layers.train()  # reading a child while the model is half built
        self.shared = self.again = nn.Sigmoid()

    def forward(self, x):
        self.late = nn.GELU()
        return self._modules["late"](nn.Softplus()(self.again(self.layers[1:](x))))


class Overriding(nn.Tanh):
    def __call__(self, x):
        return super().__call__(x)


@eager
def paths():
    Odd()(X), Overriding()(X)
    model = Net()
    model.blocks[1](X)
    # The next model is likely to get the addresses of this one.
    gone = weakref.ref(model.blocks[1])
    del model
    nn.Sequential(nn.Tanh())(X)
    return gone() is None


@eager
def misnested_blocks():
    outer, inner = torch.profiler.record_function("outer"), torch.profiler.record_function("inner")
    outer.__enter__(), inner.__enter__(), outer.__exit__(None, None, None), inner.__exit__(None, None, None)
    X.sin()


@eager
def other_tools():
    model = Net()
    expected, pickled = model(X), pickle.dumps(model)
    with torch.profiler.profile() as profiler:
        model(X).sum().backward()
    copies = [pickle.loads(pickled), copy.deepcopy(model), torch.fx.symbolic_trace(model)]
    copies += [torch.jit.script(model), torch.jit.trace(model, X)]
    with nvtxbridge.region("afterwards"):
        model(X)
    return {
        "same": [torch.equal(other(X), expected) for other in copies],
        "pickled": b"nvtxbridge" in pickled,
        "profiled": {event.key: event.count for event in profiler.key_averages()}["aten::linear"],
    }


@eager
def data_loader():
    loader = torch.utils.data.DataLoader(torch.arange(8), batch_size=4, num_workers=2, multiprocessing_context="fork")
    return [batch.tolist() for batch in loader]


@eager
def uninstalled():
    class Leaving(nn.Module):
        def forward(self, x):
            nvtxbridge.uninstall()
            return nn.Tanh()(x)

    Leaving()(X), X.sin()
    nvtxbridge.install("torch")
    nn.ReLU()(X)


def has_callbacks():
    import ctypes

    function = ctypes.CDLL(torch._C.__file__)["_ZN2at18hasGlobalCallbacksEv"]
    function.restype = ctypes.c_bool
    return function()


def wave(x):
    return x.sin() + x.cos()


def broken(x):
    x = x.sin()
    torch._dynamo.graph_break()
    return x.cos()


def count_compilations():
    """With fullgraph=True, so that a graph break fails."""
    torch.compiler.reset()
    graphs = []
    model = torch.compile(Net(), fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
    model.first.register_forward_hook(lambda module, inputs, output: output + 1)
    model(X), model(X)
    return graphs


@compiled
def same_graphs():
    with_bridge = count_compilations()
    nvtxbridge.uninstall()
    without = count_compilations()
    nvtxbridge.install("torch")
    return with_bridge, without


@compiled
def compiled_model():
    torch.compiler.reset()
    model = torch.compile(Net(), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        model(X).backward(X)


@compiled
def function_names():
    function = torch.compile(wave, backend="eager", dynamic=False)
    function(X), function(X), function(X[0])
    torch.compile(broken, backend="eager")(X), torch.compile(nn.Tanh(), backend="eager")(X)


@compiled
def compiled_before_install():
    torch.compiler.reset()
    nvtxbridge.uninstall()
    function = torch.compile(wave, backend="eager")
    function(X)
    nvtxbridge.install("torch")
    function(X)


def run_inductor():
    from torch._dynamo.utils import counters
    from torch._inductor import config, utils

    torch.compiler.reset(), utils.clear_caches(), counters.clear()
    # Without vector instructions, the C++ compiler has few headers to read.
    with config.patch({"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False, "compile_threads": 1}):
        function = torch.compile(wave, fullgraph=True)
        function(X), function(X)
    return counters["inductor"]["fxgraph_cache_hit"]


@compiled
def cold_cache():
    return run_inductor()


@compiled
def warm_cache():
    return run_inductor()


if __name__ == "__main__":
    nvtxbridge.install("torch")
    results = {"callbacks": [has_callbacks()]}
    for case in CASES[sys.argv[1]]:
        with nvtxbridge.profile(case.__name__):
            results[case.__name__] = case()
            listening = has_callbacks()
    X.sin()
    results["callbacks"] += [listening, has_callbacks()]
    Path("results.json").write_text(json.dumps(results))
