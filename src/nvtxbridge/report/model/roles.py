"""Which processes are a run's main ones, and which only help them.

A main process is a rank or the program itself. The wall time, the shares and the findings are those of main processes.
"""

import collections

from nvtxbridge.report.model.process import Source

_IDLE = 0.01  # of what the busiest process does


def _gpu_ns(source: Source) -> int:
    return sum(source.gpu_busy_ns.values())


def _marked_ns(source: Source) -> int:
    return source.wall_ns - (source.elapsed.unmarked_ns or 0) if source.elapsed else 0


def _mains(sources: list[Source]) -> list[Source]:
    """Among the processes of one rank, or of a run without ranks."""
    if most := max(map(_gpu_ns, sources)):
        return [source for source in sources if _gpu_ns(source) >= _IDLE * most]
    programs = [source for source in sources if not source.is_worker]
    # A program that leaves all its work to a pool may mark next to nothing itself.
    if programs and max(map(_marked_ns, sources)) <= 2 * max(source.wall_ns for source in programs):
        sources = programs
    most = max(map(_marked_ns, sources))
    return [source for source in sources if _marked_ns(source) >= _IDLE * most or not source.knows_wall_time]


def assign(sources: list[Source], run_has_ranks: bool) -> None:
    """Takes all the processes of one or more ranks of one run."""
    by_rank = collections.defaultdict(list)
    for source in sources:
        by_rank[source.rank].append(source)
    most_gpu_ns = max(map(_gpu_ns, sources), default=0)
    for rank, members in by_rank.items():
        if rank is None and run_has_ranks:  # such as the process that started them
            mains = [source for source in members if _gpu_ns(source) >= _IDLE * most_gpu_ns > 0]
        else:
            mains = _mains(members) if members[1:] else members
        for source in members:
            source.is_helper = True
        for source in mains:
            source.is_helper = False
