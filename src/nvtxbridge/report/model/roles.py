"""Which processes are a run's main ones, and which only help them.

A main process is a rank or the program itself. The wall time, the shares and the findings are those of main processes.
"""

import collections

from nvtxbridge.report.model.process import Source

# Parts of what the busiest process does, below which a process only helps.
_IDLE_ON_GPU, _IDLE_ON_HOST = 0.01, 0.1


def _gpu_ns(source: Source) -> int:
    return sum(source.gpu_busy_ns.values())


def _marked_ns(source: Source) -> int:
    return source.wall_ns - (source.elapsed.unmarked_ns or 0) if source.elapsed else 0


def _work_goes_on_without(leaders: list[Source], everyone: list[Source]) -> bool:
    """Their wall time then misses the run, as if a program marks its set-up and leaves the rest to a pool."""
    low, high = min(source.began_ns for source in leaders), max(source.ended_ns for source in leaders)

    def outside_ns(source: Source) -> int:
        inside_ns = max(min(source.ended_ns, high) - max(source.began_ns, low), 0)
        return min(source.wall_ns - inside_ns, _marked_ns(source))

    return max(map(outside_ns, everyone)) > (high - low) / 2


def _using_gpus(sources: list[Source], most_ns: int) -> list[Source]:
    return [source for source in sources if _gpu_ns(source) >= _IDLE_ON_GPU * most_ns > 0]


def _busy_on_host(sources: list[Source]) -> list[Source]:
    most_ns = max(map(_marked_ns, sources))
    return [source for source in sources if _marked_ns(source) >= _IDLE_ON_HOST * most_ns or not source.knows_wall_time]


def _mains(sources: list[Source]) -> list[Source]:
    """Among the processes of one rank, or of a run without ranks."""
    on_gpus = _using_gpus(sources, max(map(_gpu_ns, sources)))
    leaders = on_gpus or [source for source in sources if source.elapsed and not source.is_worker]
    if not leaders or _work_goes_on_without(leaders, sources):
        return on_gpus + _busy_on_host(sources)
    return on_gpus or _busy_on_host(leaders)


def assign(sources: list[Source], run_has_ranks: bool) -> None:
    """Takes all the processes of one or more ranks of one run."""
    by_rank = collections.defaultdict(list)
    for source in sources:
        by_rank[source.rank].append(source)
    most_gpu_ns = max(map(_gpu_ns, sources), default=0)
    for rank, members in by_rank.items():
        if rank is None and run_has_ranks:  # such as the process that started them
            mains = _using_gpus(members, most_gpu_ns)
        else:
            mains = _mains(members) if members[1:] else members
        for source in members:
            source.is_helper = True
        for source in mains:
            source.is_helper = False
