"""Compiles small models with Inductor, each case in a profile() block that records into a folder of its name. What a
case returns goes into results.json. The cases share Inductor's cache.

    compiled_cases.py DEVICE CASE...    these cases, or all
    compiled_cases.py DEVICE alone      the first case, without the bridge
"""

import contextlib
import hashlib
import json
import os
import re
import runpy
import shutil
import sys
import types
from pathlib import Path

import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor import config
from torch.utils.checkpoint import checkpoint

import nvtxbridge

DEVICE, *CHOSEN = sys.argv[1:]
CACHE = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
CASES = []

# The tests know a line by its comment.
SOURCE = """
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16, bias=False), nn.Linear(16, 8, bias=False)

    def forward(self, x):
        wide = self.up(x)  # up
        bent = wide.tanh()  # tanh
        return self.down(bent)  # down

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(3))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)  # block
        return x
"""


def load(name, source=SOURCE):
    Path(f"{name}.py").write_text(source)
    return types.SimpleNamespace(**runpy.run_path(os.path.abspath(f"{name}.py")))


def made(make):
    torch.manual_seed(0)
    return make().to(DEVICE)


def train(function, *modules):
    for _ in range(2):
        result = function(*modules, x := torch.ones(4, 8, device=DEVICE, requires_grad=True))
        result.backward(torch.ones_like(result))
    caches = {**counters["inductor"], **counters["aot_autograd"]}
    hits = {cache: caches.get(f"{cache}_cache_hit", 0) for cache in ("fxgraph", "autograd")}
    return {"values": [result.tolist(), x.grad.tolist()], "graphs": counters["stats"]["unique_graphs"], **hits}


@CASES.append
def first():
    # With fullgraph, Dynamo has traced the model before Inductor's compiler is imported.
    found = train(torch.compile(made(load("model").Net), fullgraph=True))
    keys = [entry.name for pattern in ("fxgraph/*/*", "aotautograd/*") for entry in CACHE.glob(pattern)]
    modules = torch._inductor.codecache.PyCodeCache.modules
    code = [hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest() for module in modules]
    return {**found, "keys": sorted(keys), "code": sorted(code)}


@CASES.append
def moved():
    return train(torch.compile(made(load("moved", "\n" * 7 + SOURCE).Net)))


@CASES.append
def only_the_graph_cache():
    shutil.rmtree(CACHE / "aotautograd")
    return train(torch.compile(made(load("copied").Net)))


@CASES.append
def other_source():
    """The same graph, in which Dynamo's names mean other operations."""
    source = SOURCE.replace("wide", "@").replace("bent", "wide").replace("@", "bent").replace("Net", "Other")
    return train(torch.compile(made(load("other", "\n" * 3 + re.sub(r"\bup\b", "first", source)).Other)))


@CASES.append
def swapped_lines():
    """Each line's text is in the cache, but for the other operation."""
    linear = "nn.Linear(8, 8, bias=False)"
    source = SOURCE.replace("nn.Linear(8, 16, bias=False)", linear).replace("nn.Linear(16, 8, bias=False)", linear)
    body = source[source.index("        wide =") : source.index("\nclass Net")]
    lines = ["        x = self.up(x)  # up\n", "        x = self.down(x)  # down\n", "        return x\n"]
    with torch.no_grad():
        torch.compile(made(load("ordered", source.replace(body, "".join(lines))).Block))(
            torch.ones(4, 8, device=DEVICE)
        )
        lines[:2] = lines[1::-1]
        block = torch.compile(made(load("swapped", source.replace(body, "".join(lines))).Block))
        with nvtxbridge.region("swapped"):
            block(torch.ones(4, 8, device=DEVICE))
    return counters["inductor"]["fxgraph_cache_hit"]


@CASES.append
def whole_model():
    model = made(load("whole").Net)
    model.compile()
    return train(model)


@CASES.append
def each_layer():
    model = made(load("layers").Net)
    for block in model.blocks:
        block.compile()
    return train(model)


@CASES.append
def wrapped_layers():
    """Dynamo traces through the call of such a layer."""
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = made(load("wrapped").Net)
    for index, block in enumerate(model.blocks):
        model.blocks[index] = torch.compile(checkpoint_wrapper(block))
    return train(model)


@CASES.append
def function_of_a_model():
    return train(torch.compile(lambda model, x: model(x)), made(load("passed").Net))


@CASES.append
def function_of_each_layer():
    model, apply = made(load("each").Net), torch.compile(lambda block, x: block(x))
    model.forward = lambda x: apply(model.blocks[2], apply(model.blocks[1], apply(model.blocks[0], x)))
    return train(model)


@CASES.append
def method_called_directly():
    source = SOURCE.replace("block(x)", "block(x) if block is self.blocks[0] else block.forward(x)")
    source = source.replace(
        "    def forward(self, x):\n        wide", "    @compile\n    def forward(self, x):\n        wide"
    )
    return train(made(load("direct", f"from torch import compile{source}").Net))


@CASES.append
def graph_break():
    source = SOURCE.replace("        bent =", "        graph_break()\n        bent =")
    return train(torch.compile(made(load("broken", f"from torch._dynamo import graph_break{source}").Net)))


@CASES.append
def checkpoints():
    source = SOURCE.replace("block(x)", "checkpoint(block, x, use_reentrant=False)")
    return train(torch.compile(made(load("kept", f"from {checkpoint.__module__} import checkpoint{source}").Net)))


@CASES.append
def warmed_up():
    """Compiled while nothing listens."""
    model = made(load("early").Net)
    for block in model.blocks:
        block.compile()
    train(model)
    with nvtxbridge.profile("warmed_up"):
        return train(model)


@CASES.append
def without_lines():
    model = torch.compile(made(lambda: nn.Sequential(nn.Linear(8, 8, bias=False))))
    model(torch.ones(4, 8, device=DEVICE))  # compiled
    result = model(torch.ones(4, 8, device=DEVICE))  # called
    result.backward(result)


@CASES.append
def fused():
    model = made(lambda: nn.Sequential(nn.Tanh(), nn.Softmax(dim=1), nn.Sigmoid()))
    with torch.no_grad():
        torch.compile(model)(torch.ones(4, 64, device=DEVICE))


if __name__ == "__main__":
    # Without vector instructions, the C++ compiler has few headers to read.
    config.cpp.vec_isa_ok, config.cpp_cache_precompile_headers = False, False
    results = {}
    if CHOSEN == ["alone"]:
        results["first"] = CASES[0]()
    else:
        nvtxbridge.install("torch")
        for case in (case for case in CASES if case.__name__ in CHOSEN or not CHOSEN):
            torch.compiler.reset(), counters.clear()
            with contextlib.nullcontext() if case.__name__ == "warmed_up" else nvtxbridge.profile(case.__name__):
                results[case.__name__] = case()
    Path("results.json").write_text(json.dumps(results))
