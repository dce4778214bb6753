"""nvtxbridge/device.h with real compilers: Kokkos on the CPU, and nvcc and NVRTC as far as they go without a GPU."""

import re
import shutil
from pathlib import Path

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.symbols.cubins import Cubin
from support import EXAMPLES, PROGRAMS, as_json, built_once, cli, marked_lines, need_module, need_program, python, run
from support.device import INCLUDE, ON, cuda_program, is_within, nvcc, passes_and_spans, regions

QUARTER = 'a <quarter> & "more"'
EXPECTED = {
    "range > light": 384,
    "range > light > churn": 384,
    f"range > {QUARTER}": 48,
    f"range > {QUARTER} > churn": 24,
    "mdrange > add": 64,
    "mdrange > add > churn": 64,
    "team > league": 8,
    "team > league > member": 64,
    "library > scale": 64,
}


@pytest.fixture(scope="session")
def program(kokkos_34):
    compiler = [need_program("g++"), "-std=c++14", "-O2", "-g", "-isystem/usr/include/trilinos", INCLUDE, ON]
    with built_once("device") as (folder, is_due):
        if is_due:
            library = folder / "libscale.so"
            run(*compiler, "-shared", "-fPIC", PROGRAMS / "device_regions_library.cpp", "-o", library)
            run(*compiler, PROGRAMS / "device_regions.cpp", library, "-ltrilinos_kokkoscore", "-o", folder / "app")
    return folder / "app"


def test_each_region_is_under_the_kernel_that_ran_it(program):
    done = cli("record", "-o", "out", program)
    report = load("out")
    assert regions(report) == EXPECTED and done.stdout == run(program).stdout != ""
    shares, cycles = regions(report, "share"), regions(report, "cycles")
    assert shares["range > light"] + shares[f"range > {QUARTER}"] == pytest.approx(1)
    assert shares["library > scale"] == 1 and 0 < cycles["range > light > churn"] < cycles["range > light"]
    assert not any(source.synced for source in report.sources)
    line = marked_lines(PROGRAMS / "device_regions.cpp")["light"]
    assert re.search(
        rf"^Inside range:\nregion .*\nlight +384 .* device_regions.cpp:{line}\n  churn ", done.stderr, re.M
    )
    tree = cli("report", "out", "--format", "tree", "--steps", "all").stdout
    assert re.search(r"^team +for +1 .*\n  league +inside +8 .*100.0%\n    member +inside +64 ", tree, re.M)
    (member,) = as_json("out", "--filter", "team")["device_regions"][1:]
    assert member.items() >= {"kernel": "team", "name": "member", "inside": ["league"], "count": 64}.items()


def test_under_nsys(program, nsys):
    cli("nsys", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "-o", "out", program)
    assert regions(load("out.nsys-rep")) == EXPECTED
    assert {event["args"]["kernel"] for event in passes_and_spans("out.nsys-rep")[0]} == {
        "range",
        "mdrange",
        "team",
        "library",
    }


def test_the_trace_has_one_launch_of_each_kernel(program):
    cli("record", "-o", "out", program)
    passes, spans = passes_and_spans("out")
    first = {span["name"]: span for span in sorted(spans, key=lambda span: -span["ts"])}
    assert all(is_within(event, first[event["args"]["kernel"]]) for event in passes)
    assert [sum(event["name"] == name for event in passes) for name in ("light", QUARTER, "league")] == [64, 16, 8]
    assert any("only the first passes" in note for note in load("out").notes)


def test_ranks_add_up_and_a_kernel_without_a_range_goes_by_its_line(program, mpirun):
    run(*mpirun, "-n", 2, shutil.which("nvtxbridge"), "record", "-o", "out", "--exclude", "library", program)
    found = regions(load("out"))
    assert found["range > light"] == 768 and found["lambda at device_regions_library.cpp:7 > scale"] == 128


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_it_needs_no_linking_and_gives_no_warning(compiler, standard):
    source = (
        '#include <nvtxbridge/device.h>\nint main() { NVTXBRIDGE_DEVICE_REGION("a"); NVTXBRIDGE_DEVICE_REGION("b"); }'
    )
    Path("app.cpp").write_text(source)
    warnings = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wundef", "-Werror"]
    for flags in ([], [ON]):
        run(need_program(compiler), f"-std={standard}", *warnings, INCLUDE, *flags, "app.cpp", "-o", "app")
        run("./app")
    cli("record", "-o", "out", "./app")
    assert regions(load("out")) == {"main > a": 1, "main > a > b": 1}


