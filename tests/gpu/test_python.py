import contextlib
import json
import os
import sqlite3
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import EXAMPLES, PROGRAMS, cli, counts, need_module, python, row, script, tree
from support.nsys_stats import ONLY_THE_BRIDGE, assert_kernel_times_agree

pytestmark = pytest.mark.gpu

OWN_KERNELS = [
    "cupy_sin",
    "squared",
    "sum_of_squares",
    "fill",
    "void scale<float>(float*)",
    "fused",
    "fused_reduction",
    "jitted",
]
LIBRARIES = [
    "cupy.sum",
    "cupy.sort",
    "cupy.cumsum",
    "cupy.matmul",
    "cupy.linalg.solve",
    "cupy.fft.fft",
    "cupy.random.rand",
]


@pytest.fixture(autouse=True)
def _cupy():
    need_module("cupy")


def test_a_mixed_workload_is_named_once(under_ncu):
    done, report = under_ncu(sys.executable, PROGRAMS / "cupy_mixed.py")
    kernels = counts(report)
    outside = kernels.get("(outside any range)", 0)
    print(f"{outside} of {sum(kernels.values())} kernels are outside any range")
    assert outside <= 0.02 * sum(kernels.values()) and done.stdout == "result: 3.0 True\n"
    assert set(OWN_KERNELS + LIBRARIES) <= set(kernels) and any(name.startswith("cupyx.cusparse.") for name in kernels)
    assert not [path for path in tree(report) if " > " in path]


def test_kernel_times_copies_and_memory_under_nsys(nsys, under_nsys):
    done, report = under_nsys(ONLY_THE_BRIDGE, "--events", "all", sys.executable, PROGRAMS / "cupy_mixed.py")
    assert_kernel_times_agree(nsys, "out.sqlite", report)
    assert row(report, "cupy copy to device").gpu_copy_ns > 0 and row(report, "cupy copy to host").gpu_copy_ns > 0
    assert counts(report, "compile") and [kernels for name, kernels in counts(report).items() if name == "fill"] == [1]
    assert "nvtxbridge: the cupy" not in done.stderr


def test_numba_cuda_and_triton_carry_their_python_names(under_ncu):
    need_module("numba_cuda"), need_module("triton")
    _, report = under_ncu(sys.executable, EXAMPLES / "three_frameworks.py")
    assert {name: counts(report)[name] for name in ("smooth", "clamp", "cupy_sqrt")} == {
        "smooth": 10,
        "clamp": 10,
        "cupy_sqrt": 10,
    }


def test_an_awkward_name_under_a_users_own_range(under_ncu):
    app = script("""
        import cupy, nvtx, nvtxbridge

        class Plugin:
            @nvtxbridge.hookimpl
            def nvtxbridge_rename(self, name):
                return "a/b, c@d [x]" if name == "cupy_sin" else None

        nvtxbridge.register(Plugin())
        with nvtx.annotate("the user's own"):
            values = cupy.ones(100)
            for _ in range(3):
                cupy.cos(cupy.sin(values))
    """)
    assert counts(under_ncu("-t", "nvtx", "--kernel", "a/b, c@d [x]", sys.executable, app)[1]) == {"a/b, c@d [x]": 3}


def test_sync_spans_the_kernel_and_spares_a_capture():
    done = python("""
        import cupy, nvtxbridge
        source = 'extern "C" __global__ void spin() { for (auto start = clock64(); clock64() - start < 100000000;); }'
        spin, values = cupy.RawKernel(source, "spin"), cupy.ones(8)
        spin((1,), (1,), ()), values + 1
        nvtxbridge.install("cupy", output="out", sync=True, events="all")
        spin((1,), (1,), ())
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            values += 1
            stream.end_capture().launch()
            stream.synchronize()
        print(float((values * cupy.ones((1000, 1)))[0, 0]))
    """)
    report = load("out")
    assert (
        done.stdout == "2.0\n"
        and row(report, "spin").total_ns > 20e6
        and report.counters["memory cupy pool 0"].max > 64000
    )


def test_a_block_under_a_waiting_profiler(under_nsys):
    app = script("""
        import cupy, nvtxbridge
        values = cupy.sin(cupy.ones(8))
        with nvtxbridge.profile():
            cupy.cos(values).get()
        cupy.tan(values)
    """)
    assert counts(under_nsys("-c", "cudaProfilerApi", sys.executable, app)[1], "kernel") == {"cupy_cos": 1}


