"""Nsight Compute's reports, through NVIDIA's ncu-report package."""

import collections
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from nvtxbridge._kinds import KERNEL_KINDS
from nvtxbridge._messages import Error, decode
from nvtxbridge.report.model import studies
from nvtxbridge.report.model.devices import Device
from nvtxbridge.report.model.hardware import Kernel, Usage, of_launch
from nvtxbridge.report.model.histogram import Histogram, bucket_of
from nvtxbridge.report.model.inside import Counters
from nvtxbridge.report.model.keys import (
    KOKKOS_KERNELS,
    NAMING_KINDS,
    OUTSIDE,
    SYMBOL,
    WHOLE_GRAPH,
    Key,
    is_kokkos_kernel,
    symbol_under,
)
from nvtxbridge.report.model.measures import Runs, Totals
from nvtxbridge.report.model.process import ROOT, CallPath, Process, Since, Source, names_meant, roll_up_gpu_time
from nvtxbridge.report.readers import naming
from nvtxbridge.report.readers.bridge import categories
from nvtxbridge.report.readers.ncu import counters, instructions
from nvtxbridge.report.readers.ncu import file as ncu_file
from nvtxbridge.report.readers.request import Request

_DURATION = "gpu__time_duration.sum"
_FEW_LAUNCHES = 64  # their instructions are quick to read
_METRICS = {
    "compute_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "memory_percent": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
}


class _Range(NamedTuple):
    text: bytes
    category: categories.Category | None
    domain: str


class _Launch(NamedTuple):
    ranges: list[_Range]
    """Domain after domain, each outermost first. ncu does not record how ranges of different domains nest."""
    symbol: naming.Symbol | None
    """None for a graph or a range that was profiled as a whole."""
    is_graph: bool
    duration: int
    metrics: dict[str, float]


def _open_ranges(action: Any) -> Iterator[_Range]:
    state = action.nvtx_state()
    for number in sorted(state.domains()) if state is not None else ():
        domain = state.domain_by_id(number)
        for index, name in enumerate(domain.push_pop_ranges()):
            details = domain.push_pop_range(index)
            category = categories.decode(details.category()) if details.has_attributes() else None
            yield _Range(os.fsencode(name), category, domain.name() if number else "")


def _launch(action: Any) -> _Launch:
    forms = (action.NameBase_MANGLED, action.NameBase_DEMANGLED, action.NameBase_FUNCTION)
    is_kernel = action.workload_type() == action.WorkloadType_KERNEL
    symbol = naming.Symbol(*(os.fsencode(action.name(form)) for form in forms)) if is_kernel else None
    metrics = {
        name: value for name, metric in _METRICS.items() if (value := counters.metric(action, metric)) is not None
    }
    is_graph = action.workload_type() == action.WorkloadType_GRAPH
    return _Launch(
        list(_open_ranges(action)), symbol, is_graph, round(counters.metric(action, _DURATION) or 0), metrics
    )


def _keys(launch: _Launch, names: dict[naming.Symbol, naming.Named], process: Process) -> list[Key]:
    """The launch's call path, which ends in its symbol unless a range names it."""
    symbol = launch.symbol
    if process.from_bridge:
        keys = [Key(decode(text), category.kind) for text, category, _ in launch.ranges if category]
        if keys and symbol and " ~" in keys[-1].name:  # the report keeps no labels, but it has the kernel's symbol
            process.labels.setdefault(keys[-1], symbol.mangled)
    else:
        keys = [Key(naming.shortened(text), "region") for text, _, _ in launch.ranges]
        if keys and symbol and is_kokkos_kernel(symbol.demangled) and not launch.ranges[-1].domain:
            # Kokkos Tools' connector made it.
            keys[-1] = keys[-1]._replace(kind="kernel")
        for key, (text, _, domain) in zip(keys, launch.ranges, strict=True):
            process.frameworks.setdefault(key, domain)
            process.domains.setdefault(key, domain or "default")
            if decode(text) != key.name:
                process.labels[key] = text
    keys = keys or [OUTSIDE]
    if any(key.kind in NAMING_KINDS for key in keys):
        return keys
    if symbol:
        key, label = names[symbol]
        process.labels[key] = label
        keys.append(key)
    elif launch.is_graph:
        keys.append(WHOLE_GRAPH)
    return keys


def _add_metrics(process: Process, key: Key, launch: _Launch) -> None:
    sums, weight = process.weighted_metrics.setdefault(key, {}), max(launch.duration, 1)
    for name, value in launch.metrics.items():
        before = sums.get(name, (0.0, 0))
        sums[name] = (before[0] + value * weight, before[1] + weight)


