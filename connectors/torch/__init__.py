"""PyTorch. An extension module marks operators, backward nodes and `record_function` blocks from PyTorch's own
callbacks, with no Python frame of its own."""

import functools
import os
from types import ModuleType

import torch

import nvtxbridge

from . import _callbacks, checkpoints, compiled, cuda, distributed, modules, views


def attach(bridge: nvtxbridge.Bridge) -> None:
    missing = _callbacks.find(os.fsencode(torch._C.__file__))
    fault = f"libtorch has no {missing}" if missing else _probe()
    if fault:
        raise nvtxbridge.Error(f"PyTorch {torch.__version__} is not supported: {fault}")
    bridge.on_uninstall(_callbacks.disconnect)
    views.define()
    bridge.guard(_read_shapes)()
    paths = modules.Paths()
    modules.attach(bridge, paths)
    compiled.attach(bridge)
    cuda.attach(bridge)
    bridge.when_imported("torch._dynamo.variables.nn_module", functools.partial(_attach_inductor, bridge, paths))
    bridge.when_imported("torch.utils.checkpoint", functools.partial(checkpoints.attach, bridge))
    bridge.when_imported("torch.distributed.distributed_c10d", functools.partial(distributed.attach, bridge))
    _callbacks.connect()


def _attach_inductor(bridge: nvtxbridge.Bridge, paths: modules.Paths, nn_module: ModuleType) -> None:
    from . import inductor  # late: most programs compile nothing

    inductor.attach(bridge, paths, nn_module)


def _read_shapes() -> None:
    names = "CPU CUDA ADInplaceOrView AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA Conjugate Negative".split()
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    plain_keys = functools.reduce(int.__or__, (keys.raw_repr() for keys in sets))
    tensor = torch.empty(3, 5, 7, dtype=torch.bfloat16, device="cpu")
    if not _callbacks.probe_tensor(tensor._cdata, torch._C._dispatch_keys(tensor).raw_repr(), plain_keys):
        raise nvtxbridge.Error(f"PyTorch {torch.__version__} lays out its tensors in another way than expected")


def _probe() -> str | None:
    """Checks the callbacks on a view of an empty tensor. Its node is called directly, because starting the
    autograd engine would keep forked children from using it."""
    sequence_number = 0x6E767478
    with torch.inference_mode(False), torch.enable_grad():
        leaf = torch.empty(0, dtype=torch.float32, device="cpu", requires_grad=True)
        node = None
        _callbacks.start_probe(sequence_number)
        try:
            node = leaf.t().grad_fn
            node._set_sequence_nr(sequence_number)
            node(leaf)
            with torch.autograd.profiler.record_function("nvtxbridge"):
                leaf.t()
                torch.cat([leaf])
                torch.empty(0, device="meta", pin_memory=False)
        finally:
            fault = _callbacks.finish_probe(node)
    return fault
