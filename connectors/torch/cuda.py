"""torch.cuda: synchronization, graphs and the caching allocator. None of this initializes CUDA."""

import atexit
import contextlib

import torch

import nvtxbridge

from . import _callbacks


def attach(bridge: nvtxbridge.Bridge) -> None:
    bridge.wrap(torch._C, "_accelerator_synchronizeDevice", name="torch.accelerator.synchronize", kind="fence")
    bridge.wrap(torch.Stream, "synchronize", name="torch.Stream.synchronize", kind="fence")
    bridge.wrap(torch.Event, "synchronize", name="torch.Event.synchronize", kind="fence")
    _count_captures(bridge)
    if not hasattr(torch._C, "_cuda_synchronize"):  # a build for the CPU
        return
    bridge.wrap(torch._C, "_cuda_synchronize", name="torch.cuda.synchronize", kind="fence")
    bridge.wrap(torch._C._CudaStreamBase, "synchronize", name="torch.cuda.Stream.synchronize", kind="fence")
    bridge.wrap(torch._C._CudaEventBase, "synchronize", name="torch.cuda.Event.synchronize", kind="fence")
    bridge.wrap(torch.cuda.CUDAGraph, "replay", name="torch.cuda.CUDAGraph.replay", kind="region")
    if bridge.wants("memory"):
        _count_memory(bridge)


def _count_captures(bridge: nvtxbridge.Bridge) -> None:
    for graph_type in filter(None, (torch.cuda.CUDAGraph, getattr(torch.accelerator, "Graph", None))):
        # PyTorch 2.14 can end a capture in two steps.
        endings = [name for name in ("capture_end", "capture_end_pre") if hasattr(graph_type, name)]
        bridge.follow_captures(graph_type, "capture_begin", *endings)


def _count_memory(bridge: nvtxbridge.Bridge) -> None:
    last: dict[int, tuple[int, int]] = {}

    def sample_device(device: int) -> None:
        allocated = torch._C._cuda_memoryStats(device)["allocated_bytes"]["all"]
        now, peak = allocated["current"], allocated["peak"]
        before, peak_before = last.get(device, (None, peak))
        last[device] = now, peak
        # The allocator knows of a peak between two samples, such as an operator's workspace.
        passed_peak = peak != peak_before and peak > now
        if passed_peak:
            bridge.counter(f"memory torch cuda:{device}", peak)
        if passed_peak or now != before:
            bridge.counter(f"memory torch cuda:{device}", now)

    @bridge.guard
    def sample() -> None:
        with contextlib.suppress(RuntimeError, KeyError):  # an allocator of the program's own keeps no statistics
            for device in range(torch._C._cuda_getDeviceCount() if torch.cuda.is_initialized() else 0):
                if torch._C._cuda_hasPrimaryContext(device):
                    sample_device(device)

    @bridge.guard
    def stop() -> None:
        atexit.unregister(stop)
        _callbacks.sample_memory(None)
        sample()

    _callbacks.sample_memory(sample)
    atexit.register(stop)
    bridge.on_uninstall(stop)
