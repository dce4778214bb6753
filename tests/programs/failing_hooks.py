"""Makes each function of a connector raise in turn, as it begins and as it ends, and checks that a program gets the
same result. Prints the functions that it tried.

    failing_hooks.py FRAMEWORK
"""

import ast
import contextlib
import functools
import importlib.machinery
import itertools
import sys

import nvtxbridge

# These only pass a call on to the framework and to guarded hooks. The framework itself calls them.
CONDUITS = {"triton.closing", "triton.__call__", "compiled._compiling", "inductor.run_watched"}
failing, called = None, set()
numbers = itertools.count()


class Fault(Exception):
    pass


@contextlib.contextmanager
def may_fail(function):
    called.add(function)
    if failing == (function, "begins"):
        raise Fault
    yield
    if failing == (function, "ends"):
        raise Fault


def get_code(loader, name, original=importlib.machinery.SourceFileLoader.get_code):
    if not name.startswith("nvtxbridge.connectors."):
        return original(loader, name)
    module = ast.parse(loader.get_source(name))
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef) and (title := f"{name.rpartition('.')[2]}.{node.name}") not in CONDUITS:
            (block,) = ast.parse(f"with __import__('__main__').may_fail({title!r}): pass").body
            block.body, node.body = node.body, [block]
    return compile(ast.fix_missing_locations(module), loader.path, "exec")


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error)


def torch_program():
    import torch
    import torch.utils.checkpoint
    from torch._inductor.codecache import PyCodeCache

    torch.manual_seed(0), torch.compiler.reset()
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    model, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh()), torch.ones(2, requires_grad=True)
    model.register_forward_hook(lambda module, inputs, output: torch.nn.ReLU()(output))
    torch.utils.checkpoint.checkpoint(model, x, use_reentrant=False).sum().backward()
    torch.distributed.destroy_process_group()
    generated = PyCodeCache.load(f"cpp_kernel = len  # {next(numbers)}")
    compiled = torch.compile(lambda x: x.sin(), backend="eager")
    return x.grad.tolist(), model[0](x).tolist(), compiled(x).tolist(), generated.cpp_kernel("ab")


def inductor_program():
    import torch

    torch.manual_seed(0), torch.compiler.reset()
    layer = torch.nn.Linear(2, 2, bias=False)
    result = torch.compile(lambda layer, x: layer(x))(layer, torch.ones(2, 2))
    result.backward(torch.ones(2, 2))
    return result.tolist(), layer.weight.grad.tolist()


def jax_program():
    import jax

    def double(x):
        return x * 2

    x = jax.numpy.ones((1, 2))
    return jax.jit(double)(x).tolist(), jax.pmap(double)(x).tolist(), float(jax.grad(jax.jit(double))(1.0))


def numba_program():
    import numba

    return numba.njit(lambda x: x + 1)(1)


@functools.cache
def warp_kernel():
    import warp

    @warp.kernel
    def bump(values: warp.array(dtype=float)):
        values[warp.tid()] += 1.0

    return bump


def warp_program():
    import warp

    values = warp.zeros(2)
    warp.launch(warp_kernel(), 2, [values]), warp.launch(warp_kernel(), 2, [values], record_cmd=True).launch()
    return values.numpy().tolist()


def cupy_program():
    """Without a GPU each call fails, and it has to fail alike."""
    import cupy
    import cupyx.jit

    array = cupy.ndarray((2, 2), "f4", cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(8, 64, None, 0), 0))
    calls = [
        lambda: cupy.sin(array),
        lambda: cupyx.jit.rawkernel()(torch_program)((1,), (1,), ()),
        lambda: cupy.cuda.compiler._compile_module_with_cache("// empty"),
    ]
    return list(map(outcome, calls))


def triton_program():
    import triton
    from triton.compiler.compiler import CompiledKernel, LazyDict

    metadata, runtime = LazyDict({"name": "kernel", "function": 1}), triton.knobs.runtime
    return (
        outcome(lambda: CompiledKernel(None, {}, "")),
        runtime.launch_enter_hook(metadata),
        runtime.launch_exit_hook(metadata),
    )


def profiled(program):
    nvtxbridge.install(output="out", events="all", sync=True)
    try:
        return program()
    finally:
        nvtxbridge.uninstall()


if __name__ == "__main__":
    importlib.machinery.SourceFileLoader.get_code = get_code
    program = globals()[f"{sys.argv[1]}_program"]
    expected = program()
    assert profiled(program) == expected
    if sys.argv[1] == "inductor":  # each run takes long, and its other functions are only called by these
        called = {function for function in called if function.startswith("inductor.")}
    for failing in itertools.product(sorted(called), ("begins", "ends")):
        assert profiled(program) == expected, failing
    print(*called)
