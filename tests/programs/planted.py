"""Python programs that each have one fault, and their fixed twins: `planted.py FAULT [fixed]`."""

import sys
import time

import nvtxbridge


def work_on_the_host(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def warmed_up(cells):
    """A field, and a kernel that takes `sweeps` times as long as the shortest."""
    import cupy

    source = "for (int sweep = 0; sweep < sweeps; sweep++) value = 0.999 * value + 1"
    advance, field = cupy.ElementwiseKernel("int32 sweeps", "float64 value", source, "advance"), cupy.zeros(cells)
    advance(1, field)
    field[:1].get()
    return field, advance


def launch_bound(fixed):
    """The twin replays the same launches as a graph."""
    import cupy

    field, advance = warmed_up(256)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        if fixed:
            stream.begin_capture()
            for _ in range(100):
                advance(100, field)
            graph = stream.end_capture()
        for _ in range(15):
            if fixed:
                graph.launch()
            for _ in range(0 if fixed else 100):
                advance(100, field)
        stream.synchronize()


def sync_in_loop(fixed):
    field, advance = warmed_up(1 << 22)
    for step in range(100):
        advance(4000, field)
        if not fixed or step == 99:
            field[:1].get()
        work_on_the_host(0.001)


def allocation_in_loop(fixed):
    """Without CuPy's pool, each temporary array is a cudaMalloc and a cudaFree."""
    import cupy

    if not fixed:
        cupy.cuda.set_allocator(None)
    field, advance = warmed_up(1 << 22)
    for _ in range(100):
        advance(1000, field.copy())
    field[:1].get()


def innocent(_):
    """What resembles a fault, and is none."""
    field, advance = warmed_up(1 << 22)
    with nvtxbridge.region("the host is the slow one"):
        for _ in range(120):
            advance(1, field)
            work_on_the_host(0.001)
            field[:1].get()
    with nvtxbridge.region("the wait is short beside the kernel"):
        for _ in range(30):
            advance(20000, field)
            field[:1].get()
    with nvtxbridge.region("the arrays are kept"):
        return [field.copy() for _ in range(60)]


def recompilation(fixed):
    """A function that is defined in the loop is compiled on every step. Three signatures are no fault."""
    import numba

    def scale(value):
        return 2 * value

    kept = numba.njit(scale)
    for step in range(12):
        (kept if fixed else numba.njit(scale))((1, 1.0, 1j)[step % 3] if fixed else 1)


globals()[sys.argv[1].replace("-", "_")](len(sys.argv) > 2)
