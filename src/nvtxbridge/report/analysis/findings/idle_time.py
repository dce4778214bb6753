"""The findings that come from the parts of a step."""

import collections
import re
from collections.abc import Iterator

from nvtxbridge.report.analysis.findings.evidence import FEWEST, Evidence, Run
from nvtxbridge.report.model import modules
from nvtxbridge.report.model.keys import COPY_TO_HOST, Site, place_of
from nvtxbridge.report.model.steps import PAGEABLE, PINNED, ROUND_TRIP, Cost, Costs, Place, grouped, total
from nvtxbridge.report.model.units import duration, percent

_LARGE_SHARE = 0.1
_EMPTY_KERNEL_NS = 1500  # fusing also saves what even an empty kernel takes on the GPU
HOST_CODE = "host code"
_COPY_TO_DEVICE = re.compile(r"deep_copy .* \[(?!Host\])\w+\]")
_TRANSFERS = {
    ROUND_TRIP: "The same amount of data goes to the host and back. Keep it on the GPU.",
    PAGEABLE: "They use pageable memory. Pin it and copy asynchronously, or keep the data on the GPU.",
    PINNED: "Copy the next data on a stream of its own while the kernels run, or copy less.",
}


def _waits(run: Run) -> str:
    return "The GPU waits" if run.steps.on_gpu else "The loop waits"


def _may_be_hidden_ns(run: Run) -> float:
    """Without GPU times it is unknown whether a device works meanwhile. If it does, the host waits for it later."""
    if run.steps.on_gpu:
        return 0
    on_gpu = any(source.uses_gpu for source in run.report.sources)
    parts = ("sync", "copy") if run.report.launches else ("compute", "sync") if on_gpu else ()
    return run.each(run.total_of(*parts))


def _on_worst_rank(run: Run, cost: Cost) -> tuple[float, int | None]:
    """One process's time. If a rank has far more than the others, they wait for it, so that is the one that counts."""
    steps, (peak_ns, rank) = run.steps, cost.peak
    worst_ns = min(peak_ns * steps.counted / steps.processes, cost.ns)
    if len(run.report.ranks) > 1 and worst_ns >= 2 * (cost.ns - worst_ns) / (steps.processes - 1):
        return worst_ns, rank
    return run.each(cost.ns), None


def loader_remedy(place: Place, is_rare: bool = False) -> str:
    if "SingleProcess" in (place.name or ""):
        return "It has no workers. Set num_workers."
    if is_rare:
        remedy = "If those begin an epoch, set persistent_workers=True, and if not, raise num_workers."
        return f"A few steps wait long. {remedy}"
    return "Its workers cannot keep up. Raise num_workers, or do less for each sample."


def input_bound(run: Run) -> Iterator[Evidence]:
    for place, cost in grouped(run.steps.of("input")):
        ns, rank = _on_worst_rank(run, cost._replace(ns=cost.own_ns))
        if not run.matters(ns - _may_be_hidden_ns(run), _LARGE_SHARE) or not (
            run.steps.marker or run.recurs(cost.times)
        ):
            continue
        remedy = loader_remedy(place, is_rare=cost.slow_ns >= cost.ns / 2)
        yield Evidence("DataLoader", f"{_waits(run)} {run.time(ns)} for it. {remedy}", ns, place.site, rank)


def _host_time(run: Run, cost: Cost) -> tuple[float, int | None]:
    """A rank may wait for the others in a call that was not traced, such as MPI's, and that looks like host code. So
    one rank is blamed only if the others are seen to wait, and what uneven work explains is nobody's host code."""
    steps, (ns, rank) = run.steps, _on_worst_rank(run, cost)
    if rank is not None:
        waiting_ns = run.total_of("communication", "rank") / (steps.processes - 1)
        if waiting_ns >= ns / 2:
            return ns, rank
        ns = (cost.ns - ns) / (steps.processes - 1)
    balance = run.report.kernel_balance
    return ns - (balance.lost_ns / (len(run.report.repeats) or 1) if balance else 0), None


