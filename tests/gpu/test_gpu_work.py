"""Fresh runs of the programs whose exports are in tests/data, held to the same checks."""

import sys

import pytest

from support import PROGRAMS, need_module, need_path, need_program, plain_nsys, run
from support.gpu_work import (
    CHECKS,
    assert_agrees_with_sql,
    assert_backward_is_joined_without_the_bridge,
    assert_kineto_traces_are_read,
    assert_whole_graphs_are_noted,
)

pytestmark = pytest.mark.gpu


def python_program(name, module="cupy"):
    need_module(module)
    return [sys.executable, PROGRAMS / f"{name}.py"]


def cuda_program(name, *flags):
    run(need_program("nvcc"), "-arch=native", PROGRAMS / f"{name}.cu", *flags, "-o", name)
    return [f"./{name}"]


COMMANDS = {
    "cupy_graph": lambda: python_program("cupy_graph"),
    "cupy_graph_late": lambda: ["--region", "replay", *python_program("cupy_graph")],
    "peclet": lambda: python_program("peclet_app", "peclet"),
    "cuda_libraries": lambda: cuda_program("cuda_libraries", "-lcublas", "-DCCCL_DISABLE_NVTX"),
    "cuda_graphs": lambda: cuda_program("cuda_graphs"),
    "kokkos_graphs": lambda: [need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "kokkos_graphs"],
    "own_ranges": lambda: python_program("own_ranges"),
}


@pytest.mark.parametrize("name", CHECKS)
def test_every_piece_of_gpu_work_has_its_name(under_nsys, name):
    _, report = under_nsys(*COMMANDS[name]())
    assert_agrees_with_sql("out.sqlite", report)
    CHECKS[name]("out.sqlite", report)


def test_graphs_that_are_traced_as_a_whole(under_nsys):
    _, report = under_nsys("--cuda-graph-trace=graph", *python_program("cupy_graph"))
    assert_whole_graphs_are_noted("out.sqlite", report)


def test_ncu_names_a_graphs_nodes_by_symbol(under_ncu):
    _, report = under_ncu("--region", "step", "--count", "4", *python_program("cupy_graph"))
    assert {(kernel.name, kernel.inside, kernel.count) for kernel in report.kernels} == {
        ("heavy", "step", 2),
        ("light", "step", 2),
    }


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_traces_of_pytorchs_profiler(ranks):
    python, program = python_program("torch_profiled", "torch")
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", ranks] if ranks > 1 else []
    run(python, *torchrun, program, ".")
    assert_kineto_traces_are_read(".")


def test_the_backward_pass_without_the_bridge(nsys):
    plain_nsys(
        nsys, "profile", "-t", "cuda,nvtx", "--export=sqlite", "-o", "out", *python_program("torch_profiled", "torch")
    )
    assert_backward_is_joined_without_the_bridge("out.sqlite")