def test_the_doctor_runs_a_kernel(ncu, nsys, gpu):
    parts = {part["name"]: part for part in json.loads(cli("doctor", "--json").stdout)["parts"]}
    assert {parts[name]["status"] for name in ("driver", "a kernel through ncu", "a range through nsys")} == {"ok"}
    assert gpu in parts["GPU"]["version"]
    hidden = json.loads(cli("doctor", "--json", env={"CUDA_VISIBLE_DEVICES": ""}, status=1).stdout)
    assert [part["name"] for part in hidden["parts"] if part["status"] == "fault"] == ["GPU"]


def test_sync_waits_for_numba_cuda_and_triton():
    need_module("numba_cuda"), need_module("triton")
    for folder, flags in (("launches", []), ("kernels", ["--sync"])):
        cli("record", "-o", folder, *flags, sys.executable, EXAMPLES / "three_frameworks.py", "strided")
    launches, kernels = load("launches"), load("kernels")
    assert row(kernels, "smooth").min_ns > 3 * row(launches, "smooth").min_ns
    assert row(kernels, "clamp").count == 10 and row(kernels, "clamp").min_ns > row(launches, "clamp").min_ns


def kernel_time(export):
    """XLA replays a step as a CUDA graph, which nsys may time as a whole."""
    with contextlib.closing(sqlite3.connect(export)) as database:
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        timed = tables & {"CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"}
        return sum(database.execute(f"select total(end - start) from {table}").fetchone()[0] for table in timed)


def test_a_jax_training_step_has_its_name(under_nsys):
    need_module("jax")
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    _, report = under_nsys("-c", "cudaProfilerApi", sys.executable, PROGRAMS / "jax_training.py", env=variables)
    named = sum(row.gpu_ns for row in report.rows if row.kind == "kernel") / kernel_time("out.sqlite")
    print(f"{named:.2%} of the kernel time has a function's or an operation's name")
    assert counts(report, "kernel") == {"train_step": 10, "jax.add": 10} and not counts(report, "compile")
    assert 0.99 <= named <= 1


def test_cuda_core_kernels_have_their_names_and_sync_spares_a_capture(under_nsys):
    need_module("cuda.core")
    done, report = under_nsys("--sync", sys.executable, PROGRAMS / "cuda_core_app.py")
    assert "result: 2.0" in done.stdout and counts(report, "kernel") == {"spin": 1, "void bump<float>(float*)": 2}
    assert row(report, "spin").total_ns > row(report, "spin").gpu_ns > 20e6 and counts(report, "compile")


@pytest.mark.parametrize("package", ["numba", "numba_cuda_mlir"])
def test_a_numba_kernel_is_marked_once_though_cuda_core_launches_it(under_nsys, package):
    need_module("numba_cuda" if package == "numba" else package)
    done, report = under_nsys("--sync", sys.executable, PROGRAMS / "numba_cuda_app.py", package)
    assert "result: 3.0" in done.stdout and counts(report, "kernel") == {"bump": 3} and row(report, "bump").gpu_ns
    assert [(name.partition("(")[0], count) for name, count in counts(report, "compile").items()] == [
        ("compile bump", 1)
    ]
    assert "the program goes on" not in done.stderr and "connector" not in done.stderr


def test_warp_kernels_have_their_names(under_nsys):
    need_module("warp")
    done, report = under_nsys("--sync", sys.executable, PROGRAMS / "warp_app.py", env={"WARP_CACHE_PATH": "cache"})
    assert counts(report, "kernel") == {"bump": 3, "tiled": 1, "square": 1, "square backward": 1}
    assert "gradient [8. 8. 8. 8.]" in done.stdout and row(report, "square backward").gpu_ns


def test_triton_leaves_inductor_its_static_launcher_and_syncs_beside_a_capture():
    need_module("triton"), need_module("torch")
    done = python(
        """
        import nvtxbridge, torch, triton, triton.language as tl
        from torch._inductor.runtime.triton_heuristics import StaticTritonCompileResult
        from torch._inductor.codecache import PyCodeCache

        @triton.jit
        def bump(values):
            tl.store(values, tl.load(values) + 1)

        nvtxbridge.install("triton", output="out", sync=True)
        values, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
        bump[(1,)](values)
        with torch.cuda.graph(graph):
            bump[(1,)](values)
        graph.replay()
        print(torch.compile(lambda values: values * 2 + 1)(values)[0].item())
        kernels = [member for module in PyCodeCache.modules for member in vars(module).values()]
        results = [result for kernel in kernels for result in getattr(kernel, "compile_results", [])]
        print({isinstance(result, StaticTritonCompileResult) for result in results})
    """,
        env={"TORCHINDUCTOR_CACHE_DIR": Path("cache").absolute(), "TORCHINDUCTOR_COMPILE_THREADS": 1},
    )
    assert done.stdout == "5.0\n{True}\n" and counts(load("out"), "kernel") == {"bump": 2}


