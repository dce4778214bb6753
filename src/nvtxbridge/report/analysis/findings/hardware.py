"""The findings about kernels that stay far from the hardware's limit."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nvtxbridge.report.analysis.findings.evidence import OFTEN, Evidence, Run
from nvtxbridge.report.model import instances, limits, studies
from nvtxbridge.report.model.devices import MEMORY, registers_for_more_blocks
from nvtxbridge.report.model.hardware import FEWEST_SAMPLES, Kernel, Usage
from nvtxbridge.report.model.keys import Site
from nvtxbridge.report.model.matrix_kernels import units_of
from nvtxbridge.report.model.measures import Row
from nvtxbridge.report.model.report import Report
from nvtxbridge.report.model.summary import regrouped
from nvtxbridge.report.model.units import duration, size

_LEAST_SHARE = 0.04
_BEST = 0.9  # of a peak
_LOW_OCCUPANCY, _IDLE, _IDLE_TENSOR = 0.26, 0.5, 0.1
_ALIKE_REGISTERS, _ALIKE_GRID, _SLOWER = 8, 0.05, 1.2
_SHORTEST_PRODUCT_NS = 50_000
_GAIN_OF_TF32, _GAIN_OF_ALIGNMENT = 0.85, 0.7
_TF32_SWITCHES = {
    ("torch", False): 'Call torch.set_float32_matmul_precision("high"), or use bfloat16.',
    ("torch", True): "Leave torch.backends.cudnn.allow_tf32 on, or use bfloat16.",
    ("jax", False): "Use the default precision, or bfloat16.",
    ("cupy", False): "Set CUPY_TF32=1, or use float16.",
}
_CUPY_REDUCTIONS = {
    f"cupy.{name}" for name in "sum prod mean var std min max argmin argmax all any count_nonzero nansum".split()
}
_WASTES = {
    studies.UNCOALESCED: (
        "{:.0%} of the sectors that it reads and writes hold bytes that it does not use.",
        "Let neighbouring threads access neighbouring addresses, by swapping the indices or the layout.",
    ),
    studies.BANK_CONFLICTS: (
        "{:.0%} of its passes through shared memory are repeats, since threads of a warp hit one bank.",
        "Pad each row of the tile by one element, or swap its indices.",
    ),
    studies.SPILLS: (
        "{:.0%} of its traffic goes to local memory, which holds spilled registers and indexed arrays.",
        "Allow it more registers than {registers}, keep fewer values alive, or unroll the loops over its arrays.",
    ),
}


class _Use(NamedTuple):
    """One kernel under one name."""

    row: Row
    kernel: Kernel
    usage: Usage
    is_after_the_steps: bool

    @property
    def study(self) -> studies.Study | None:
        return (self.row.studies or {}).get(self.kernel)


def _rows(report: Report) -> list[Row]:
    if not any(path.totals.kernels for path in report.paths):
        return []
    return [row for row in regrouped(instances.split(report), "name") if row.kernels and row.kind != "compile"]


class Kernels:
    def __init__(self, run: Run) -> None:
        self._run = run
        rows, later = _rows(run.report), list[Row]()
        if rows and run.steps.marker and run.steps.after_ns >= _LEAST_SHARE * run.running_ns:
            known, began_ns = {row.key for row in rows}, max(source.began_ns for source in run.report.sources)
            others = (row for row in _rows(run.whole) if row.key not in known and (row.gpu_count or 0) >= OFTEN)
            later = [row for row in others if row.gpu_first and row.gpu_first[0] >= began_ns]
        self.uses = [
            _Use(row, *entry, is_later)
            for is_later, some in ((False, rows), (True, later))
            for row in some
            for entry in (row.kernels or {}).items()
        ]

    def time(self, ns: float) -> str:
        return self._run.time(ns / self._run.processes)

    def evidence(self, use: _Use, text: str, ns: float, site: Site | None = None) -> Iterator[Evidence]:
        """Takes the time that all processes would save. Nsight Compute's own times are of no whole run."""
        run, ns = self._run, ns / self._run.processes
        whole_ns = run.running_ns + run.steps.after_ns * use.is_after_the_steps or run.report.whole_ns
        if ns >= _LEAST_SHARE * whole_ns > 0:
            if use.is_after_the_steps:
                text = f"It runs after the steps, where this costs {duration(ns)}. {text}"
            yield Evidence(use.row.name, text, ns, site or use.row.site, saving=0 if use.is_after_the_steps else None)


