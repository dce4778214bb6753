import sys

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, as_json, by_line, cli, counts, marked_lines, need_module, need_path, script
from support.sites import SOURCE, assert_three_lambdas

pytestmark = pytest.mark.gpu

WRAPPED = PROGRAMS / "wrapped_launches.cpp"
CUPY = """
    import cupy

    x = cupy.ones(1000)
    for step in range(4):
        y = x + x  # site: always
        if step % 2:
            y = y + x  # site: odd
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.add(x, x, y)  # site: captured
        graph = stream.end_capture()
        for _ in range(5):
            graph.launch()
        stream.synchronize()
"""


def test_kokkos_with_cuda(under_nsys, under_ncu):
    program = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / SOURCE.stem
    cli("record", "-o", "recorded", "--events", "all", program)
    under_nsys("--events", "all", program)
    assert_three_lambdas("recorded")
    assert_three_lambdas("out.sqlite")
    _, report = under_ncu("--kernel", f"{SOURCE.name}:{marked_lines(SOURCE)['second']}", program)
    assert counts(report, "for") == {"sweep": 5}


def test_cupy_and_a_replayed_node(under_nsys):
    need_module("cupy")
    lines = marked_lines(app := script(CUPY))
    under_nsys(sys.executable, app)
    runs = {row.site.line: row.gpu_count for row in load("out.sqlite", by="line").rows if row.name == "cupy_add"}
    assert runs == {lines["always"]: 4, lines["odd"]: 2, lines["captured"]: 5}


def test_ncu_profiles_one_line_of_python(under_ncu):
    need_module("cupy")
    app = script(CUPY)
    _, report = under_ncu("--kernel", f"app.py:{marked_lines(app)['odd']}", sys.executable, app)
    assert counts(report, "kernel") == {"cupy_add": 2}


def test_pytorchs_backward_thread_has_the_forwards_line(under_nsys):
    need_module("torch")
    app = script("""
        import torch

        x = torch.ones(4, device="cuda", requires_grad=True)
        y = x.sin()  # site: forward
        y.sum().backward()
    """)
    under_nsys(sys.executable, app)
    assert by_line("out.sqlite", "SinBackward0") == {marked_lines(app)["forward"]: 1}


def test_wrappers_and_instances_with_cuda(under_nsys, under_ncu):
    program, lines = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / WRAPPED.stem, marked_lines(WRAPPED)

    def profiled(choice):
        _, report = under_ncu("--kernel", choice, "--count", 13, program)
        return counts(report, "for"), {row.full_name for row in report.rows if row.kind == "region"}

    assert profiled("flux {flux<1>}")[0] == {"flux": 12}  # by its symbol, since no lines are saved yet
    under_nsys(program)
    (flux,) = (row for row in as_json("out.sqlite")["ranges"] if row["name"] == "flux")
    assert {(each["name"], each["line"]) for each in flux["instances"]} == {
        (f"flux {{flux<{n}>}}", lines["flux"]) for n in range(3)
    }
    assert profiled("flux {flux<2>}") == ({"flux": 12}, {"fluxes", "flux<2>"})
    assert profiled(f"{WRAPPED.name}:{lines['edges']}")[0] == {"edges": 12}
