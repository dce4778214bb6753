import sys

import pytest

from support import PROGRAMS, jax_model, need_module, row

pytestmark = pytest.mark.gpu

# Without autotuning, which is slow, and with cuBLAS for every product.
QUICK = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
GRAPHS = "--xla_gpu_graph_min_graph_size=1"


def profile(under_nsys, flags, variables):
    need_module("flax")
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "XLA_FLAGS": f"{QUICK} {flags}", **variables}
    return under_nsys(sys.executable, PROGRAMS / "jax_model.py", env=env)


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        pytest.param(GRAPHS, {}, id="graphs"),
        pytest.param("--xla_gpu_enable_command_buffer=", {}, id="launches"),
        pytest.param(f"{GRAPHS} --xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL", {}, id="loops in graphs"),
        pytest.param("", {"PJRT_GPU_ENABLE_ASYNC_DISPATCH": 1}, id="dispatch"),
    ],
)
def test_each_kernel_of_a_jitted_function_has_its_module_and_line(under_nsys, flags, variables):
    profile(under_nsys, flags, variables)
    assert row(jax_model.check("out.sqlite"), "train_step").count == jax_model.STEPS


def test_a_graph_whose_nodes_run_side_by_side(under_nsys):
    _, report = profile(under_nsys, f"{GRAPHS} --xla_gpu_command_buffer_scheduling_mode=CONCURRENT", {})
    jax_model.check_training(report)
