"""CuPy. It has no launch hook, so its kernel types and its ways into NVIDIA's libraries are wrapped.

Every wrapper is `outermost`: a launch belongs to the first of them that the program called, and to no other.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cupy

import nvtxbridge

if TYPE_CHECKING:
    from nvtxbridge.connectors.cupy_sources import Sources

# These reach CUB, Thrust or cuBLAS, or launch from compiled code, past the kernel types' __call__.
ARRAY_METHODS = """all any argmax argmin argpartition argsort cumprod cumsum dot max mean min nonzero partition prod ptp
    sort std sum var""".split()
FUNCTIONS = {
    "cupy": """argsort argwhere bincount count_nonzero cumprod cumsum einsum histogram inner lexsort nanargmax nanargmin
        nancumprod nancumsum nanmax nanmean nanmin nanprod nansum outer sort tensordot unique vdot""",
    "cupy.linalg": "cholesky det eig eigh eigvals eigvalsh inv lstsq pinv qr slogdet solve svd",
    "cupy.fft": "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn",
    "cupyx.scipy.fft": "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn",
    "cupyx.scipy.linalg": "lu lu_factor lu_solve solve_triangular",
}
# Modules of which every public function is a thin layer over a library call.
THIN_MODULES = ("cupy.random", "cupy.cublas", "cupyx.cusparse", "cupyx.cusolver", "cupyx.lapack")
# The libraries' own bindings name what came by no wrapped function, such as one imported before install().
BINDINGS = ("cublas", "curand", "cusolver", "cusparse")
LAUNCHES_NOTHING = re.compile(
    r"^(_|check|create|destroy|[gs]et|reset|default_rng|seed|is_|available|Sp(Mat|Vec|MM|SM)Descr|DnMatDescr)"
    r"|[bB]ufferSize|[cC]reate|[dD]estroy|[GS]et[A-Z]|[GS]et$"
)


def attach(bridge: nvtxbridge.Bridge) -> None:
    if int(cupy.__version__.partition(".")[0]) < 13:
        raise nvtxbridge.Error(f"CuPy {cupy.__version__} is not supported; it needs 13 or later")

    bridge.skip_frames_of("cupyx", "cupy_backends")

    def wait() -> None:
        stream = cupy.cuda.get_current_stream()
        if not stream.is_capturing():
            stream.synchronize()

    wrap = functools.partial(bridge.wrap, wait=wait, outermost=True)
    sources = None
    if bridge.wants("lines") and not cupy.cuda.runtime.is_hip:
        from nvtxbridge.connectors.cupy_sources import Sources

        sources = Sources()
    _wrap_kernels(bridge, wrap, sources)
    _wrap_libraries(bridge, wrap)
    wrap(cupy.ndarray, "get", name="cupy copy to host", kind="copy")
    wrap(cupy.ndarray, "set", name="cupy copy to device", kind="copy")
    wrap(cupy._core, "array", name="cupy copy to device", kind="copy", unless=cupy.ndarray)
    _wrap_waits(bridge)
    bridge.follow_captures(cupy.cuda.stream._BaseStream, "begin_capture", "end_capture")
    _look_inside(bridge, wait, sources)
    bridge.wrap(cupy.cuda.compiler, "_compile_module_with_cache", name="compile cupy kernel", kind="compile")
    if bridge.wants("memory"):
        _count_memory(bridge)


def _wrap_kernels(bridge: nvtxbridge.Bridge, wrap: Any, sources: "Sources | None") -> None:
    def name_of(kernel: Any) -> str:
        if sources:
            bridge.guard(sources.remember)(kernel)
        return str(kernel.name)

    core = cupy._core
    for kernel_type in (
        cupy.ufunc,
        cupy.ElementwiseKernel,
        cupy.ReductionKernel,
        cupy.RawKernel,
        core._reduction._SimpleReductionKernel,
        core.fusion.Fusion,
        core.new_fusion.Fusion,
    ):
        wrap(kernel_type, "__call__", name=name_of)
    wrap(cupy.cuda.Function, "__call__", name="cupy.cuda.Function")  # it keeps no name

    def jit_name(kernel: Any) -> str:
        return bridge.function_name(kernel, lambda kernel: kernel._func)

    def wrap_jit(module: ModuleType) -> None:
        wrap(module._JitRawKernel, "__call__", name=jit_name)

    bridge.when_imported("cupyx.jit._interface", wrap_jit)


def _wrap_waits(bridge: nvtxbridge.Bridge) -> None:
    fence = functools.partial(bridge.wrap, kind="fence", outermost=True)
    fence(cupy.cuda.Device, "synchronize", name="cupy.cuda.Device.synchronize")
    fence(cupy.cuda.stream._BaseStream, "synchronize", name="cupy.cuda.Stream.synchronize")
    fence(cupy.cuda.Event, "synchronize", name="cupy.cuda.Event.synchronize")
    for function in ("deviceSynchronize", "eventSynchronize", "streamSynchronize"):
        fence(cupy.cuda.runtime, function, name=f"cupy.cuda.runtime.{function}")


def _launching(owner: object) -> list[str]:
    return [
        name
        for name, member in vars(owner).items()
        if callable(member) and not isinstance(member, type) and not LAUNCHES_NOTHING.search(name)
    ]


def _wrap_libraries(bridge: nvtxbridge.Bridge, wrap: Any) -> None:
    def wrap_all(owner: object, prefix: str, names: Iterable[str]) -> None:
        for name in names:
            if hasattr(owner, name):
                wrap(owner, name, name=f"{prefix}.{name}")

    def on_import(module: str, prefix: str, names: str | None = None) -> None:
        bridge.when_imported(
            module, lambda found: wrap_all(found, prefix, names.split() if names else _launching(found))
        )

    def wrap_generator(generator: type) -> None:
        wrap_all(generator, "cupy.random", _launching(generator))

    def wrap_plans(cufft: ModuleType) -> None:
        for plan in (cufft.Plan1d, cufft.PlanNd, cufft.XtPlanNd):
            wrap_all(plan, f"cufft.{plan.__name__}", ["fft"])

    wrap_all(cupy.ndarray, "cupy", ARRAY_METHODS)
    wrap(cupy.ndarray, "__matmul__", name="cupy.matmul")
    wrap(type(cupy.matmul), "__call__", name=lambda gufunc: "cupy.matmul" if gufunc is cupy.matmul else None)
    wrap_generator(cupy.random.RandomState)
    bridge.when_imported(
        "cupy.random._bit_generator",
        lambda module: wrap(module._cuRANDGenerator, "__init__", name="cupy.random.BitGenerator"),
    )
    bridge.when_imported("cupy.random._generator_api", lambda module: wrap_generator(module.Generator))
    for module, names in FUNCTIONS.items():
        on_import(module, module, names)
    for module in THIN_MODULES:
        on_import(module, module)
    for library in BINDINGS:
        on_import(f"cupy_backends.cuda.libs.{library}", library)
    on_import("cupy.cuda.thrust", "thrust", "argsort lexsort sort")
    on_import("cupy.cuda.cub", "cub", "device_histogram device_reduce device_scan device_segmented_reduce")
    bridge.when_imported("cupy.cuda.cufft", wrap_plans)


def _look_inside(bridge: nvtxbridge.Bridge, wait: Callable[[], object], sources: "Sources | None") -> None:
    @bridge.guard
    def read_regions(module: Any) -> None:
        def address_of(variable: str) -> int:
            with contextlib.suppress(cupy.cuda.driver.CUDADriverError):  # it does not include the header
                return int(module.get_global_var(variable))
            return 0

        bridge.read_device_regions(address_of, wait)

    def compile_module(original: Any, source: str, options: tuple[str, ...] = (), *args: Any, **kwargs: Any) -> Any:
        if sources:
            source = bridge.guard(sources.saved)(source) or source
            options = options if {"-lineinfo", "--generate-line-info"} & set(options) else (*options, "-lineinfo")
        module = original(source, options, *args, **kwargs)
        if hasattr(module, "get_global_var") and any("NVTXBRIDGE_DEVICE" in text for text in (source, *options)):
            read_regions(module)
        return module

    bridge.intercept(cupy.cuda.compiler, "_compile_module_with_cache", compile_module)


def _count_memory(bridge: nvtxbridge.Bridge) -> None:
    pool = cupy.get_default_memory_pool()

    class Sampler(cupy.cuda.MemoryHook):
        name = f"nvtxbridge-{id(bridge)}"

        @bridge.guard
        def malloc_postprocess(self, *, device_id: int, **_: object) -> None:
            with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):  # as after a fork
                if device_id == cupy.cuda.runtime.getDevice():  # the pool answers only for that one
                    bridge.counter(f"memory cupy pool {device_id}", pool.used_bytes())

        free_postprocess = malloc_postprocess

    hooks = cupy.cuda.memory_hook.get_memory_hooks()  # this thread's, whichever thread uninstalls
    hooks[Sampler.name] = Sampler()
    bridge.on_uninstall(lambda: hooks.pop(Sampler.name, None))
