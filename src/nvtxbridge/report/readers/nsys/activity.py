"""What nsys traced of CUDA and MPI: calls, GPU work and the making of graphs. Each comes with its process."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model import progress
from nvtxbridge.report.readers import cuda, naming
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export
from nvtxbridge.report.trace.arrays import NONE, Flags, Growing, Integers, distinct
from nvtxbridge.report.trace.storage import Column
from nvtxbridge.report.trace.tables import KERNEL, Calls, Nodes, Role, Work, WorkName

_KERNELS, _GRAPHS, _COPIES, _FILLS, _CALLS = (
    f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET", "RUNTIME")
)
_MPI_TABLES = [f"MPI_{name}_EVENTS" for name in ("P2P", "COLLECTIVES", "START_WAIT", "RMA", "OTHER")]
TABLES = (_KERNELS, _GRAPHS, _COPIES, _FILLS, _CALLS, *_MPI_TABLES)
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
    rows = export.distinct(_KERNELS, *_SYMBOL_FORMS)
    fullest = next((form for form in (0, 1) if all(row[form] is not None for row in rows)), 2)
    ids = {-1 if row[fullest] is None else row[fullest]: row for row in reversed(rows)}
    symbols = {number: naming.Symbol(*map(export.string, ids[number])) for number in sorted(ids)}
    named = naming.name_symbols(symbols.values())
    return _SYMBOL_FORMS[fullest], {
        number: WorkName(
            KERNEL, *named[symbol], decode(symbol.short), mangled=decode(symbol.mangled or symbol.demangled)
        )
        for number, symbol in symbols.items()
    }


def _copy_names(export: Export) -> dict[int, WorkName]:
    """A copy's code is twice its direction, and one more if its host memory is pageable."""
    kinds = sorted(-1 if kind is None else kind for (kind,) in export.distinct(_COPIES, "copyKind"))
    return {
        2 * kind + is_pageable: cuda.copy_name(_DIRECTIONS.get(kind, ""), is_pageable)
        for kind in kinds
        for is_pageable in (False, True)
    }


def work(export: Export) -> tuple[Work, Integers, list[WorkName]]:
    sorts = {
        _KERNELS: _kernel_names(export),
        _GRAPHS: ("", {-1: cuda.GRAPH_NAME}),
        _COPIES: ("copyKind", _copy_names(export)),
        _FILLS: ("", {-1: cuda.FILL_NAME}),
    }
    found, processes, names = Growing(Work()), Column(), list[WorkName]()
    for table, (naming_column, by_code) in sorts.items():
        columns = ("start", "end", "deviceId", "streamId", "correlationId", naming_column, "bytes", "graphNodeId")
        ends = ("srcKind", "dstKind") if table == _COPIES else ()
        for process, *values in export.parts(table, "globalPid", *columns, *ends):
            part = Work(*values[: len(columns)])
            if ends:
                part.name = 2 * part.name + ((values[-2] == _PAGEABLE) | (values[-1] == _PAGEABLE))
            part.name = (np.searchsorted(list(by_code), part.name) + len(names)).astype(np.int32)
            part.device, part.bytes = part.device.astype(np.int32), np.maximum(part.bytes, 0)
            found.append(part)
            processes.append(process >> THREAD_BITS)
            progress.decoded(len(part))
        names += by_code.values()
    return found.finish(), processes.finish(), names


def _cuda_calls(export: Export) -> Iterator[tuple[Calls, Flags]]:
    name_of = functools.cache(lambda number: decode(export.string(number)))
    # What a call returned matters only for an update of a graph.
    updates = export.rows("StringIds", "SELECT 1 FROM StringIds WHERE value GLOB '*GraphExecUpdate*' LIMIT 1")
    columns = ("start", "end", "globalTid", "correlationId", "nameId", *(["returnValue"] if updates else []))
    for start, end, thread, correlation, name, *status in export.parts(_CALLS, *columns):
        numbers, index = distinct(name)
        names = list(map(name_of, numbers.tolist()))
        role = np.array(list(map(cuda.role_of, names)), np.int8)[index]
        if status:
            role[(role == Role.UPDATE_GRAPH) & (status[0] != 0)] = Role.OTHER
        flushes = np.array([name.startswith("cuProfilerStop") for name in names], bool)[index]
        yield Calls(start, end, thread, correlation, role), flushes


def _mpi_calls(export: Export) -> Iterator[tuple[Calls, Flags]]:
    for table in _MPI_TABLES:
        for start, end, thread in export.parts(table, "start", "end", "globalTid"):
            size = len(start)
            yield (
                Calls(start, end, thread, np.full(size, NONE), np.full(size, Role.COMMUNICATE, np.int8)),
                np.zeros(size, bool),
            )


def calls(export: Export) -> tuple[Calls, Integers, Flags]:
    """Also tells which of them flush nsys's buffers."""
    found, processes, flushes = Growing(Calls()), Column(), Column(bool)
    for part, own_flushes in itertools.chain(_cuda_calls(export), _mpi_calls(export)):
        processes.append(part.thread >> THREAD_BITS)
        part.thread = (part.thread & ID_MASK).astype(np.int32)
        found.append(part)
        flushes.append(own_flushes)
        progress.decoded(len(part))
    return found.finish(), processes.finish(), flushes.finish()


def graph_nodes(export: Export) -> tuple[Nodes, Integers]:
    # nsys 2023.4 keeps them in a table whose name later versions use for whole graphs.
    table = "CUDA_GRAPH_EVENTS" if export.has("CUDA_GRAPH_EVENTS", "graphNodeId") else "CUDA_GRAPH_NODE_EVENTS"
    time, thread, node, original = export.columns(table, "start", "globalTid", "graphNodeId", "originalGraphNodeId")
    return Nodes(time, thread & ID_MASK, node, original)[node > 0], thread[node > 0] >> THREAD_BITS
