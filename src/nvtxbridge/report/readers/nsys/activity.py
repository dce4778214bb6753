"""What nsys traced of CUDA and MPI: calls, GPU work and the making of graphs. Each comes with its process."""

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.readers import cuda, naming
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export
from nvtxbridge.report.trace.arrays import NONE, Flags, Integers, distinct, joined
from nvtxbridge.report.trace.tables import KERNEL, Calls, Nodes, Role, Work, WorkName

_KERNELS, _GRAPHS, _COPIES, _FILLS, _CALLS = (
    f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET", "RUNTIME")
)
_MPI_TABLES = [f"MPI_{name}_EVENTS" for name in ("P2P", "COLLECTIVES", "START_WAIT", "RMA", "OTHER")]
_SYMBOL_FORMS = ("mangledName", "demangledName", "shortName")
_PAGEABLE = 0
# CUPTI's kinds of copy. Not every export has the table that names them.
_DIRECTIONS = dict(
    enumerate(
        "Unknown, Host-to-Device, Device-to-Host, Host-to-Array, Array-to-Host, Array-to-Array, Array-to-Device, "
        "Device-to-Array, Device-to-Device, Host-to-Host, Peer-to-Peer, Unified Host-to-Device, "
        "Unified Device-to-Host, Unified Device-to-Device".split(", ")
    )
)


def _kernel_names(export: Export) -> tuple[str, dict[int, WorkName]]:
    """The column that tells kernels apart, which is the fullest form that all of them have, and their names by it."""

    def all_have(form: str) -> bool:
        query = f"SELECT 1 FROM {_KERNELS} WHERE {form} IS NULL LIMIT 1"
        return export.has(_KERNELS, form) and not export.rows(_KERNELS, query)

    fullest = next(filter(all_have, _SYMBOL_FORMS), "shortName")
    query = f"SELECT ifnull({fullest}, -1), {', '.join(export.optional(_KERNELS, *_SYMBOL_FORMS))} FROM {_KERNELS}"
    symbols = {
        number: naming.Symbol(*map(export.string, ids)) for number, *ids in export.rows(_KERNELS, f"{query} GROUP BY 1")
    }
    named = naming.name_symbols(symbols.values())
    return fullest, {
        number: WorkName(
            KERNEL, *named[symbol], decode(symbol.short), mangled=decode(symbol.mangled or symbol.demangled)
        )
        for number, symbol in symbols.items()
    }


def work(export: Export) -> tuple[Work, Integers, list[WorkName]]:
    fullest, kernels = _kernel_names(export)
    sorts = {
        _KERNELS: (fullest, kernels.__getitem__),
        _GRAPHS: ("", lambda _: cuda.GRAPH_NAME),
        _COPIES: ("copyKind", lambda code: cuda.copy_name(_DIRECTIONS.get(code // 2, ""), code % 2 == 1)),
        _FILLS: ("", lambda _: cuda.FILL_NAME),
    }
    parts, processes, names = [], [], list[WorkName]()
    for table, (naming_column, name_of) in sorts.items():
        columns = ("start", "end", "deviceId", "streamId", "correlationId", naming_column, "bytes", "graphNodeId")
        process, *values = export.columns(table, "globalPid", *columns)
        parts.append(part := Work(*values))
        processes.append(process >> THREAD_BITS)
        if table == _COPIES:  # its code is twice its direction, and one more if its host memory is pageable
            source, target = export.columns(table, "srcKind", "dstKind")
            part.name = 2 * part.name + ((source == _PAGEABLE) | (target == _PAGEABLE))
        numbers, index = distinct(part.name)
        part.name, part.bytes = index + len(names), np.maximum(part.bytes, 0)
        names += map(name_of, numbers.tolist())
    return joined(parts), np.concatenate(processes), names


def calls(export: Export) -> tuple[Calls, Integers, Flags]:
    """Also tells which of them flush nsys's buffers."""
    columns = ("start", "end", "globalTid", "correlationId", "nameId")
    start, end, thread, correlation, name = export.columns(_CALLS, *columns)
    numbers, index = distinct(name)
    names = [decode(export.string(number)) for number in numbers.tolist()]
    role = np.array(list(map(cuda.role_of, names)), np.int8)[index]
    if len(updates := np.flatnonzero(role == Role.UPDATE_GRAPH)):
        (status,) = export.columns(_CALLS, "returnValue")
        role[updates[status[updates] != 0]] = Role.OTHER
    parts = [Calls(start, end, thread, correlation, role)]
    for table in _MPI_TABLES:
        start, end, thread = export.columns(table, *columns[:3])
        parts.append(
            Calls(start, end, thread, np.full(len(start), NONE), np.full(len(start), Role.COMMUNICATE, np.int8))
        )
    found = joined(parts)
    flushes = np.zeros(len(found), bool)
    flushes[: len(index)] = np.array([name.startswith("cuProfilerStop") for name in names], bool)[index]
    process, found.thread = found.thread >> THREAD_BITS, found.thread & ID_MASK
    return found, process, flushes


def graph_nodes(export: Export) -> tuple[Nodes, Integers]:
    # nsys 2023.4 keeps them in a table whose name later versions use for whole graphs.
    table = "CUDA_GRAPH_EVENTS" if export.has("CUDA_GRAPH_EVENTS", "graphNodeId") else "CUDA_GRAPH_NODE_EVENTS"
    time, thread, node, original = export.columns(table, "start", "globalTid", "graphNodeId", "originalGraphNodeId")
    return Nodes(time, thread & ID_MASK, node, original)[node > 0], thread[node > 0] >> THREAD_BITS
