"""A replayed node of a CUDA graph belongs to the ranges of its capture, repeated inside the range of the launch."""

import functools
from collections.abc import Iterator

import numpy as np

from nvtxbridge.report.trace import jitted_calls, nesting
from nvtxbridge.report.trace.arrays import NONE, Integers, distinct_pairs, for_pairs, look_up, rows_where, taken
from nvtxbridge.report.trace.call_paths import PathTable
from nvtxbridge.report.trace.graph_nodes import GraphNodes
from nvtxbridge.report.trace.sorting import rows_in_order
from nvtxbridge.report.trace.storage import Column, blocks
from nvtxbridge.report.trace.tables import GRAPH, Role, Trace, Work


def _outermost_first(trace: Trace, innermost: Integers) -> Iterator[tuple[Integers, Integers]]:
    """For each depth: which of the given ranges lie that deep, and the range around each at that depth."""
    chain = [innermost.astype(np.int32)]
    while (chain[-1] != NONE).any():
        chain.append(look_up(trace.ranges.parent, chain[-1]))
    outwards = np.array(chain)
    length = np.count_nonzero(outwards != NONE, axis=0)
    for depth in range(len(chain) - 1):
        some = np.flatnonzero(length > depth)
        yield some, outwards[length[some] - 1 - depth, some]


def _is_repeated(paths: PathTable, launching: int, captured: int) -> bool:
    """A range around both the capture and the launch counts once. A replay is no part of a compilation."""
    key = paths[captured].key
    return key.kind != "compile" and all(around.key != key for around in paths.chain(launching))


def _repeat_captures(trace: Trace, rows: Integers, node: Integers, made_in: Integers) -> None:
    """Adds a scope for each launch and each range of its capture, and gives the work to those. `made_in` is by node."""
    work, paths = trace.work, trace.paths
    launching, launches = trace.path_of(taken(work.owner, rows)), taken(work.correlation, rows)
    is_repeated = functools.cache(functools.partial(_is_repeated, paths))
    for nodes, ranges in _outermost_first(trace, made_in):
        range_of_node, count = np.full(len(made_in), NONE, np.int32), len(trace.scopes)
        range_of_node[nodes] = ranges
        columns = [Column() for _ in range(3)]
        for some in rows_in_order(launches):  # which keeps the nodes of a launch together
            some = some[range_of_node[node[some]] != NONE]
            some = some[for_pairs(is_repeated, launching[some], trace.path_of(range_of_node[node[some]])) > 0]
            _, captured, scope = distinct_pairs(launches[some], range_of_node[node[some]])
            example = np.empty(len(captured), np.int64)  # a replay for each new scope
            example[scope] = rows[some]
            for column, values in zip(columns, (work.owner[example], captured, work.thread[example]), strict=True):
                column.append(values)
            work.owner[rows[some]] = count + scope
            count += len(captured)
        parent, captured, thread = (column.finish() for column in columns)
        path = paths.place_all(trace.path_of(parent), trace.path_of(captured), thread, paths.frame)
        trace.replayed.append((trace.add_scopes(parent, path), captured))


def follow_to_captures(trace: Trace) -> None:
    work, calls, notes = trace.work, trace.calls, trace.process.notes
    work.lacks_capture = look_up(calls.role, work.call) == Role.LAUNCH_GRAPH
    if len(trace.nccl_calls) or len(trace.operations):
        work.made, work.made_on = work.launched.copy(), np.where(work.lacks_capture, NONE, work.thread)
    is_own = ~jitted_calls.owns(trace)  # XLA builds its graphs in whichever call comes first, without ranges
    work.lacks_capture &= (work.sort != GRAPH) & is_own
    rows = rows_where((work.node > 0) & is_own)
    if not len(rows):
        return
    graphs = GraphNodes(trace.nodes, calls[calls.role == Role.INSTANTIATE_GRAPH])
    replays = Work(work.start, name=work.name, node=work.node, launched=work.launched)[rows]
    node = graphs.originals(replays, sorted(calls.start[calls.role == Role.UPDATE_GRAPH].tolist()))
    made_in = nesting.innermost(trace, graphs.nodes.thread, graphs.nodes.time)
    # Before a window, the library has noted the ranges of some captures.
    marked_from = trace.cutoff if trace.process.source.window else 0
    was_seen = look_up((graphs.nodes.time >= marked_from) | (made_in != NONE), node, False)
    work.lacks_capture[rows] = ~was_seen
    if graphs.has_doubtful_updates:
        notes.append(
            "several CUDA graphs of one size were updated, and nsys does not record from which capture. "
            "From then on, their kernels have their own symbols' names."
        )
    elif trace.began_late and (~was_seen & taken(trace.is_work_counted, rows)).any():
        notes.append(
            "a CUDA graph was captured before the collection began, so its kernels have their own symbols' names."
        )
    for some in blocks(len(rows)) if len(work.made) else ():
        work.made[rows[some]] = look_up(graphs.nodes.time, node[some])
        work.made_on[rows[some]] = look_up(graphs.nodes.thread, node[some])
    _repeat_captures(trace, taken(rows, was_seen), taken(node, was_seen), made_in)