class _Studies:
    def __init__(self, counted: Counters | None) -> None:
        self._devices: dict[float | None, Device | None] = {}
        self._found = collections.defaultdict[object, list[studies.Study]](list)
        costs = collections.defaultdict(list)
        for entry in counted.costs if counted else ():
            costs[entry.kernel, entry.symbol].append(entry)
        self._lines = {kernel: counters.hottest_lines(own) for kernel, own in costs.items()}

    def add(self, action: Any, key: Key, named: naming.Named, launch: _Launch) -> dict[Kernel, Usage] | None:
        """Gives the launch's size, if the report has that."""
        if (number := counters.metric(action, "launch__device_id")) not in self._devices:
            self._devices[number] = counters.device(action)
        if not (
            (device := self._devices[number])
            and launch.symbol
            and launch.duration
            and (size := counters.launch(action))
        ):
            return None
        kernel = Kernel(named.key.name, decode(launch.symbol.mangled), device, size[1])
        if busy := counters.busy(action):
            traffic, lines = (
                counters.traffic(action, device.multiprocessors),
                self._lines.get((key, decode(named.label)), ({}, "")),
            )
            self._found[key, kernel, size[0]].append(
                studies.Study(key, kernel, size[0], launch.duration, busy, traffic, *lines)
            )
        return {kernel: of_launch(kernel, size[0], launch.duration)}

    def means(self) -> list[studies.Study]:
        return list(map(studies.mean, self._found.values()))


def read(file: Path, request: Request) -> Iterator[Process]:
    with ncu_file.uncompressed(file) as plain:
        process = _process(file, plain, request)
    yield process


def _process(file: Path, plain: Path, request: Request) -> Process:
    actions = ncu_file.actions(plain, file)
    launches = list(map(_launch, actions))
    from_bridge = any(entry.category for launch in launches for entry in launch.ranges)
    process = Process(Source(file=str(file), format="ncu", knows_wall_time=False), from_bridge=from_bridge)
    if rank := re.search(r"\.rank(\d{1,7})\.ncu-repz?$", file.name):  # as the launcher names them
        process.source.rank = int(rank[1])
    names = naming.name_symbols({launch.symbol for launch in launches if launch.symbol})
    chains = [(launch, _keys(launch, names, process)) for launch in launches]
    if request.since:
        chains = _from(request.since, chains, process.source)
    actions, counted = actions[len(actions) - len(chains) :], None
    if request.instructions or len(chains) <= _FEW_LAUNCHES:
        pairs = zip(actions, chains, strict=True)
        kernels = [(action, keys[-1], decode(names[at.symbol].label)) for action, (at, keys) in pairs if at.symbol]
        counted = instructions.read(plain, file.stat().st_mtime_ns, kernels, request.skip_frames)
    process.instruction_counters, studied = counted if request.instructions else None, _Studies(counted)
    places: dict[tuple[int, Key, str | None], int] = {}
    for order, (launch, keys) in enumerate(chains):
        place, spread = ROOT, Histogram({bucket_of(launch.duration): 1})
        own = names[launch.symbol] if launch.symbol and keys[-1].kind in KERNEL_KINDS else None
        for key in keys:
            identity = (place, key, own.key.name if own and key.kind in KOKKOS_KERNELS else None)  # for its instances
            if identity not in places:
                places[identity] = len(process.paths)
                process.paths.append(CallPath(place, key, Totals(gpu_ns=0)))
            place = places[identity]
            run = Totals(count=1, gpu_count=1, gpu_first=(order, launch.duration), gpu_durations=spread)
            process.paths[place].totals.add(run)
        usage = launch.symbol and studied.add(actions[order], keys[-1], names[launch.symbol], launch)
        symbols = own and {own.key.name: Runs(1, launch.duration)}
        process.paths[place].totals.add(Totals(gpu_ns=launch.duration, symbols=symbols, kernels=usage or None))
        if own:
            process.labels[own.key] = own.label
            _add_metrics(process, symbol_under(keys[-1], own.key.name), launch)
        for key in keys[-2 if keys[-1].kind == SYMBOL else -1 :]:
            _add_metrics(process, key, launch)
        process.source.untraced_graph_ns += launch.duration * launch.is_graph
    roll_up_gpu_time(process.paths)
    process.studies = studied.means()
    return process


def _from(since: Since, chains: list[tuple[_Launch, list[Key]]], source: Source) -> list[tuple[_Launch, list[Key]]]:
    names = names_meant(since.name, {key.name for _, keys in chains for key in keys})
    if any(key.name in names and key.kind == "region" for _, keys in chains for key in keys):
        raise Error(f"{source.file} does not tell one {since.name} from the next; give --from a kernel's name")
    found = [index for index, (_, keys) in enumerate(chains) if any(key.name in names for key in keys)]
    source.since_found = len(found)
    return chains[found[since.number - 1] :] if len(found) >= since.number else []
