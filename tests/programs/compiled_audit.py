"""Compiles models with a cold cache, and compares the origin that each launch gets with what Inductor's scheduler knows
while it compiles. The connector never looks there, since a cache hit leaves nothing of it. Prints a JSON object.

    compiled_audit.py DEVICE CASE...
"""

import collections
import json
import re
import sys

import torch
from torch import nn
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.graph import GraphLowering
from torch.utils.checkpoint import checkpoint

import nvtxbridge

DEVICE = sys.argv[1]
LAUNCH = re.compile(r"\s+(?:\w+ = )?((?:triton|cpp)_\w+|extern_kernels\.\w+|torch\.ops\.[\w.]+)(?:\.run)?\(")
truths, origins = {}, {}  # by the generated file


def place_of(node):
    """The innermost line outside PyTorch, and the path of the innermost module."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [(file, int(line)) for file, line in frames if not file.startswith(torch.__path__[0])]
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    sources = [re.sub(r"\._modules\['(\w+)'\]", r".\1", source) for source, _ in stack.values() if source[0] != "G"]
    path = sources[-1].rpartition("]")[2] if sources else ""
    return lines[-1] if lines else None, path


def truth_of(graph, file):
    """For each line that launches: its callee, and the places of the nodes that make its new buffers."""
    makers = collections.defaultdict(list)
    for fused in graph.scheduler.nodes:
        nodes = [part.node for part in fused.get_nodes()]
        for name in fused.get_buffer_names():
            makers[name] = [origin for node in nodes for origin in node.get_origins() if origin.op == "call_function"]
    found, seen = {}, set()
    with open(file) as source:
        for number, text in enumerate(source, 1):
            launch, buffers = LAUNCH.match(text), set(re.findall(r"\bbuf\d+\b", text))
            if launch:
                nodes = [node for name in buffers - seen for node in makers[name]]
                if not launch[1].startswith(("triton", "cpp")):  # it also has the origins of its inputs
                    nodes = sorted(nodes)[-1:]
                found[number] = launch[1], [place_of(node) for node in nodes]
            if launch or re.match(r"\s+buf\d+ = buf\d+\[", text):
                seen |= buffers
    return found


def compile_to_module(graph, original=GraphLowering.compile_to_module):
    module = original(graph)
    truths[module.__file__] = truth_of(graph, module.__file__)
    return module


def map_lines(bridge, code, mapped, original=nvtxbridge.Bridge.map_lines):
    origins.setdefault(code.co_filename, {}).update(mapped)
    original(bridge, code, mapped)


def verdict(origin, places):
    lines, paths = {line for line, _ in places if line}, {path for _, path in places}
    if not lines:
        return "unknowable"
    frames = [(file, line) for file, line, _ in origin.frames] if origin else []
    if not frames:
        return "no line"
    modules = [module.rstrip(".") for module in origin.modules] or [""]
    if not any(f"{path}.".startswith(f"{modules[0]}.") for path in paths):
        return "wrong module"
    if frames[0] not in lines:
        return "other line"
    if not all(any(f"{path}.".startswith(f"{module}.") for path in paths) for module in modules):
        return "further module"
    return "exact" if modules[0] in paths else "outer module"


def audit():
    found = collections.defaultdict(list)
    for file, truth in truths.items():
        for line, (callee, places) in truth.items():
            origin = origins.get(file, {}).get(line)
            given = origin and [origin.is_backward, origin.frames[:1], origin.modules]
            found[verdict(origin, places)].append(
                [callee, given, sorted({(path, (at and at[1]) or 0) for at, path in places})]
            )
    truths.clear(), origins.clear()
    return found


def llama():
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=128, num_hidden_layers=3, **sizes)
    return transformers.LlamaForCausalLM(config).to(DEVICE), torch.randint(128, (2, 32), device=DEVICE)


def llama_training(mode=None, checkpoints=False):
    model, tokens = llama()
    if checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
        loss = torch.compile(model, mode=mode)(tokens, labels=tokens, use_cache=False).loss
    loss.backward()


def llama_checkpoints():
    llama_training(checkpoints=True)


def llama_graphs():
    llama_training("reduce-overhead")


def llama_inference():
    model, tokens = llama()
    with torch.no_grad():
        torch.compile(model.eval())(tokens)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.second = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))

    def forward(self, x):
        y = self.first(x)
        y = self.second(y)
        return torch.relu(x + y)


class Stack(nn.Module):
    def __init__(self, make, checkpoints=False):
        super().__init__()
        self.blocks, self.checkpoints = nn.ModuleList(make() for _ in range(3)), checkpoints

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpoints else block(x)
        return x.square().mean()


def convolutions():
    torch.compile(Stack(Residual).to(DEVICE))(torch.ones(4, 8, 8, 8, device=DEVICE)).backward()


def transformer(checkpoints=False, mode=None, dynamic=False):
    from torch_app import Block

    model = Stack(lambda: Block(32, 4), checkpoints).to(DEVICE)
    torch.compile(model, mode=mode, dynamic=dynamic)(torch.ones(2, 16, 32, device=DEVICE)).backward()


def checkpoints():
    transformer(checkpoints=True)


def dynamic():
    transformer(dynamic=True)


def templates():
    with config.patch(max_autotune_gemm_backends="TRITON"):
        model = Stack(lambda: nn.Sequential(nn.Linear(64, 64), nn.ReLU())).to(DEVICE)
        torch.compile(model, mode="max-autotune-no-cudagraphs")(torch.ones(64, 64, device=DEVICE)).backward()


if __name__ == "__main__":
    GraphLowering.compile_to_module, nvtxbridge.Bridge.map_lines = compile_to_module, map_lines
    # The values do not matter, and the C++ compiler would take most of the time.
    config.cpp.vec_isa_ok, AsyncCompile.cpp_pybinding = False, lambda *source: lambda *buffers: None
    nvtxbridge.install("torch")
    results = {}
    for case in sys.argv[2:]:
        torch.compiler.reset()
        globals()[case]()
        results[case] = audit()
    print(json.dumps(results))
