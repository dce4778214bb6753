"""The real CuPy without a GPU. Each launch then fails inside its range, which shows how it is named and that
the range closes. tests/gpu launches for real."""

import json
import sys

import pytest

from support import marked_lines, need_module, python

PRELUDE = """
    import json, pickle, inspect, numpy
    import cupy, cupyx.jit, nvtxbridge

    def names_of(*calls):
        with nvtxbridge.profile() as run:
            for call in calls:
                try:
                    call()
                except Exception:
                    pass
            nvtxbridge.mark("end")
        return [[depth, *node.key, node.count] for depth, node in run.report.walk() if node.key.name != "end" or depth]

    # Borrowed memory needs no device.
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(8, 64, None, 0), 0)
    array = cupy.ndarray((2, 2), "f4", memory)
    early = cupy.ElementwiseKernel("T x", "T y", "y = x", "made_early")
"""


@pytest.fixture(autouse=True)
def _cupy(monkeypatch):
    need_module("cupy")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def evaluate(body):
    done = python(PRELUDE + body)
    assert "nvtxbridge" not in done.stderr.replace(sys.prefix, "")  # CuPy's warnings have its path
    return json.loads(done.stdout)


def test_each_sort_of_launch_gets_one_range_under_its_name():
    expected = {
        "array + array": "cupy_add",
        "cupy.sin(array)": "cupy_sin",
        "early(array)": "made_early",
        "cupy.ReductionKernel('T x', 'T y', 'x', 'a + b', 'y = a', '0', 'my_sum')(array)": "my_sum",
        "cupy.RawKernel('', '_Z5scaleIfEvPT_')((1,), (1,), ())": "void scale<float>(float*)",
        "cupy.fuse(kernel_name='fused')(lambda x: x + x * x)(array)": "fused",
        "cupyx.jit.rawkernel()(names_of)[1, 1](array)": "names_of",
        "cupy.sum(array)": "cupy.sum",
        "array.sort()": "cupy.sort",
        "array @ array": "cupy.matmul",
        "cupy.matmul(array, array)": "cupy.matmul",
        "cupy.linalg.solve(array, array)": "cupy.linalg.solve",
        "cupy.fft.fft(array)": "cupy.fft.fft",
        "cupy.random.rand(3)": "cupy.random.rand",
        "array.get()": "cupy copy to host",
        "cupy.asarray(numpy.ones(3))": "cupy copy to device",
        "cupy.asarray(array)": None,
    }
    found = evaluate(f"""
    nvtxbridge.install("cupy", events="kernel,copy,mark")
    print(json.dumps([names_of(eval("lambda: " + call)) for call in {list(expected)}]))
    """)
    kinds = {name: "copy" if "copy" in name else "kernel" for name in filter(None, expected.values())}
    assert dict(zip(expected, found, strict=True)) == {
        call: [[0, name, kinds[name], 1]] if name else [] for call, name in expected.items()
    }


def test_cupy_looks_the_same_and_uninstall_restores_it():
    found = evaluate("""
    def state():
        return [dict(vars(owner)) for owner in (cupy.ufunc, cupy.RawKernel, cupy.ndarray, cupy.linalg, cupy.random)]

    before, signature = state(), inspect.signature(cupy.linalg.solve)
    nvtxbridge.install("cupy", events="all")
    looks = [inspect.signature(cupy.linalg.solve) == signature, pickle.loads(pickle.dumps(cupy.sort)) is cupy.sort]
    hooks = len(cupy.cuda.memory_hook.get_memory_hooks())
    nvtxbridge.uninstall()
    same = all(old.get(name) is new.get(name) for old, new in zip(before, state()) for name in old | new)
    hooks_left = len(cupy.cuda.memory_hook.get_memory_hooks())
    print(json.dumps([looks, hooks, hooks_left, same, names_of(lambda: array + array)]))
    """)
    assert found == [[True, True], 1, 0, True, []]


def test_each_launch_has_its_line():
    body = """
    nvtxbridge.install("cupy")
    with nvtxbridge.profile() as run:
        for call in (lambda: array + array,  # site: add
                     lambda: cupy.sum(array)):  # site: sum
            try:
                call()
            except Exception:
                pass
    print(json.dumps({row.name: row.site.line for row in run.report.rows if row.kind == "kernel"}))
    """
    found, lines = evaluate(body), marked_lines("app.py")
    assert found == {"cupy_add": lines["add"], "cupy.sum": lines["sum"]}


def test_each_way_to_wait_is_one_fence():
    found = evaluate("""
    nvtxbridge.install("cupy")
    device, stream, runtime = cupy.cuda.Device(0), cupy.cuda.Stream.null, cupy.cuda.runtime
    waits = lambda: device.synchronize(), lambda: stream.synchronize(), lambda: runtime.deviceSynchronize()
    print(json.dumps(names_of(*waits)))
    """)
    names = ["Device.synchronize", "Stream.synchronize", "runtime.deviceSynchronize"]
    assert sorted(found) == [[0, f"cupy.cuda.{name}", "fence", 1] for name in names]