def test_without_the_flag_the_sass_is_identical():
    source = (EXAMPLES / "matmul.cu").read_text()

    def sass(text, *flags):
        Path("matmul.cu").write_text(text)
        nvcc("-cubin", *flags, "matmul.cu", "-o", "matmul.cubin")
        return run(cuda_program("nvdisasm"), "--print-code", "matmul.cubin").stdout

    plain = sass(re.sub(r".*(NVTXBRIDGE_DEVICE_REGION|nvtxbridge/device.h).*", "", source))
    assert "FFMA" in plain and sass(source) == plain and "CLOCKLO" in sass(source, ON)


@pytest.mark.parametrize("linking", ["-rdc=false", "-rdc=true"])
def test_several_cuda_units_link_and_run_without_a_gpu(linking, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    unit = """#include <nvtxbridge/device.h>
    inline __host__ __device__ void both() { NVTXBRIDGE_DEVICE_REGION("both"); }
    template <class F> __global__ void call(F f) { NVTXBRIDGE_DEVICE_REGION("call"); f(); }
    void %s() { call<<<1, 1>>>([] __host__ __device__ { NVTXBRIDGE_DEVICE_REGION("lambda"); both(); }); both(); }
    """
    Path("one.cu").write_text(unit % "one")
    Path("two.cu").write_text(unit % "two" + "void one(); int main() { one(); two(); }")
    nvcc(ON, linking, "--extended-lambda", "one.cu", "two.cu", "-o", "app")
    cli("record", "-o", "out", "./app")
    assert regions(load("out")) == {"both > both": 2}


def test_cupy_compiles_it_with_lines_and_its_table_is_read(plain_host):
    """All is real but the loading of the module, which needs a GPU."""
    need_module("cupy")
    done = python(
        f"""
        import ctypes, pathlib, cupy, nvtxbridge
        from cupy.cuda import compiler
        ctypes.CDLL({str(plain_host.folder / "libcuda.so.1")!r})
        table = ctypes.create_string_buffer(2 << 20)

        class Module:
            def load(self, cubin):
                pathlib.Path("module.cubin").write_bytes(cubin)

            def get_global_var(self, name):
                assert b"\\0%b\\0" % name.encode() in pathlib.Path("module.cubin").read_bytes()
                return ctypes.addressof(table)

            def _set_mapping(self, mapping): ...

        class Stream:
            is_capturing = lambda self: False
            synchronize = lambda self: print("waits", flush=True)

        compiler.function = type("function", (), dict(Module=Module))
        compiler._get_arch_for_options_for_nvrtc = lambda arch=None: ("-arch=sm_90", "cubin")
        cupy.cuda.get_current_stream = Stream
        nvtxbridge.install("cupy")

        def launch():
            try:
                cupy.RawKernel("", "kernel")((1,), (1,), ())
            except Exception:
                pass

        with nvtxbridge.profile() as run:
            launch()
            print("compiles", flush=True)
            source = "#include <nvtxbridge/device.h>\\n"
            source += '__global__ void f(int *x) {{ NVTXBRIDGE_DEVICE_REGION("a"); ++*x; }}'
            compiler._compile_module_with_cache(source, ({INCLUDE!r}, {ON!r}), arch="90")
            launch()
        nvtxbridge.uninstall()
        print(run.report.sources[0].synced)
        """,
        env={"CUPY_CACHE_DIR": "cache", "NVTXBRIDGE_LINE_TABLES": 1, "CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.stdout.split() == ["compiles", "waits", "waits", "True"], done.stderr
    (saved,) = Path("cache").absolute().glob("sources/*/f.cu")
    chains = Cubin(Path("module.cubin").read_bytes()).code("_Z1fPi").chains
    assert {chain[-1][:2] for chain in chains} == {(str(saved), 2)}
    assert "__global__" in saved.read_text().splitlines()[1]


def test_each_region_reads_the_clock_twice():
    nvcc(ON, "-cubin", PROGRAMS / "two_loops.cu", "-o", "loops.cubin")
    assert run(cuda_program("nvdisasm"), "loops.cubin").stdout.count("CLOCKLO") == 4
