"""Where the lines of CuPy's kernels point under `ncu --inside`. The real CuPy writes their source, and the real NVRTC
compiles it. Only the GPU is missing, so the programs ask for the compilation that a launch would cause."""

import textwrap
from pathlib import Path

import pytest

from nvtxbridge import _sources
from nvtxbridge.report.readers.ncu import origins
from nvtxbridge.report.symbols import inlining
from nvtxbridge.report.symbols.cubins import Cubin
from support import marked_lines, need_module, python, script

WITHOUT_A_GPU = """
    import contextlib, pathlib, cupy, nvtxbridge
    from cupy._core import _kernel, _reduction
    from cupy.cuda import compiler

    class Module:
        def load(self, cubin):
            pathlib.Path(f"{len(list(pathlib.Path().glob('*.cubin')))}.cubin").write_bytes(cubin)

        def _set_mapping(self, mapping): ...

    compiler.function = type("function", (), dict(Module=Module))
    compiler._get_arch_for_options_for_nvrtc = lambda arch=None: ("-arch=sm_90", "cubin")
    nvtxbridge.install("cupy")

    def raw(source):
        compiler._compile_module_with_cache(source, (), arch="90")

    def generated(kernel):
        with nvtxbridge.profile(), contextlib.suppress(Exception):
            kernel()
        array = _kernel._ArgInfo(1, cupy.ndarray, cupy.dtype("f4"), 1, True, True)
        indexer = _kernel._ArgInfo(2, cupy._core._carray.Indexer, None, 1, True, True)
        types = _kernel._TypeMap((("T", cupy.dtype("f4")), ("IndexT", cupy.dtype("i4"))))
        if isinstance(kernel, cupy.ElementwiseKernel):
            source = _kernel._get_elementwise_kernel_code(
                (array, array, indexer), types, kernel.params, kernel.operation, kernel.name, kernel.preamble
            )
        else:
            stride = _kernel._ArgInfo(3, cupy._core._scalar.CScalar, cupy.dtype("i4"), 0, True, True)
            source = _reduction._ReductionKernel_get_cached_function_code(
                1, 1, kernel._params, (array, array, indexer, indexer, stride), types, kernel.name, 512, "T", "0",
                kernel.map_expr, kernel.reduce_expr, kernel.post_map_expr, kernel.preamble, (),
            )
        with contextlib.suppress(TypeError):  # it has compiled when it refuses the stand-in
            cupy._core.core.compile_with_cache(source, arch="90")
"""


@pytest.fixture
def compiled():
    """Runs a program, and gives the lines of each module that it compiles."""
    need_module("cupy")

    def place_of(site):
        site, text = origins.of(_sources.read(site.file)).get(site.line, (site, None))
        assert text is None or text == Path(site.file).read_text().split("\n")[site.line - 1].strip()
        return Path(site.file).name, site.line

    def lines_of(cubin):
        module = Cubin(cubin.read_bytes())
        (chains,) = (module.code(function).chains for function in module.sizes)
        return set(map(place_of, map(inlining.Lines(chains).of, chains)))

    def run(source):
        script(WITHOUT_A_GPU, "no_gpu.py")
        environment = {"CUPY_CACHE_DIR": "cache", "NVTXBRIDGE_LINE_TABLES": 1, "CUDA_VISIBLE_DEVICES": ""}
        assert "nvtxbridge:" not in python("from no_gpu import *\n" + textwrap.dedent(source), env=environment).stderr
        return [lines_of(cubin) for cubin in sorted(Path().glob("*.cubin"))]

    return run


def marked(*names, file="app.py"):
    return {(file, marked_lines(file)[name]) for name in names}


def test_raw_kernels_however_their_source_is_written(compiled):
    script(
        '''
        HELPER = """
        __device__ float wave(float x) {
            return sinf(x) * 3;  // site: helper
        }
        """
        ''',
        "kernels.py",
    )
    plain, formatted, adjacent, joined, variant = compiled(r'''
        import kernels, string, textwrap

        raw("""\
        extern "C" __global__ void plain(float *x) {

            x[threadIdx.x] *= 2;  // site: plain
        }""")

        factor, kind = 3, "float"
        raw(textwrap.dedent(f"""
            __global__ void formatted({kind} *x) {{
                x[0] = x[1] * {factor};  // site: three
                x[2] = x[3] * {factor + 1};  // site: four
            }}"""))
        raw(
            "__global__ void adjacent(float *x) {\n"
            "    x[0] += 1;\n\n    x[4] += 2;\n"  # site: both
            "    x[8] = sqrtf(x[9]);\n"  # site: root
            "}"
        )
        raw(kernels.HELPER + string.Template("""
            __global__ void joined($kind *x) {
                x[threadIdx.x] = wave(x[0]);  // site: joined
            }""").substitute(kind=kind))
        raw("""\
        extern "C" __global__ void plain(float *x) {

            x[threadIdx.x] *= 5;  // site: variant
        }""")
    ''')
    for found, name in ((plain, "plain"), (variant, "variant")):
        assert found == {("app.py", marked_lines("app.py")[name] + step) for step in (-2, 0, 1)}
    assert marked("three", "four") < formatted and marked("both", "root") < adjacent
    assert marked("joined") | marked("helper", file="kernels.py") < joined
    assert {file for file, _ in formatted | adjacent | joined} == {"app.py", "kernels.py"}


def test_the_code_that_cupy_adds_counts_under_the_line_that_makes_the_kernel(compiled):
    first, second, long, reduction = compiled('''
        generated(cupy.ElementwiseKernel("T x", "T y", "y = x", "first"))  # site: first
        generated(cupy.ElementwiseKernel("T x", "T y", "y = x", "second"))  # site: second
        generated(cupy.ElementwiseKernel(  # site: made
            "T x", "T y",
            """
            T square = x * x;  // site: square
            y = damp(square) + x;  // site: sum
            """,
            preamble="__device__ float damp(float x) { return expf(-x); }",  # site: preamble
        ))
        generated(cupy.ReductionKernel(  # site: length
            "T x", "T y",
            "sin(x)",  # site: map
            "a + b",  # site: reduce
            "y = sqrt(a)",  # site: root
            "0", "length",
        ))
    ''')
    assert (first, second) == (marked("first"), marked("second"))
    assert long == marked("made", "square", "sum", "preamble")
    assert reduction == marked("length", "map", "reduce", "root")


def test_a_source_with_no_single_place_keeps_the_lines_of_its_copy(compiled):
    Path("kernel.cu").write_text("__global__ void read(float *x) { x[0] *= 2; }")
    found = compiled("""
        one = "__global__ void twice(float *values) { values[threadIdx.x] *= 2; }"
        other = "__global__ void twice(float *values) { values[threadIdx.x] *= 2; }"
        raw(other)
        raw(open("kernel.cu").read())
    """)
    assert found == [{("twice.cu", 1)}, {("read.cu", 1)}]