def _by_row(uses: list[_Use], saving: Callable[[_Use], float]) -> Iterator[tuple[_Use, float]]:
    """For each row: the use that would save the most, and what all of them would."""
    groups = collections.defaultdict(list)
    for use in uses:
        if (ns := saving(use)) > 0:
            groups[id(use.row)].append((ns, use))
    return ((max(own, key=lambda entry: entry[0])[1], sum(ns for ns, _ in own)) for own in groups.values())


def _for_more_blocks(use: _Use) -> str:
    """The caller of a library does not choose the grid."""
    if "_1C11_" in use.kernel.mangled:
        return "cuDNN's batch norm has one block for each channel in this layout. Use channels_last."
    if use.row.name in _CUPY_REDUCTIONS:
        return (
            "Along an axis, CuPy's reductions get at most one block for each result. "
            "Reduce each slice on its own without axis=, or write a sum as a matrix product."
        )
    return "Launch more blocks, batch several calls into one, or run independent ones on streams of their own."


def small_grid(kernels: Kernels) -> Iterator[Evidence]:
    for use, ns in _by_row(kernels.uses, lambda use: use.usage.unfilled_ns):
        ns = min(ns, (use.row.gpu_ns or 0) * (1 - (use.row.of_limit or 0) / _BEST))
        blocks, available = use.usage.mean_blocks, use.kernel.device.multiprocessors
        uses = f"{blocks:.0f} of" if 2 * blocks <= available else "at most half of"
        remedy = _for_more_blocks(use)
        text = f"Its launches use {uses} the GPU's {available} multiprocessors, while nothing else runs. {remedy}"
        yield from kernels.evidence(use, text, ns)


def _measured_idleness(use: _Use) -> tuple[float, str] | None:
    """How busy its busiest unit is, if that is little."""
    activity, study = use.usage.activity, use.study
    if study:
        busy = study.busy
    elif activity.samples >= FEWEST_SAMPLES:
        busy = {unit: activity.mean(unit) for unit in (MEMORY, studies.ISSUE, studies.TENSOR)}
    else:
        return None
    most = max(busy.values())
    is_idle = most < _IDLE and busy[studies.TENSOR] < _IDLE_TENSOR
    return (most, f"and no unit that was measured is more than {most:.0%} busy") if is_idle else None


def _faster_sibling(use: _Use, uses: list[_Use]) -> _Use | None:
    """An instance of the same template that needs a few registers less, and so fits in once more."""

    def is_alike(other: _Use) -> bool:
        own, theirs = use.kernel.config, other.kernel.config
        return (
            other.row.instance_of == use.row.instance_of
            and (theirs.threads, other.usage.times) == (own.threads, use.usage.times)
            and 0 < own.registers - theirs.registers <= _ALIKE_REGISTERS
            and other.kernel.occupancy.blocks > use.kernel.occupancy.blocks
            and abs(other.usage.blocks / use.usage.blocks - 1) <= _ALIKE_GRID
        )

    slowest = (
        max(filter(is_alike, uses), key=lambda other: other.usage.ns, default=None) if use.row.instance_of else None
    )
    return slowest if slowest and use.usage.ns >= _SLOWER * slowest.usage.ns else None


def low_occupancy(kernels: Kernels) -> Iterator[Evidence]:
    """A good matrix kernel has a low occupancy on purpose."""
    for use in kernels.uses:
        (_, mangled, device, config), usage, (blocks, share, cause) = use.kernel, use.usage, use.kernel.occupancy
        if share > _LOW_OCCUPANCY or usage.mean_blocks < 2 * blocks * device.multiprocessors:
            continue
        if units_of(mangled).is_matrix_kernel or limits.is_at_limit(use.row):
            continue
        gain, fewer = 1.0, registers_for_more_blocks(device, config)
        needs, remedy = f"{size(config.shared_bytes)} of shared memory", "Use less of it, or more threads in a block."
        if cause == "registers" and fewer:
            gain, needs = 1 / (blocks + 1), f"{config.registers} registers a thread"
            remedy = f"With {fewer}, one more would fit. Keep fewer values alive, or set launch bounds."
        elif cause != "shared memory":
            continue
        if sibling := _faster_sibling(use, kernels.uses):
            gain = min(gain, 1 - sibling.usage.ns / usage.ns)
            proof = f"and it takes {usage.ns / sibling.usage.ns:.1f} times as long as an instance that fits more"
        elif idleness := _measured_idleness(use):
            gain, proof = min(gain, 1 - idleness[0] / _BEST), idleness[1]
        else:
            continue
        text = (
            f"With {needs}, a multiprocessor holds only {blocks} of its blocks ({share:.0%} of the warps), {proof}. "
            f"{remedy}"
        )
        yield from kernels.evidence(use, text, gain * usage.ns)


