import sys

import pytest

from nvtxbridge.report import load
from support import EXAMPLES, PROGRAMS, cli, need_module, need_path, run, script
from support.device import (
    INCLUDE,
    ON,
    TWO_LOOPS,
    assert_adjacent_calls,
    assert_cupy_kernels,
    assert_passes_lie_in_their_kernel,
    assert_remainders,
    assert_wrapped,
    built_for_this_gpu,
    regions,
)

pytestmark = pytest.mark.gpu

CUPY = f"""
    import cupy

    source = '''#include <nvtxbridge/device.h>
    extern "C" __global__ void bump(int *x) {{ NVTXBRIDGE_DEVICE_REGION("add"); atomicAdd(x, 1); }}'''
    options = ({INCLUDE!r}, {ON!r})
    x = cupy.zeros(1, cupy.int32)
    kernel = cupy.RawKernel(source, "bump", options)
    for launch in (kernel, cupy.RawModule(code=source + " ", options=options).get_function("bump")):
        launch((1,), (64,), (x,))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kernel((1,), (64,), (x,))
        stream.end_capture().launch()
        stream.synchronize()
    print(int(x[0]))
"""


def test_shares_of_instructions_on_a_full_grid(under_ncu):
    done, report = under_ncu("--inside", "--set", "basic", built_for_this_gpu(PROGRAMS / "two_loops.cu", "-lineinfo"))
    assert regions(report, "instruction_share") == TWO_LOOPS and "x = x * 0.998f + 2;" in done.stderr


def test_the_compilers_subroutines_count_under_their_callers(under_ncu):
    _, report = under_ncu("--inside", "--set", "basic", built_for_this_gpu(PROGRAMS / "remainders.cu", "-lineinfo"))
    assert_remainders(report)


@pytest.mark.parametrize("linking", ["-rdc=false", "-rdc=true"])
def test_lines_and_regions_through_wrappers(under_ncu, linking):
    sources = sorted((PROGRAMS / "wrapped").glob("*.cu"))
    program = built_for_this_gpu(*sources, linking, "-lineinfo", "--extended-lambda")
    assert_wrapped(under_ncu("--inside", "--set", "basic", program)[1])


def test_a_helper_that_is_inlined_several_times_in_a_row(under_ncu):
    program = built_for_this_gpu(PROGRAMS / "adjacent_calls.cu", "-lineinfo")
    assert_adjacent_calls(under_ncu("--inside", "--set", "basic", program)[1])


def test_cupys_lines_are_in_the_python_file(under_ncu):
    need_module("cupy")
    _, report = under_ncu(
        "--inside", "--set", "basic", sys.executable, PROGRAMS / "cupy_kernels.py", env={"CUPY_CACHE_DIR": "cache"}
    )
    assert_cupy_kernels(report)
    assert {line.kernel.name for line in report.kernel_lines} >= {"wave", "length"}


def test_shares_of_cycles_with_one_warp_on_each_multiprocessor(under_nsys):
    program = built_for_this_gpu(PROGRAMS / "two_loops.cu", ON)
    cli("record", "-o", "recorded", program, "sparse")
    assert regions(load("recorded"), "share") == TWO_LOOPS
    assert regions(under_nsys(program, "sparse")[1], "share") == TWO_LOOPS
    assert_passes_lie_in_their_kernel("out.sqlite")


def test_the_matrix_product_keeps_its_result_and_shows_its_fault(under_ncu):
    plain = built_for_this_gpu(EXAMPLES / "matmul.cu", "-lineinfo")
    _, report = under_ncu("--inside", "--set", "basic", "--count", 1, plain)
    assert "b_tile[x][" in report.kernel_lines[0].text
    checksum = run(plain).stdout.splitlines()[0]
    marked = built_for_this_gpu(EXAMPLES / "matmul.cu", ON)
    assert run(marked).stdout.startswith(checksum) and cli("record", "-o", "run", marked).stdout.startswith(checksum)
    assert set(regions(load("run"))) == {"matmul > load tile", "matmul > multiply"}


def test_kokkos_with_cuda():
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "device_regions"
    assert cli("record", "-o", "out", program).stdout == run(program).stdout
    expected = {"range > light > churn", "mdrange > add", "team > league > member", "library > scale"}
    assert expected <= set(regions(load("out")))


def test_cupy_with_a_graph_capture():
    need_module("cupy")
    assert cli("record", "-o", "out", sys.executable, script(CUPY)).stdout == "192\n"
    assert sum(regions(load("out")).values()) == 3 * 2  # launches, and warps


def test_the_launcher_turns_line_tables_on(under_ncu):
    for module in ("cupy", "numba_cuda", "triton"):
        need_module(module)
    _, report = under_ncu("--inside", "--set", "basic", sys.executable, EXAMPLES / "three_frameworks.py")
    with_text = {line.kernel.name for line in report.kernel_lines if line.text}
    assert {"smooth", "clamp", "cupy_sqrt"} <= with_text
