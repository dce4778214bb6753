"""The processes of an export, each as a Trace."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from nvtxbridge._messages import decode
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.process import MOST_RANKS, Counter, Process, Source
from nvtxbridge.report.readers import naming
from nvtxbridge.report.readers.bridge import categories, device_regions, losses, memory, schedules
from nvtxbridge.report.readers.nsys import export
from nvtxbridge.report.readers.nsys.events import MARK, START_END, Sort
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS
from nvtxbridge.report.readers.nsys.profile import Profile
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.symbols import sites
from nvtxbridge.report.trace.arrays import occurring, present
from nvtxbridge.report.trace.tables import Nesting, Overhead, Ranges, Style, Trace

_CUT_OFF = (
    "a process was killed, left by _exit or outlived the collection, so nsys may have lost its last ranges. "
    "Let it exit normally (for a Pool: close() and join()), or use `nvtxbridge record`."
)


def _source(profile: Profile, number: int, file: Path) -> Source:
    run, pid = profile.facts.texts["run"], b"%d" % (number & ID_MASK)
    source = Source(file=str(file), format="nsys", pid=int(pid), program=profile.programs.get(number, ""))
    source.origin_ns, source.idle_ns, source.run = profile.origin_ns, profile.idle_ns, decode(run.get(b"id", b""))
    at_start = profile.events.categories.get(number, {}).get(categories.RANK, b"")
    source.rank, source.ranks = categories.rank(profile.facts.texts["rank"].get(pid, at_start))
    if source.rank is None and (in_mpi := profile.communication[number]).ranks > 1:
        source.rank, source.ranks = in_mpi.rank, min(in_mpi.ranks, MOST_RANKS)
    source.host = profile.host
    source.is_worker, source.synced = pid in profile.facts.texts["worker"], b"synced" in run
    source.uses_gpu, source.may_be_fork = profile.uses_gpu, profile.traced_forks
    every = run.get(b"sampled", b"1")  # the first release wrote "yes"
    source.every = int(every) if re.fullmatch(rb"\d{1,10}", every) else None
    source.marker = decode(run.get(b"marker", b"")) or None
    return source


def _framework(profile: Profile, number: int, category: categories.Category) -> str:
    return decode(categories.framework(profile.events.categories.get(number, {}).get(category.named_as, b"")))


def _style(profile: Profile, number: int, sort: Sort, site_of: Mapping[int, Site | None]) -> Style:
    span = Nesting.NEVER if sort.changes_thread else Nesting.SPAN
    if category := categories.decode(sort.category):
        key, label = Key(decode(sort.text), category.kind), profile.facts.texts["label"].get(sort.text, sort.text)
        style = Style(key, site_of.get(category.site), Nesting.CERTAIN, _framework(profile, number, category))
    else:
        kind, label = {MARK: "mark", START_END: "section"}.get(sort.type, "region"), sort.text
        domain = profile.events.domains.get(number, {}).get(sort.domain, str(sort.domain or ""))
        style = Style(Key(naming.shortened(label), kind), None, Nesting.STACKED, domain=domain)
    return style._replace(
        nesting=span if sort.type == START_END else style.nesting,
        label=None if decode(label) == style.key.name else label,
    )


def _uses(profile: Profile, number: int, sorts: Iterable[Sort]) -> Iterator[tuple[Key, str, int]]:
    for sort in sorts:
        if category := categories.decode(sort.category):
            yield Key(decode(sort.text), category.kind), _framework(profile, number, category), category.site


def _overhead(styles: Collection[Style]) -> Overhead:
    """docs/steps.md says how these were measured. PyTorch also reports operators that get no range."""
    frameworks = {style.framework for style in styles if style.domain is None}
    of_torch = 3300 if any(style.key.kind == "work" for style in styles) else 2600
    range_ns = of_torch if "torch" in frameworks else 500 if frameworks <= {"kokkos", "sycl"} else 1500
    return Overhead(range_ns, call_ns=2500, node_ns=700)


def _add_device_regions(trace: Trace, profile: Profile, request: Request) -> None:
    process, pid = trace.process, trace.process.source.pid
    regions, is_final = device_regions.from_facts(profile.facts.of("device", pid))
    device_regions.add_to(process, regions, request.since)
    if profile.has_gpu_work and any(region.every for region in process.device_regions):
        process.notes.append("the bridge's small copies of the device regions' counts are among the copies shown.")
    if not is_final or (regions and trace.began_late):
        process.notes.append("the counts of device regions are for another part of the run than nsys collected.")
    if regions and not trace.began_late:  # a pass knows its launch only by its number
        trace.device_passes = device_regions.passes(regions, (fact.numbers for fact in profile.facts.of("pass", pid)))


def _add_hardware(trace: Trace, profile: Profile, number: int) -> None:
    gpus = {device: profile.gpu_of(number, device) for device in occurring(trace.work.device)}
    models = {profile.devices.get(gpu) for gpu in gpus.values()}
    trace.device, trace.configs = models.pop() if len(models) == 1 else None, profile.configs
    for device, gpu in gpus.items() if trace.device else ():
        if gpu in profile.gpu_samples:
            trace.gpu_samples[device] = profile.gpu_samples[gpu]
        if foreign := profile.foreign_work(number, device):
            trace.foreign_work[device] = foreign
    trace.process.source.has_metrics = bool(trace.gpu_samples)


def _process(profile: Profile, number: int, source: Source, found: sites.Sites) -> Process:
    facts, diagnostics = profile.facts, profile.diagnostics
    process = Process(source, from_bridge=profile.from_bridge, losses=[*diagnostics.losses(), *facts.losses])
    if diagnostics.was_cut_off(number) and number in profile.bridge_processes and not profile.has_flushed(number):
        process.losses.append(_CUT_OFF)
    losses.add_to(process, losses.from_facts(facts.of("loss", source.pid)), found.by_id)
    process.notes += (*found.notes, *diagnostics.notes())
    process.memory = memory.from_facts(facts.of("memory", source.pid), found.by_id)
    process.metadata = {decode(key): decode(value) for key, value in facts.texts["metadata"].items()}
    for name, _, values in profile.samples.get(number, []):
        process.counters[name] = Counter(len(values), float(values.min()), float(values.max()))
    return process


def _trace(profile: Profile, number: int, file: Path, request: Request) -> Trace:
    source = _source(profile, number, file)
    ranges, work = profile.events.ranges.pop(number, Ranges()), profile.work_of(number)
    sorts = {code: profile.events.sorts[code] for code in present(ranges.style)}
    texts = categories.site_texts(profile.events.categories.get(number, {}))
    found = sites.resolve(texts, source, _uses(profile, number, sorts.values()), request.skip_frames)
    styles = {code: _style(profile, number, sort, found.by_id) for code, sort in sorts.items()}
    threads, communication = profile.thread_names.items(), profile.communication[number]
    trace = Trace(
        _process(profile, number, source, found),
        ranges,
        styles,
        profile.calls_of(number),
        work,
        {code: profile.work_names[code] for code in present(work.name)},
        profile.nodes[profile.process_of_node == number],
        communication.mpi_calls,
        communication.nccl_calls,
        communication.names,
        communication.communicators,
        profile.samples.get(number, []),
        thread_names={thread & ID_MASK: name for thread, name in threads if thread >> THREAD_BITS == number},
        gpus=profile.gpus.get(source.pid, {}),
        has_gpu_times=profile.has_gpu_work,
        began_late=profile.diagnostics.began_late,
        overhead=_overhead(styles.values()),
    )
    if len(work) and (stored := profile.facts.of("schedule", source.pid)):
        trace.schedules = schedules.from_facts(stored, trace.process, request.skip_frames)
    _add_device_regions(trace, profile, request)
    if len(work):
        _add_hardware(trace, profile, number)
    return trace


def _traces(profile: Profile, file: Path, request: Request) -> Iterator[Trace]:
    for number in profile.processes:
        yield _trace(profile, number, file, request)
    # Losses and device regions must be told even if nothing else is left of their process.
    told = (*profile.facts.pids("loss"), *profile.facts.pids("device"))
    silent = {number & ID_MASK: number for number in (*told, *profile.bridge_processes)}
    for number in profile.processes:
        silent.pop(number & ID_MASK, None)
    for number in sorted(silent.values()) or ([] if profile.processes else [0]):
        process = (trace := _trace(profile, number, file, request)).process
        if not (profile.processes or profile.diagnostics.cuda_is_in_doubt):
            process.notes += profile.diagnostics.on_missing_cuda()
        if process.losses or process.device_regions or (process.notes and not profile.processes):
            yield trace


def read_export(file: Path, request: Request) -> Iterator[Trace]:
    with export.opened(file, file) as opened:
        profile = Profile(opened)
    return _traces(profile, file, request)


def read_report(file: Path, request: Request) -> Iterator[Trace]:
    exported = request.exports.of(file)
    with export.opened(exported, file) as opened:
        profile = Profile(opened)
    request.exports.make_room(exported)
    return _traces(profile, file, request)