SPIN = """
    import cupy, nvtxbridge, numpy
    source = 'extern "C" __global__ void spin() { for (auto start = clock64(); clock64() - start < 100000000;); }'
    spin = cupy.RawKernel(source, "spin")
    %s
    for index, wait in enumerate(waits):
        wait()  # its first call may load code
        with nvtxbridge.region(f"way {index}"):
            spin((1,), (1,), ())
            wait()
"""
WAITS = {
    "cupy": """event, values = cupy.cuda.Event(), cupy.ones(())
    waits = [lambda: cupy.cuda.Device().synchronize(), lambda: cupy.cuda.get_current_stream().synchronize(),
             lambda: cupy.cuda.runtime.deviceSynchronize(), lambda: (event.record(), event.synchronize()),
             lambda: float(values), lambda: values.item(), lambda: bool(values), lambda: cupy.asnumpy(values)]""",
    "numba_cuda": """from numba import cuda
    event, values = cuda.event(), cuda.to_device(numpy.ones(4))
    waits = [lambda: cuda.synchronize(), lambda: cuda.default_stream().synchronize(),
             lambda: (event.record(), event.synchronize()), lambda: values.copy_to_host(), lambda: values[0]]""",
    "cuda.core": """import cuda.core
    device = cuda.core.Device(); device.set_current()
    waits = [lambda: device.sync(), lambda: device.default_stream.sync(),
             lambda: device.default_stream.record().sync()]""",
}


@pytest.mark.parametrize("framework", WAITS)
def test_every_wait_is_marked_once(framework):
    need_module(framework)
    cli("record", "-o", "out", sys.executable, script(SPIN % WAITS[framework]))
    report = load("out")
    ways = [node for depth, node in report.walk() if depth == 0 and node.key.name.startswith("way")]
    waits = [[child for child in way.children.values() if child.key.kind in ("fence", "copy")] for way in ways]
    assert ways and [[wait.count for wait in found] for found in waits] == [[1]] * len(ways)
    assert all(wait.total_ns > 20e6 and not wait.children for (wait,) in waits)
    assert row(report, "spin").launch_only


def test_jax_waits_pmap_and_a_region_inside_jit(under_nsys):
    need_module("jax")
    app = script("""
        import jax, jax.numpy as jnp, numpy, nvtxbridge

        @jax.jit
        def step(x):
            with nvtxbridge.region("inside"):
                return (x @ x).sum()

        def double(x):
            return x * 2

        x, mapped = jnp.ones((8192, 8192)), jax.pmap(double)
        step(x).block_until_ready()
        for index, wait in enumerate([jax.block_until_ready, float, numpy.asarray, jax.device_get, str]):
            with nvtxbridge.region(f"way {index}"):
                wait(step(x))
        mapped(jnp.ones((1, 4))), mapped(jnp.ones((1, 4)))
    """)
    _, report = under_nsys(sys.executable, app, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    ways = [node for depth, node in report.walk() if depth == 0 and node.key.name.startswith("way")]
    assert [sum(child.count for child in way.children.values() if child.key.kind == "fence") for way in ways] == [1] * 5
    assert counts(report)["double"] == 2 and counts(report)["inside"] == 0 < report["inside"].gpu_ns


def test_two_triton_kernels_of_one_name_have_two_rows(under_nsys):
    need_module("triton"), need_module("torch")
    for name, step in (("first", 1), ("second", 2)):
        kernel = f"""
            import triton, triton.language as tl

            @triton.jit
            def kernel(values):
                tl.store(values, tl.load(values) + {step})
        """
        script(kernel, f"{name}.py")
    app = script("""
        import first, second, torch
        values = torch.zeros(1, device="cuda")
        for module in (first, second, second, first, second):
            module.kernel[(1,)](values)
    """)
    kernels = counts(under_nsys(sys.executable, app)[1], "kernel")
    assert {name: count for name, count in kernels.items() if "kernel" in name} == {
        "first.kernel": 2,
        "second.kernel": 3,
    }


def test_no_report_holds_a_variable(nsys, under_nsys, under_ncu):
    token = os.urandom(12).hex()
    app = script("import cupy, os; print(len(os.environ['MY_TOKEN']), cupy.ones(4).sum())")
    for profile in (under_nsys, under_ncu):
        done, report = profile(sys.executable, app, env={"MY_TOKEN": token})
        assert done.stdout.startswith("24 4.0\n") and counts(report)["cupy.sum"]
    assert not [file for file in Path().glob("out.*") if token.encode() in file.read_bytes()]
