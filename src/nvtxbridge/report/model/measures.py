"""The table of measures. Each figure is declared once, as an attribute of `Totals` or `Row`.

The attribute's name is its JSON field. Merging, sorting, JSON, CSV, the table and the page all follow the declaration.
"""

# ruff: noqa: RUF009 (`stored` and `described` return dataclass fields)

import dataclasses
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from nvtxbridge import _native
from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import decode
from nvtxbridge.report.model.balance import Balance
from nvtxbridge.report.model.hardware import Bound, Kernel, Limit, Products, Usage, Work, added, by_key
from nvtxbridge.report.model.histogram import Histogram
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.studies import Study

T = TypeVar("T")


class Measure(NamedTuple):
    unit: str | None
    """`ns`, `bytes`, `count`, `percent`, `share` (of 1), `rank` or `text`; None for one not shown."""
    title: str = ""
    """Its column on the page, if it has one."""
    columns: str = ""
    """Its columns in the terminal, each as `layout:position:heading`; see `Report.layout`. A narrow terminal drops
    those that end in `?`, from the right."""
    sort: str = ""
    """Its name for --sort."""
    always: bool = False
    """JSON has it even where it is null."""
    merge: Callable[[list[Any]], Any] | None = None
    """Makes one value of several, none of which is None."""
    inclusive: bool = False
    """A range has it for the ranges inside too, so one that runs inside itself counts it once."""


def stored(merge: Callable[[list[Any]], Any], unit: str | None = None, default: Any = None, **traits: Any) -> Any:
    """A figure that readers fill in."""
    return field(default=default, metadata={"measure": Measure(unit, merge=merge, **traits)})


def described(unit: str, **traits: Any) -> Any:
    """A figure that a row gets once its totals are known."""
    return field(default=None, metadata={"measure": Measure(unit, **traits)})


class derived(Generic[T]):
    """A figure that follows from others."""

    def __init__(self, compute: Callable[[Any], T], unit: str, **traits: Any) -> None:
        self.compute, self.measure = compute, Measure(unit, **traits)

    def __get__(self, totals: object, owner: type) -> T:
        return self.compute(totals)


class Recurrence(NamedTuple):
    """When a path's calls took place, summed over the threads that have it."""

    threads: int
    first_ns: int
    """The length of the first call."""
    span_ns: int
    """From the end of the first call to the end of the last."""

    @staticmethod
    def merged(parts: "list[Recurrence]") -> "Recurrence":
        return Recurrence(*map(sum, zip(*parts, strict=True)))


class Runs(NamedTuple):
    times: int
    ns: int


def _mean(total: int | None, count: int | None) -> float | None:
    return total / count if count and total is not None else None


def _percentile(totals: "Totals", percent: int) -> int | None:
    if not totals.durations or totals.min_ns is None or totals.max_ns is None:
        return None
    # The extremes are exact, and a bucket's middle may lie beyond them.
    if totals.count == 1 or (percent == 99 and totals.count < 100):
        return totals.max_ns
    return min(max(round(totals.durations.percentile(percent) or 0), totals.min_ns), totals.max_ns)


def _gpu_percentile(totals: "Totals", percent: int) -> int | None:
    if totals.gpu_first and totals.gpu_count == 1:
        return totals.gpu_first[1]
    if not totals.gpu_durations:
        return None
    # A bucket's middle may lie beyond the only run in it.
    return min(round(totals.gpu_durations.percentile(percent) or 0), totals.gpu_ns or 0)


