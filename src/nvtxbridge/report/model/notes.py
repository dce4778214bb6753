"""What a report says about its inputs."""

import collections
from collections.abc import Iterator

from nvtxbridge.report.model.inside import DeviceRegion
from nvtxbridge.report.model.process import Source
from nvtxbridge.report.model.units import duration, percent

_MOST_RUNS = 8


def spell_ranks(ranks: list[int]) -> str:
    """[0, 1, 2, 5] gives "0-2, 5"."""
    runs: list[list[int]] = []
    for rank in ranks:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def spell_some_ranks(ranks: list[int]) -> str:
    runs = spell_ranks(ranks).split(", ")
    return ", ".join(runs[:_MOST_RUNS]) + f" and others ({len(ranks):,} in all)" * bool(runs[_MOST_RUNS:])


def on_settings(source: Source) -> Iterator[str]:
    if source.sampled:
        which = f"one launch in {source.every}" if source.every else "the launches that were marked"
        yield f"it was made with `every`, so kernels' counts and times cover only {which}."


def with_files(notes: dict[str, list[str]]) -> list[str]:
    """Each note once, after the files that it is about."""
    others = {note: len(set(files)) - 1 for note, files in notes.items()}
    return [f"{notes[note][0]}{f' and {count} more' if count else ''}: {note}" for note, count in others.items()]


def on_inputs(sources: list[Source], missing: list[int]) -> Iterator[str]:
    if missing:
        yield f"No data from rank {spell_some_ranks(missing)}: not profiled, no range marked, or the file is missing."
    runs = {source.run or source.file for source in sources if source.run or source.rank is None}
    repeats = {source.repeat for source in sources}
    processes = collections.Counter((source.rank, source.repeat) for source in sources if not source.is_helper)
    if len(runs) > 1:
        yield f"The figures add up {len(runs)} runs."
    elif shared := sorted({rank for (rank, _), count in processes.items() if rank is not None and count > 1}):
        yield f"The figures add up several processes of rank {spell_some_ranks(shared)}."
    if len(repeats) > 1:
        yield f"The figures add up {len(repeats)} repeats."
    if len(formats := {source.format for source in sources if not source.is_helper}) > 1:
        yield f"The figures add up inputs of different sorts: {', '.join(sorted(formats))}."


def on_launch_times(sources: list[Source], has_launches: bool) -> Iterator[str]:
    """For a report with kernels and no GPU times."""
    if any(source.uses_gpu is not False and not source.synced for source in sources):
        yield (
            "Host times only: for a kernel that runs asynchronously on a GPU, that is the time of its launch. "
            "For the kernel's own, use `nvtxbridge nsys` on the GPU, or --sync."
        )
    elif has_launches:
        remedy = "" if all(source.synced for source in sources) else " For a JAX function's own time, use --sync."
        yield f"A launch returns before its work is done, so that work shows in the fence that waits for it.{remedy}"


def on_graphs(sources: list[Source], device_ns: int) -> Iterator[str]:
    if in_graphs := sum(source.untraced_graph_ns for source in sources):
        remedy = "--graph-profiling node" if sources[0].format == "ncu" else "--cuda-graph-trace=node"
        yield (
            f"{duration(in_graphs)} of the GPU's time ({percent(in_graphs / device_ns)}) is in CUDA graphs "
            f"whose nodes were not traced. To look inside them, profile with {remedy}."
        )


def on_device_regions(regions: list[DeviceRegion]) -> Iterator[str]:
    samples = {region.every for region in regions}
    if on_gpu := sorted(samples - {0}):
        blocks = "every block" if on_gpu == [1] else f"one block in {' or '.join(map(str, on_gpu))}"
        yield (
            f"A device region's count and cycles add up the warps of {blocks}. A warp's cycles include the time "
            "in which other warps ran, and a load's delay counts where its value is used. So their share is not the "
            "region's share of the work. `nvtxbridge ncu --inside` gives that."
        )
    if 0 in samples:
        yield "On the host, a device region's cycles are ticks of the clock, added up over all threads."
