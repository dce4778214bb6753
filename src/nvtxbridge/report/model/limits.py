"""Works out a row's distance from the hardware's limit, from the best evidence that covers most of its time."""

from nvtxbridge.report.model import studies
from nvtxbridge.report.model.devices import MEMORY
from nvtxbridge.report.model.hardware import FEWEST_SAMPLES, Bound, Usage
from nvtxbridge.report.model.keys import Key
from nvtxbridge.report.model.measures import Row

WORK, STUDY, SAMPLES = "work", "ncu", "metrics"
"""The sources of a figure."""
_MOST = 0.8
# No kernel reaches a peak. These are a little less than what the best ones do reach.
_REACHABLE = {MEMORY: 0.8, "fp32": 0.7, "fp64": 0.7} | dict.fromkeys(("tf32", "fp16", "bf16", "fp8", "int8"), 0.65)


def _set(row: Row, source: str, shares: list[tuple[str, Bound]]) -> bool:
    covered_ns = sum(bound.ns for _, bound in shares)
    if not covered_ns or covered_ns < _MOST * (row.device_work_ns if source == WORK else row.gpu_ns or 0):
        return False
    row.of_limit = round(sum(bound.best_ns for _, bound in shares) / covered_ns, 4)
    row.limited_by = max(shares, key=lambda share: sum(b.ns for name, b in shares if name == share[0]))[0]
    row.limit_source = source
    return True


def _add_samples(row: Row, sampled: list[Usage]) -> list[tuple[str, Bound]]:
    units, ns = (MEMORY, studies.ISSUE, studies.TENSOR), sum(usage.ns for usage in sampled)
    if ns and ns >= _MOST * (row.gpu_ns or 0):
        means = (round(100 * sum(each.activity.mean(unit) * each.ns for each in sampled) / ns, 1) for unit in units)
        row.bandwidth_percent, row.issue_percent, row.tensor_percent = means
    busiest = [max(units, key=usage.activity.mean) for usage in sampled]
    return [(unit, Bound(u.ns, u.ns * u.activity.mean(unit))) for unit, u in zip(busiest, sampled, strict=True)]


def _add_fill(row: Row) -> None:
    kernels = row.kernels or {}
    ns = sum(usage.ns for usage in kernels.values())
    if not ns or ns < _MOST * (row.gpu_ns or 0):
        return
    row.gpu_fill = round(sum(usage.filled_ns for usage in kernels.values()) / ns, 4)
    kernel, usage = max(kernels.items(), key=lambda entry: entry[1].ns)
    is_small = usage.filled_ns < 0.9 * usage.ns * kernel.occupancy.share
    row.fill_limited_by = "grid" if is_small else kernel.occupancy.limited_by


def describe(row: Row, known: dict[str, list[studies.Study]] | None = None) -> None:
    """`known` has Nsight Compute's studies, by symbol."""
    if work := row.work:
        row.flops, row.moved_bytes = (work.flops or None, work.bytes or None) if work.is_whole else (None, None)
    row.of_limit = row.limited_by = row.limit_source = None
    kernels, label = row.kernels or {}, Key(row.instance_of or row.name, row.kind)
    if known:
        found = {each: studies.matching(known, label, each, kernels[each], "shape" in row.part) for each in kernels}
        row.studies = {kernel: study for kernel, study in found.items() if study and study.busy}
    _add_fill(row)
    sampled = _add_samples(row, [usage for usage in kernels.values() if usage.activity.samples >= FEWEST_SAMPLES])
    studied = [(s.busiest, Bound(kernels[k].ns, kernels[k].ns * s.of_limit)) for k, s in (row.studies or {}).items()]
    modelled = [(limit.name.removesuffix(" tensor"), bound) for limit, bound in (row.bounds or {}).items()]
    for source, shares in ((WORK, modelled), (STUDY, studied), (SAMPLES, sampled)):
        if _set(row, source, shares):
            return


def is_reached(limit: str, share: float) -> bool:
    return share >= _REACHABLE.get(limit, _REACHABLE[MEMORY])


def is_at_limit(row: Row) -> bool:
    return is_reached(row.limited_by or "", row.of_limit or 0)