@dataclass(slots=True, kw_only=True)
class Totals:
    """A figure is None where the input has none of its sort."""

    count: int = stored(
        sum,
        "count",
        0,
        title="Count",
        columns="host:1:count gpu:1:count ncu:1:kernels",
        sort="count",
        always=True,
    )
    gpu_count: int | None = stored(sum, "count", title="GPU runs", columns="gpu:2:runs?", inclusive=True)
    """How often it ran on the GPU: the calls that launched work, and the replays of a graph that captured one."""
    gpu_ns: int | None = stored(
        sum, "ns", title="GPU kernels", columns="gpu:3:gpu ncu:2:gpu", sort="gpu", inclusive=True
    )
    """Kernels and graphs launched in the range, or in a range inside it. NCCL's count only for a collective."""
    gpu_mean_ns = derived(
        lambda t: _mean(t.gpu_ns or None, t.gpu_count),
        "ns",
        title="GPU kernels per run",
        columns="gpu:6:gpu/call? ncu:4:mean",
    )
    gpu_copy_ns: int | None = stored(sum, "ns", title="GPU copies", columns="gpu:4:copies", inclusive=True)
    """As gpu_ns, for copies and fills."""
    gpu_communication_ns: int | None = stored(
        sum, "ns", title="GPU communication", columns="gpu:11:nccl", inclusive=True
    )
    """NCCL's kernels inside it. That includes their wait for other ranks."""
    collective_ns: int | None = stored(sum, inclusive=True)
    """The part of gpu_ns that is NCCL's."""
    gpu_self_ns: int | None = stored(sum, "ns")
    """Kernels and graphs for which this is the innermost range."""
    total_ns: int | None = stored(
        sum,
        "ns",
        title="Host time",
        columns="host:2:total gpu:10:host",
        sort="total",
        always=True,
        inclusive=True,
    )
    self_ns: int | None = stored(sum, "ns", title="Host self", columns="host:4:self?", sort="self", always=True)
    communication_ns: int | None = stored(sum, "ns", title="Host communication", inclusive=True)
    """The part of total_ns that went into calls of MPI, and into waits for Gloo."""
    nested_ns: int | None = stored(sum)
    """The host time of its calls inside itself, which total_ns leaves out."""
    mean_ns = derived(
        lambda t: _mean(t.total_ns and t.total_ns + (t.nested_ns or 0), t.count),
        "ns",
        title="Host mean",
        sort="mean",
        always=True,
    )
    min_ns: int | None = stored(min, "ns", title="Host min", sort="min", always=True)
    max_ns: int | None = stored(max, "ns", title="Host max", sort="max", always=True)
    bytes: int = stored(sum, "bytes", 0, title="Copied", always=True)

    first: tuple[int, int] | None = stored(min)
    """The earliest call: its start in ns since 1970, and its duration."""
    durations: Histogram | None = stored(Histogram.merged)
    first_ns = derived(lambda t: t.first and t.first[1], "ns", title="Host first", columns="host:5:first?")
    p50_ns = derived(lambda t: _percentile(t, 50), "ns", title="Host p50", columns="host:6:p50?")
    p99_ns = derived(lambda t: _percentile(t, 99), "ns", title="Host p99", columns="host:7:p99?")
    gpu_first: tuple[int, int] | None = stored(min, inclusive=True)
    gpu_durations: Histogram | None = stored(Histogram.merged, inclusive=True)
    """Of each run's kernel time, as gpu_count counts runs."""
    gpu_first_ns = derived(
        lambda t: t.gpu_first and t.gpu_first[1], "ns", title="GPU kernel first", columns="gpu:7:first?"
    )
    gpu_p50_ns = derived(lambda t: _gpu_percentile(t, 50), "ns", title="GPU kernel p50", columns="gpu:8:p50?")
    gpu_p99_ns = derived(lambda t: _gpu_percentile(t, 99), "ns", title="GPU kernel p99", columns="gpu:9:p99?")
    recurrence: Recurrence | None = stored(Recurrence.merged)
    uploaded_bytes: int | None = stored(sum)
    """From the host to a GPU, by the range itself."""
    waiting_ns: int | None = stored(sum)
    """The part of self_ns in which a call of CUDA waited for the GPU."""
    reallocations: int | None = stored(sum)
    """For the initialization of a View: how many of its calls followed a free."""
    symbols: dict[str, Runs] | None = stored(by_key(added))
    """For a kernel range: the GPU's kernels that it launched itself, by their own names."""
    work: Work | None = stored(Work.merged, inclusive=True)
    bounds: dict[Limit, Bound] | None = stored(by_key(added), inclusive=True)
    """Its GPU time that has a model of its work, by the limit that holds for it."""
    kernels: dict[Kernel, Usage] | None = stored(by_key(Usage.merged))
    products: dict[str, Products] | None = stored(by_key(Products.merged))
    """These two are of what it launched itself. The second goes by mangled names."""

    def add(self, other: "Totals") -> None:
        for name, merge, value in zip(_STORED, _MERGES, _stored_values(other), strict=True):
            if value is not None:
                own = getattr(self, name)
                setattr(self, name, value if own is None else merge([own, value]))

    @property
    def device_ns(self) -> int:
        return (self.gpu_ns or 0) + (self.gpu_copy_ns or 0)

    @property
    def device_work_ns(self) -> int:
        """As it counts for the ranges around it."""
        return self.device_ns - (self.collective_ns or 0)

    @property
    def host_work_ns(self) -> int | None:
        return self.total_ns and self.total_ns - (self.communication_ns or 0)

    @property
    def cost_ns(self) -> int:
        """Its GPU time, if the input has GPU times, and else its host time."""
        return (self.total_ns or 0) if self.gpu_ns is None else self.device_ns


