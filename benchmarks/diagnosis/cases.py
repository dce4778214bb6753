"""The diagnosis benchmark's programs. Each has one planted cause, and the argument `fixed` chooses its twin."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    framework: str
    command: str
    """A script in `programs`, or a binary in NVTXBRIDGE_TEST_KOKKOS_CUDA, with its arguments."""
    finding: str
    cause: str
    fix: str
    ranks: int = 0
    counters: str = ""
    """`metrics` for `nsys --metrics`, or `top` for `ncu --top` after nsys."""


CASES = [
    Case(
        "torch_no_workers",
        "PyTorch",
        "torch_no_workers.py",
        "input-bound",
        "a DataLoader without workers",
        "eight workers",
    ),
    Case(
        "lightning_one_worker",
        "PyTorch",
        "lightning_one_worker.py",
        "input-bound",
        "one worker decodes all JPEG files",
        "eight workers",
    ),
    Case(
        "torch_metric",
        "PyTorch",
        "torch_metric.py",
        "host-bound",
        "an edit distance in Python in each step",
        "score once, at the end",
    ),
    Case(
        "torch_pageable",
        "PyTorch",
        "torch_pageable.py",
        "copy-bound",
        "77 MB from pageable memory in each step",
        "pin it, and copy ahead on a second stream",
    ),
    Case(
        "torch_checkpoint",
        "PyTorch",
        "torch_checkpoint.py",
        "slow-steps",
        "a checkpoint in every eighth step",
        "save once, at the end",
    ),
    Case(
        "torch_garbage",
        "PyTorch",
        "torch_garbage.py",
        "slow-steps",
        "gc.collect() in every eighth step",
        "leave it out",
    ),
    Case(
        "torch_rollout", "PyTorch", "torch_rollout.py", "launch-bound", "100 tiny kernels in each step", "a CUDA graph"
    ),
    Case(
        "torch_item",
        "PyTorch",
        "torch_item.py",
        "sync-in-loop",
        "two calls of item() for each sample",
        "count on the GPU",
    ),
    Case(
        "jax_jit_in_loop",
        "JAX",
        "jax_jit_in_loop.py",
        "recompilation",
        "a jit that is defined in the loop",
        "define it once",
    ),
    Case("jax_shapes", "JAX", "jax_shapes.py", "recompilation", "a new shape in each step", "pad to one shape"),
    Case(
        "jax_priorities",
        "JAX",
        "jax_priorities.py",
        "host-bound",
        "a Python loop over the batch",
        "NumPy on whole arrays",
    ),
    Case(
        "cupy_round_trip",
        "CuPy",
        "cupy_round_trip.py",
        "copy-bound",
        "67 MB to the host and back in each step",
        "set the edges on the GPU",
    ),
    Case("cupy_no_pool", "CuPy", "cupy_no_pool.py", "allocation-in-loop", "the memory pool is off", "leave it on"),
    Case(
        "cupy_channels",
        "CuPy",
        "cupy_channels.py",
        "launch-bound",
        "three tiny kernels for each channel",
        "all channels at once",
    ),
    Case(
        "kokkos_table",
        "Kokkos",
        "kokkos_cases table",
        "host-bound",
        "the host computes a table in each step",
        "compute it once",
    ),
    Case(
        "kokkos_output",
        "Kokkos",
        "kokkos_cases output",
        "slow-steps",
        "a text file in every twentieth step",
        "write once, at the end",
    ),
    Case(
        "kokkos_scratch",
        "Kokkos",
        "kokkos_cases scratch",
        "allocation-in-loop",
        "a View made in each step",
        "make it once",
    ),
    Case(
        "kokkos_probes",
        "Kokkos",
        "kokkos_cases probes",
        "sync-in-loop",
        "64 reductions to the host in each step",
        "reduce into a View",
    ),
    Case(
        "kokkos_patches",
        "Kokkos",
        "kokkos_grid patches",
        "launch-bound",
        "512 tiny boundary kernels in each step",
        "one kernel",
    ),
    Case(
        "kokkos_mirror",
        "Kokkos",
        "kokkos_grid mirror",
        "copy-bound",
        "deep_copy of 38 MB to the host and back",
        "damp on the GPU",
    ),
    Case(
        "kokkos_vtk",
        "Kokkos",
        "kokkos_grid vtk",
        "slow-steps",
        "a text file in every 37th step, without a region",
        "no output",
    ),
    Case(
        "kokkos_tracers",
        "Kokkos",
        "kokkos_grid tracers",
        "host-bound",
        "the host sorts tracers, without a region",
        "overlap it with the kernels",
    ),
    Case(
        "torch_short_epochs",
        "PyTorch",
        "torch_short_epochs.py",
        "input-bound",
        "workers restart in each epoch of ten steps",
        "persistent_workers",
    ),
    Case(
        "torch_grad_norms",
        "PyTorch",
        "torch_grad_norms.py",
        "sync-in-loop",
        "three calls of item() for each parameter",
        "foreach norms, kept on the GPU",
    ),
    Case(
        "torch_gan",
        "PyTorch",
        "torch_gan.py",
        "allocation-in-loop",
        "empty_cache() after each of two optimizers",
        "leave it out",
    ),
    Case(
        "jax_device_put",
        "JAX",
        "jax_device_put.py",
        "copy-bound",
        "device_put of 134 MB in each step",
        "keep the data on the GPU",
    ),
    Case(
        "jax_static_lr",
        "JAX",
        "jax_static_lr.py",
        "recompilation",
        "a static learning rate that decays every twelfth step",
        "trace it",
    ),
    Case(
        "cupy_cg",
        "CuPy",
        "cupy_cg.py",
        "sync-in-loop",
        "host scalars and a convergence check in each iteration",
        "device scalars, rare checks",
    ),
]

HARDWARE_CASES = [
    Case("torch_float32", "PyTorch", "torch_transformer.py float32", "no-tensor-cores", "products in float32", "TF32"),
    Case(
        "torch_vocabulary",
        "PyTorch",
        "torch_transformer.py vocabulary",
        "no-tensor-cores",
        "a vocabulary of 32,001",
        "32,000",
    ),
    Case("cupy_few_blocks", "CuPy", "cupy_few_blocks.py", "small-grid", "a kernel with eight blocks", "a full grid"),
    Case(
        "cupy_large_tile",
        "CuPy",
        "cupy_large_tile.py",
        "low-occupancy",
        "160 KiB of shared memory for a block",
        "1 KiB",
        counters="metrics",
    ),
    Case(
        "cupy_columns",
        "CuPy",
        "cupy_columns.py",
        "uncoalesced",
        "neighbouring threads take neighbouring rows",
        "swap the strides",
        counters="top",
    ),
    Case(
        "cupy_banks",
        "CuPy",
        "cupy_banks.py",
        "bank-conflicts",
        "a tile that is 32 floats wide",
        "pad it",
        counters="top",
    ),
    Case(
        "cupy_spills",
        "CuPy",
        "cupy_spills.py",
        "register-spills",
        "a limit of 32 registers",
        "no limit",
        counters="top",
    ),
]

_LATE = ("straggler", "rank 1 is late on the host", "leave that out")
_WORK = ("straggler", "rank 1 has four times the work", "divide it evenly")
_LOADER = ("straggler", "rank 1 reads slowly", "leave that out")
RANK_CASES = [
    Case("gloo_ddp_late", "PyTorch", "torch_ranks.py gloo ddp late", *_LATE, ranks=2),
    Case("gloo_ddp_work", "PyTorch", "torch_ranks.py gloo ddp work", *_WORK, ranks=2),
    Case("gloo_ddp_loader", "PyTorch", "torch_ranks.py gloo ddp loader", *_LOADER, ranks=2),
    Case("gloo_fsdp_late", "PyTorch", "torch_ranks.py gloo fsdp late", *_LATE, ranks=2),
    Case("gloo_fsdp_work", "PyTorch", "torch_ranks.py gloo fsdp work", *_WORK, ranks=2),
    Case("gloo_fsdp_loader", "PyTorch", "torch_ranks.py gloo fsdp loader", *_LOADER, ranks=2),
    Case(
        "gloo_ddp_moving",
        "PyTorch",
        "torch_ranks.py gloo ddp moving",
        "straggler",
        "the ranks take turns to be late",
        "leave that out",
        ranks=2,
    ),
    Case("mpi_late", "Kokkos", "kokkos_ranks late", *_LATE, ranks=2),
    Case("mpi_work", "Kokkos", "kokkos_ranks work", *_WORK, ranks=2),
    Case("mpi_reader", "Kokkos", "kokkos_ranks reader", *_LOADER, ranks=2),
    Case(
        "mpi_transfer",
        "Kokkos",
        "kokkos_ranks transfer",
        "exposed-communication",
        "halos of 34 MB",
        "send only the edges",
        ranks=2,
    ),
]
NCCL_CASES = [
    Case(f"nccl_{strategy}_{cause}", "PyTorch", f"torch_ranks.py nccl {strategy} {cause}", *details, ranks=2)
    for strategy in ("ddp", "fsdp")
    for cause, details in (("late", _LATE), ("work", _WORK), ("loader", _LOADER))
]
ALL_CASES = [*CASES, *HARDWARE_CASES, *RANK_CASES, *NCCL_CASES]
