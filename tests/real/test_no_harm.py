"""A program gives the same output and exit status with a launcher as without, even if a connector fails."""

import re
import sys

import pytest

from support import PROGRAMS, QUICK, complaints, need_module, run, script

TORCH = "import torch\nfrom torch import nn\ntorch.manual_seed(0)\nx = torch.randn(4, 3)\nnet = nn.Linear(3, 3)\n"
JAX = "import jax, jax.numpy as jnp\nx = jnp.arange(6.0).reshape(2, 3)\n"
SOURCES = {
    "an exit status": "import sys; print('out'); sys.exit(3)",
    "a signal": "import os; print('out', flush=True); os.kill(os.getpid(), 15)",
    "an exception in a module": TORCH + "nn.Sequential(net, nn.Linear(5, 5))(x)",
    "torch.func": TORCH + "print(torch.vmap(torch.func.jacrev(net))(x), torch.func.jvp(net, (x,), (x,)))",
    "export and tracing": TORCH
    + "print(torch.export.export(net, (x,)).graph, torch.fx.symbolic_trace(net).code, torch.jit.trace(net, x).code)",
    "hooks and double backward": TORCH
    + """
from torch.utils.checkpoint import checkpoint
net.register_full_backward_hook(lambda module, inputs, outputs: print(len(inputs)))
y = checkpoint(lambda x: checkpoint(net, x, use_reentrant=False).tanh(), x.requires_grad_(), use_reentrant=False)
y.register_hook(lambda gradient: gradient * 2)
(first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
first.square().sum().backward()
print(x.grad, net.weight.grad)
""",
    "torch.compile": TORCH
    + """
from torch._dynamo.utils import counters
compiled = torch.compile(nn.Sequential(net, nn.GELU()), backend="aot_eager", fullgraph=True)
for rows in (4, 3, 2):
    compiled(x[:rows]).sum().backward()
print(net.weight.grad, dict(counters["stats"]))
""",
    "torch's profiler and a loader": TORCH
    + """
with torch.profiler.profile() as profile:
    for batch in torch.utils.data.DataLoader(x, batch_size=2, num_workers=2):
        print(net(batch))
print([event.count for event in profile.key_averages() if event.key == "aten::linear"])
""",
    "JAX's transformations": JAX
    + """
import numpy, pickle
step = jax.jit(lambda x: jax.lax.scan(lambda total, row: (total + row.sum(), jnp.sin(row)), 0.0, x)[1].sum())
print(jax.grad(step)(x), jax.vmap(step)(x[None]), jax.pmap(step)(x[None]), jax.make_jaxpr(step)(x))
print(numpy.asarray(x), memoryview(x).shape, pickle.loads(pickle.dumps(x)), step.lower(x).compile()(x))
x.delete()
x.block_until_ready()
""",
}
FILES = {
    "module_db": (PROGRAMS / "ordinary_torch.py", "torch", "expecttest"),
    "jax": (PROGRAMS / "jax_app.py", "jax"),
    "numba": (PROGRAMS / "numba_app.py", "numba"),
    "Kokkos in peclet": (PROGRAMS / "peclet_app.py", "peclet"),
}


@pytest.fixture(params=[*SOURCES, *FILES])
def program(request, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    source = SOURCES.get(request.param, "")
    file, *modules = FILES.get(request.param) or [script(source)]
    for module in (*modules, *(name for name in ("torch", "jax") if f"import {name}" in source)):
        need_module(module)
    return [sys.executable, file]


def last_error(stderr):
    return re.findall(r"^\S*Error: .*", stderr, re.MULTILINE)[-1:]


def test_output_and_status_are_as_without_a_launcher(program, nsys):
    alone = run(*program, status=None)
    assert alone.stdout or last_error(alone.stderr)
    for launcher in (["record"], ["record", "--sync", "--events", "all"], ["nsys", *QUICK]):
        done = run("nvtxbridge", *launcher, *program, status=None)
        # nsys adds lines of its own after the program's, and has a status for a signal.
        output = done.stdout.partition("Collecting data...")[0] if "nsys" in launcher else done.stdout
        statuses = {alone.returncode, 128 - alone.returncode} if "nsys" in launcher else {alone.returncode}
        assert (output, last_error(done.stderr)) == (alone.stdout, last_error(alone.stderr))
        assert done.returncode in statuses and not [line for line in complaints(done.stderr) if "connector" in line]


@pytest.mark.parametrize(
    ("framework", "hooks"),
    [
        ("torch", {"modules.name", "modules.adopt", "checkpoints.end", "compiled.compile_frame", "compiled.load"}),
        ("jax", {"jax.name", "jax.look_up", "jax.stage_ended", "jax.is_traced"}),
        ("numba", {"numba.attach"}),
        ("warp", {"warp.name", "warp._is_loaded"}),
        ("cupy", {"cupy.compile_module", "cupy.jit_name", "cupy.wait"}),
        ("triton", {"triton.before_launch", "triton.add"}),
    ],
)
def test_no_error_of_a_hook_reaches_the_program(framework, hooks, tmp_path):
    need_module(framework)
    env = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"WARP_CACHE_PATH": tmp_path / "cache", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"}
    done = run(sys.executable, PROGRAMS / "failing_hooks.py", framework, env=env)
    assert hooks <= set(done.stdout.split()) and "Fault" in done.stderr and "Traceback" not in done.stderr