def shared_ns(ns: int, in_helpers_ns: int | None) -> int:
    """The part of a time that its share counts: that of the main processes, unless only helpers have any."""
    return ns - in_helpers_ns if in_helpers_ns and in_helpers_ns < ns else ns


def _of_balance(name: str) -> Callable[["Row"], Any]:
    return lambda row: getattr(row.balance, name) if row.balance else None


def _in_a_step(row: "Row") -> float | None:
    """A region or a fence that has no GPU work keeps its host time."""
    return _mean(row.cost_ns if row.kind in KERNEL_KINDS else row.cost_ns or row.total_ns or 0, row.steps)


def _metric(name: str, title: str, position: int) -> derived[float | None]:
    column = f"ncu:{position}:{title.lower()}?"
    return derived(lambda row: row.metrics.get(name), "percent", title=title, columns=column)


@dataclass(slots=True, kw_only=True)
class Row(Totals):
    """One name and kind, over all inputs."""

    name: str
    kind: str
    framework: str = ""
    label: bytes | None = field(default=None, repr=False)
    """What the program called it, where that is not the name."""
    inside: str | None = None
    """Only for `Report.kernels`: the range around the launch."""
    site: Site | None = None
    """The costliest of its call sites."""
    site_count: int = 0
    own_lines: tuple[Site, ...] = ()
    """If the site is in an installed package: the user's lines that led there."""
    modules: tuple[str, ...] = ()
    """For a compiled kernel: all the modules that it computes."""
    instances: tuple[str, ...] = ()
    """For a filter: the names that a table gives the label's kernels."""
    instance_of: str | None = None
    """In a table: the label that this row is one kernel of."""
    part: dict[str, Any] = field(default_factory=dict)
    """Which line, rank, process or thread this row is for, in a report that was split by one."""
    sampled: bool = False
    """Its figures cover only the launches that `every` marked."""
    synced: bool = False
    """Its host times include the wait for the GPU."""
    launch_only: bool = False
    """Its host times are those of a kernel's launches, which return before the work is done."""
    balance: Balance | None = None
    """Only with several ranks."""
    rank_counts: dict[int, int] = field(default_factory=dict, repr=False)
    rank_work: dict[int, int] | None = field(default=None, repr=False)
    """FLOP or, for a row that has none, bytes."""
    metrics: dict[str, float] = field(default_factory=dict)
    studies: dict[Kernel, Study] | None = field(default=None, repr=False)
    """These two are from Nsight Compute."""

    flops: int | None = described("count", title="FLOP")
    moved_bytes: int | None = described("bytes", title="Moved")
    of_limit: float | None = described("share", title="Of limit")
    limited_by: str | None = described("text")
    limit_source: str | None = described("text")
    bandwidth_percent: float | None = described("percent", title="Bandwidth")
    issue_percent: float | None = described("percent", title="Issue")
    tensor_percent: float | None = described("percent", title="Tensor")
    gpu_fill: float | None = described("share")
    fill_limited_by: str | None = described("text")
    """docs/limits.md defines these, and limits.py works them out."""

    whole_ns: int = field(default=0, repr=False)
    """What `share` is a share of; see `Report.whole_ns`."""
    steps: int = field(default=0, repr=False)
    """How many steps its figures add up, in a report of steps."""
    steady: "Row | None" = field(default=None, repr=False)
    """In a report of the whole run: its figures in the steady steps."""
    in_backward_ns: int | None = field(default=None, repr=False)
    cost_in_helpers_ns: int | None = field(default=None, repr=False)
    inner_kernels: Totals | None = field(default=None, repr=False)
    """For a kernel range: the times of other kernel ranges inside it."""
    inner_symbols_ns: int = field(default=0, repr=False)
    """For a kernel range: the GPU time of a graph's nodes inside it that have rows of their own."""

    share = derived(
        lambda row: shared_ns(row.cost_ns, row.cost_in_helpers_ns) / row.whole_ns if row.whole_ns else None,
        "share",
        title="Share",
        columns="host:3:share gpu:5:share ncu:3:share",
    )
    compute_percent = _metric("compute_percent", "Compute", 5)
    memory_percent = _metric("memory_percent", "Memory", 6)
    occupancy_percent = _metric("occupancy_percent", "Occupancy", 7)
    rank_clock = derived(_of_balance("clock"), "text", columns="ranks:1:clock?")
    rank_min_ns = derived(_of_balance("min_ns"), "ns", columns="ranks:2:min?")
    rank_mean_ns = derived(_of_balance("mean_ns"), "ns", columns="ranks:3:mean")
    rank_max_ns = derived(_of_balance("max_ns"), "ns", columns="ranks:4:max")
    rank_lost_ns = derived(
        _of_balance("lost_ns"), "ns", title="Lost to imbalance", columns="ranks:5:lost", sort="imbalance"
    )
    imbalance = derived(_of_balance("imbalance"), "share", title="Imbalance", columns="ranks:6:imbalance?")
    slowest_rank = derived(_of_balance("slowest_rank"), "rank", title="Slowest rank", columns="ranks:7:slowest")
    helper_ns = derived(lambda row: row.cost_in_helpers_ns, "ns", title="In helpers")
    step_ns = derived(lambda row: _in_a_step(row.steady or row), "ns", title="Per step")
    forward_ns = derived(lambda row: None if row.in_backward_ns is None else row.cost_ns - row.in_backward_ns, "ns")
    backward_ns = derived(lambda row: row.in_backward_ns, "ns")

    @property
    def key(self) -> Key:
        return Key(self.name, self.kind)

    @property
    def is_communication(self) -> bool:
        return bool(self.collective_ns) or self.key.is_communication

    @property
    def gpu_kernels(self) -> list[tuple[str, Runs]]:
        """Costliest first."""
        return sorted((self.symbols or {}).items(), key=lambda entry: (-entry[1].ns, entry[0]))

    def _less(self, total_ns: int = 0, gpu_ns: int = 0, gpu_copy_ns: int = 0) -> "Row":
        if not (total_ns or gpu_ns or gpu_copy_ns):
            return self
        own = dataclasses.replace(self, inner_kernels=None, inner_symbols_ns=0, balance=None)
        own.total_ns = self.total_ns and max(self.total_ns - total_ns, 0)
        own.gpu_ns = self.gpu_ns and max(self.gpu_ns - gpu_ns, 0)
        own.gpu_copy_ns = self.gpu_copy_ns and max(self.gpu_copy_ns - gpu_copy_ns, 0)
        if gpu_ns:  # these are of whole runs
            own.gpu_first = own.gpu_durations = own.of_limit = own.limited_by = own.limit_source = own.bounds = None
        return own

    def without_inner_kernels(self, host: bool = True, symbols: bool = True) -> "Row":
        """For a list of kernels, in which each piece of work must count once."""
        if not (inner := self.inner_kernels):
            return self._less(gpu_ns=self.inner_symbols_ns) if symbols else self
        gpu_ns = (inner.gpu_ns or 0) + (self.inner_symbols_ns if symbols else 0)
        return self._less((inner.total_ns or 0) if host else 0, gpu_ns, inner.gpu_copy_ns or 0)

    @property
    def bandwidth(self) -> float | None:
        """In bytes per second, for a copy."""
        ns = self.gpu_copy_ns or self.total_ns
        return 1e9 * self.bytes / ns if self.bytes and ns else None

    @property
    def is_mostly_copies(self) -> bool:
        """A launch may copy a few arguments too."""
        return self.kind != "kernel" or 4 * (self.gpu_copy_ns or 0) >= self.device_ns

    @property
    def full_name(self) -> str:
        if self.label is None:
            return self.name
        return decode(self.label if _native.missing else _native.name_of(self.label, "full"))