def host_bound(run: Run) -> Iterator[Evidence]:
    """A program that has only regions does all its work on the host."""
    if not run.steps.of("compute", "launch") or (run.has_tool_waits and run.steps.on_gpu):
        return
    for place, cost in grouped(run.usual("host")):
        ns, rank = _host_time(run, cost)
        # The samples give a function only as many gaps as its time would fill, though it may run in all of them.
        recurs = run.recurs(times := run.each(cost.times)) or (place.sample and run.steps.marker and times >= FEWEST)
        if not (run.matters(ns - _may_be_hidden_ns(run), _LARGE_SHARE) and recurs):
            continue
        who = "" if rank is None else f" on rank {rank}, which the other ranks wait for"
        around = place.owner.key.name if place.function and place.owner else None
        where = f' in "{around}"' if around else ""
        idle = "The GPU is idle" if run.steps.on_gpu else "No kernel runs"
        remedy = "Make it faster, run it less often, or let it overlap the kernels."
        if place.function == "garbage collection":
            remedy = "Make fewer objects, or call gc.freeze() after the set-up."
        text = f"{idle} for {run.time(ns)} while it runs{where}{place.between}{who}. {remedy}"
        yield Evidence(place.name or HOST_CODE, text, ns, place.site, rank)


def copy_bound(run: Run) -> Iterator[Evidence]:
    transfers = {place: cost for place, cost in run.usual("copy", "sync").items() if place.transfer}
    if not transfers or run.has_tool_waits:
        return
    ns, sort = run.each(total(transfers.values()).ns), grouped(transfers, lambda place: place.transfer)[0][0].transfer
    place, cost = grouped({place: cost for place, cost in transfers.items() if place.transfer == sort})[0]
    # Pinned copies are as fast as they can be, and hiding them takes more work.
    if run.matters(ns, 0.25 if sort == PINNED else _LARGE_SHARE) and run.recurs(run.each(cost.times)):
        text = f"Copies between the host and the GPU take {run.time(ns)}, while no kernel runs. {_TRANSFERS[sort]}"
        yield Evidence(place.name or "copy", text, ns, place.site)


def _unlike_layers(launches: Costs) -> set[str]:
    """Patterns such as `Net.*` whose members launch different kernels, and so are no layers of one sort."""
    kernels = collections.defaultdict(set)
    for place in launches:
        for frame in place.chain[:-1]:
            kernels[frame.key.name].add(place.chain[-1].key)
    sorts = collections.defaultdict(list)
    for name, own in kernels.items():
        sorts[modules.without_indices(name)].append(own)
    return {pattern for pattern, members in sorts.items() if not set.intersection(*members)}


def _with_most_launches(launches: Costs, marker: str | None) -> tuple[str, Site | None, int]:
    """A kernel that has nearly all of them, or else the innermost region, function or loop that has half."""
    everything, (place, cost) = total(launches.values()).times, grouped(launches)[0]
    if place.name and cost.times >= 0.9 * everything:
        return place.name, place.site, cost.times
    times, depths = collections.Counter[str](), dict[str, tuple[int, Site | None]]()
    for place, cost in sorted(launches.items(), key=lambda entry: -entry[1].times):
        regions = (frame for frame in place.chain if frame.key.kind == "region")
        names = {modules.without_indices(key.name): (depth, site) for depth, (key, site) in enumerate(regions)}
        times.update(dict.fromkeys(names, cost.times))
        depths = names | depths
    unlike = _unlike_layers(launches)
    if most := [name for name in times if times[name] >= everything / 2 and name not in unlike]:
        name = max(most, key=lambda name: depths[name][0])
        return name, depths[name][1], times[name]
    place, cost = grouped(launches, lambda place: place.site and place.site.function)[0]
    if place.site and place.site.line and place.site.function not in ("", "<module>"):
        return place.site.function, place.site, cost.times
    return "the loop" if marker else "the program", place.site, everything