def _gain_of_tensor_cores(use: _Use, without_shapes: float) -> float:
    """Short products gain nothing, since their time is mostly the launch's."""
    if known := (use.row.products or {}).get(use.kernel.mangled):
        return use.usage.ns * (1 - known.fast_ns / known.ns)
    return without_shapes * use.usage.ns * (use.usage.ns >= _SHORTEST_PRODUCT_NS * use.usage.times)


def _with_most_to_gain(uses: list[_Use], without_shapes: float) -> tuple[_Use, float, int] | None:
    """Also gives what all of them would save, and their time."""
    gain = functools.partial(_gain_of_tensor_cores, without_shapes=without_shapes)
    uses = [use for use in uses if not use.is_after_the_steps and gain(use) > 0]
    if not uses:
        return None
    # A forward operator is the one whose line the author knows.
    worst, _ = max(_by_row(uses, gain), key=lambda entry: (not entry[0].row.key.is_backward_node, entry[1]))
    return worst, sum(map(gain, uses)), sum(use.usage.ns for use in uses)


def no_tensor_cores(kernels: Kernels) -> Iterator[Evidence]:
    """A library may choose a plain kernel for an odd shape although TF32 is allowed. Other kernels then show that."""
    units = [(use, units_of(use.kernel.mangled)) for use in kernels.uses]
    has_tf32 = {own.is_convolution for _, own in units if own.is_tf32 and own.uses_tensor_cores}
    plain = [use for use, own in units if own.could_use_them and own.is_convolution not in has_tf32]
    if found := _with_most_to_gain([use for use in plain if use.kernel.device.peak("tf32")], _GAIN_OF_TF32):
        worst, saved_ns, ns = found
        is_convolution = units_of(worst.kernel.mangled).is_convolution
        remedy = _TF32_SWITCHES.get((worst.row.framework, is_convolution), "Allow TF32, or use a 16-bit type.")
        text = (
            f"{'Convolutions' if is_convolution else 'Matrix products'} in float32 take {kernels.time(ns)} "
            f"and leave the tensor cores idle. {remedy} Either changes the rounding."
        )
        yield from kernels.evidence(worst, text, saved_ns)
    if found := _with_most_to_gain([use for use, own in units if own.is_misaligned], _GAIN_OF_ALIGNMENT):
        worst, saved_ns, ns = found
        known = (worst.row.products or {}).get(worst.kernel.mangled)
        cause = f"rows of {known.odd_size:,} elements" if known and known.odd_size else "the rows of a matrix"
        text = (
            f"Matrix products take {kernels.time(ns)} in kernels that hardly use the tensor cores, because "
            f"{cause} are not aligned to 16 bytes. Pad them to a multiple of 64, which may change the rounding."
        )
        yield from kernels.evidence(worst, text, saved_ns)


def _waste(code: str, kernels: Kernels) -> Iterator[Evidence]:
    """Nobody can change a library's matrix kernel."""

    def saving(use: _Use) -> float:
        wastes = use.study.wastes if use.study and not units_of(use.kernel.mangled).is_matrix_kernel else {}
        return use.usage.ns * wastes[code].saving if code == next(iter(wastes), None) else 0

    for use, ns in _by_row(kernels.uses, saving):
        assert use.study
        text = " ".join(_WASTES[code]).format(use.study.wastes[code].part, registers=use.kernel.config.registers)
        yield from kernels.evidence(use, text, ns, use.study.lines.get(code))


DETECTORS: dict[str, Callable[[Kernels], Iterator[Evidence]]] = {
    "no-tensor-cores": no_tensor_cores,
    "small-grid": small_grid,
    "low-occupancy": low_occupancy,
    **{code: functools.partial(_waste, code) for code in _WASTES},
}
