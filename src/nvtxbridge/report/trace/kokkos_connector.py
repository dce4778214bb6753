"""Other people's ranges are regions, but the innermost ones of Kokkos Tools' own connector are kernels."""

import numpy as np

from nvtxbridge.report.model.keys import is_kokkos_kernel
from nvtxbridge.report.model.process import ROOT
from nvtxbridge.report.trace import nesting
from nvtxbridge.report.trace.arrays import EARLIEST, NONE, Flags, present
from nvtxbridge.report.trace.tables import KERNEL, Role, Trace

_NEARLY_ALL = 0.9


def _has_global_fences(trace: Trace, is_kokkos: Flags) -> bool:
    """With those, each kernel's range waits for the GPU after the launch."""
    kernels, waits = trace.work[is_kokkos & (trace.work.owner != NONE)], trace.calls[trace.calls.role == Role.WAIT]
    around = nesting.innermost(trace, waits.thread, waits.start)
    last_wait = np.full(len(trace.ranges), EARLIEST)
    np.maximum.at(last_wait, around[around != NONE], waits.start[around != NONE])
    return len(kernels) > 0 and bool(np.mean(last_wait[kernels.owner] > kernels.launched) >= _NEARLY_ALL)


def recognise_kernels(trace: Trace) -> None:
    candidates = {style.key for style in trace.styles.values() if style.domain == "" and style.key.kind == "region"}
    if trace.process.from_bridge or not candidates:
        return
    paths, work = trace.paths, trace.work
    is_kokkos = trace.work_where(lambda name: is_kokkos_kernel(name.label or b""))
    if not is_kokkos.any() and not any(path.key.name.startswith("Kokkos::") for path in paths):
        return
    parents = {paths[path.parent].key for path in paths if path.parent != ROOT and path.key.kind == "region"}
    of_others = work.owner[(work.sort == KERNEL) & ~is_kokkos & (work.owner != NONE)]
    launch_others = {paths[path].key for path in present(trace.path_of(of_others))}
    kernels = {key: key._replace(kind="kernel") for key in candidates - parents - launch_others}
    paths.rename(kernels)
    trace.styles = {code: style._replace(key=kernels.get(style.key, style.key)) for code, style in trace.styles.items()}
    trace.process.source.has_tool_fences = _has_global_fences(trace, is_kokkos)