def launch_bound(run: Run) -> Iterator[Evidence]:
    launches = run.usual("launch")
    whole = total(launches.values())
    ns, times = run.each(whole.ns), run.each(whole.times)
    if not run.steps.on_gpu or run.has_tool_waits or not (run.matters(ns, _LARGE_SHARE) and run.recurs(times / 10)):
        return
    name, site, own = _with_most_launches(launches, run.steps.marker)
    part = f", {percent(own / whole.times)} of them in here" if own < 0.995 * whole.times else ""
    text = f"The GPU waits for the launch of a short kernel {run.times(times)}{part}. "
    if run.steps.replays >= run.steps.counted / 2 > 0:
        text += "That is the host's work between the replays of a CUDA graph. Capture it too, or fuse its kernels."
    else:
        text += "Fuse the kernels, give each more work, or replay them as a CUDA graph."
    busy_ns = run.each(run.total_of("compute", "other"))
    yield Evidence(name, text, ns + min(times * _EMPTY_KERNEL_NS, busy_ns / 2), site)


def _is_small_read(place: Place) -> bool:
    """Such a copy is a part of the wait around it."""
    return not place.transfer and bool(place.chain) and place.chain[-1].key == COPY_TO_HOST


def _call_in_function(place: Place) -> tuple[str | None, Site | None]:
    """One change usually removes such waits together."""
    return place.name, place.site._replace(line=0) if place.site and place.site.function else place.site


def sync_in_loop(run: Run) -> Iterator[Evidence]:
    if not run.steps.on_gpu or run.has_tool_waits:
        return
    waits = {place: cost for place, cost in run.usual("sync").items() if not place.transfer and place.name}
    reads = {place.chain[:-1]: cost.ns for place, cost in run.usual("copy").items() if _is_small_read(place)}
    waits = {place: cost._replace(ns=cost.ns + reads.get(place.chain, 0)) for place, cost in waits.items()}
    lines = collections.Counter(_call_in_function(place) for place, _ in grouped(waits))
    for place, cost in grouped(waits, _call_in_function):
        ns, times, name = run.each(cost.ns), run.each(cost.times), place.name or ""
        if run.matters(ns) and run.recurs(times):
            remedy = "Keep the value on the GPU, read it less often, or launch the next step before waiting."
            if _COPY_TO_DEVICE.fullmatch(name):
                remedy = "Give deep_copy an execution space as its first argument, so that it does not wait."
            where = f" in {count} lines" if (count := lines[_call_in_function(place)]) > 1 else ""
            text = (
                f"The host waits for the GPU {run.times(times)}{where}, which leaves the GPU idle for {run.time(ns)}."
            )
            yield Evidence(name, f"{text} {remedy}", ns, place.site)


def _as_content(place: Place) -> str:
    """Other steps may have the same region, or call the same name from another line."""
    if place.function:
        return place.function
    if place.part == "host":
        return f"that much {HOST_CODE}" + f' in "{place.name}"' * bool(place.name) + place.between
    return f"{place.name}" + (f" at {place_of(place.site)}" if place.site and place.site.line else "")


def slow_steps(run: Run) -> Iterator[Evidence]:
    slow = run.steps.slow
    if not (slow and slow.is_explained):
        return
    ns = slow.extra_ns - run.each(sum(cost.slow_ns - cost.own_slow_ns for cost in run.steps.parts.values()))
    if not run.matters(ns, _LARGE_SHARE):
        return
    cause = slow.causes[0]
    if any(frame.key.kind == "compile" or frame.key.is_input for frame in cause.chain):
        return  # these have findings of their own
    numbers = ", ".join(map(str, slow.numbers)) + ", ..." * (slow.times > len(slow.numbers) > 0)
    which = f"One step in {slow.every}" if slow.every else f"{slow.times} steps" if slow.times > 1 else "One step"
    takes = "take" if slow.times > 1 and not slow.every else "takes"
    names = " and ".join(dict.fromkeys(map(_as_content, slow.causes)))
    remedy = "Do that less often, or in the background."
    if cause.function == "garbage collection":
        remedy = "Call gc.freeze() after the set-up, or collect less often."
    text = (
        f"{which}{f' ({numbers})' if numbers else ''} {takes} {duration(slow.mean_ns)} instead of "
        f"{duration(run.steps.p50_ns)}, and no other contains {names}. {remedy}"
    )
    yield Evidence(cause.name or HOST_CODE, text, ns, cause.site)