def _declared() -> dict[str, Measure]:
    found = {entry.name: entry.metadata["measure"] for entry in dataclasses.fields(Totals)}
    attributes = vars(Totals) | vars(Row)
    found |= {name: value.measure for name, value in attributes.items() if isinstance(value, derived)}
    return found | {entry.name: entry.metadata["measure"] for entry in dataclasses.fields(Row) if entry.metadata}


_ALL = _declared()
MEASURES = {name: measure for name, measure in _ALL.items() if measure.unit}
"""The figures that the writers show, by JSON field."""
_STORED = [name for name, measure in _ALL.items() if measure.merge]
_MERGES = [measure.merge for measure in _ALL.values() if measure.merge]
_stored_values = operator.attrgetter(*_STORED)
_WITHOUT_INCLUSIVE: dict[str, Any] = {name: None for name, measure in _ALL.items() if measure.inclusive}


def merged(parts: Sequence[Totals]) -> dict[str, Any]:
    """The arguments for the sum of `parts`. It works a measure at a time, which is far quicker than `add` for many."""
    if len(parts) == 1:
        return dict(zip(_STORED, _stored_values(parts[0]), strict=True))
    found = {}
    for name, merge, column in zip(_STORED, _MERGES, zip(*map(_stored_values, parts), strict=True), strict=False):
        if values := [value for value in column if value is not None]:
            found[name] = merge(values)
    return found


def without_inclusive(totals: Totals) -> Totals:
    return dataclasses.replace(totals, **_WITHOUT_INCLUSIVE)
