"""What nsys knows of the calls of MPI and NCCL: their communicators, peers and sizes."""

import collections
import functools
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nvtxbridge._messages import decode
from nvtxbridge.report.model.process import MOST_RANKS
from nvtxbridge.report.readers.nsys.events import PUSH_POP
from nvtxbridge.report.readers.nsys.export import ID_MASK, THREAD_BITS, Export
from nvtxbridge.report.trace.arrays import NONE, Integers, distinct, groups, joined, last_before, look_up
from nvtxbridge.report.trace.tables import Action, Communicator, Messages

_NCCL_ACTIONS = {
    "ncclGroupStart": Action.BEGIN_GROUP,
    "ncclGroupEnd": Action.END_GROUP,
    "ncclSend": Action.SEND,
    "ncclRecv": Action.RECEIVE,
    **{
        f"nccl{name}": Action.COLLECTIVE
        for name in "AllReduce AllGather ReduceScatter AlltoAll Broadcast Bcast Reduce Gather Scatter".split()
    },
}
_ID, _SIZE = "NCCL communicator ID", "Message size [bytes]"
_LIMITS = {_SIZE: 1 << 48, "No. of ranks": MOST_RANKS + 1, "Rank": MOST_RANKS, "Peer rank": MOST_RANKS}
_MANY_RANKS = 20  # one more or less changes a size by 5% at most
# nsys counts these for all ranks together.
_OF_ALL_RANKS = re.compile(r"MPI_I?(allreduce|allgather|alltoall|reduce_scatter(_block)?)", re.IGNORECASE)


@dataclass
class Communication:
    """Of one process."""

    mpi_calls: Messages = field(default_factory=Messages)
    nccl_calls: Messages = field(default_factory=Messages)
    names: list[str] = field(default_factory=list)
    communicators: list[Communicator] = field(default_factory=list)
    rank: int | None = None
    ranks: int = 0
    """In MPI_COMM_WORLD."""

    def name(self, text: str) -> int:
        if text not in self.names:
            self.names.append(text)
        return self.names.index(text)


def _add_communicators(own: Communication, rows: list[Any]) -> dict[int, list[tuple[int, int]]]:
    """Gives each handle's communicators with the times of their making, since a handle may be used again.

    All members make a communicator from one parent, and in one order. That names it in each of their reports."""
    by_handle, made = collections.defaultdict[int, list[tuple[int, int]]](list), collections.Counter[object]()
    for time, handle, parent_handle, rank, size, root, root_number, members in sorted(
        rows, key=lambda row: row[0] or 0
    ):
        parent = own.communicators[by_handle[parent_handle][-1][1]] if by_handle.get(parent_handle) else None
        group = decode(members) if members else root is not None and f"{root}/{root_number}"
        if parent and not size:  # a duplicate
            rank, size = parent.rank, parent.size
        origin = (parent.identity if parent else f"MPI {size}" if size != 1 else f"MPI self {own.rank}", group or "")
        made[origin] += 1
        if not (parent or group) and not own.ranks:
            own.ranks = size or 0
        by_handle[handle].append((time or 0, len(own.communicators)))
        identity = hashlib.sha256(repr((origin, made[origin])).encode()).hexdigest()[:16]  # it may list many ranks
        own.communicators.append(Communicator(identity, size or 0, rank))
    return by_handle


def _communicators_at(by_handle: dict[int, list[tuple[int, int]]], handles: Integers, moments: Integers) -> Integers:
    found = np.full(len(handles), NONE)
    for handle, rows in groups(handles):
        if handle in by_handle:
            times, codes = np.array(by_handle[handle]).T
            found[rows] = codes[np.maximum(last_before(times, moments[rows]), 0)]
    return found


def _mpi_rows(export: Export) -> tuple[Messages, list[str]]:
    """Their threads are global, and their communicators are handles."""
    parts, texts = [], list[str]()
    for table in ("P2P", "COLLECTIVES", "START_WAIT"):
        columns = (
            "start",
            "end",
            "globalTid",
            "textId",
            "commHandle",
            "remoteRank",
            "size",
            "recvSize",
            "requestHandle",
        )
        start, end, thread, text, handle, peer, size, received, request = export.columns(
            f"MPI_{table}_EVENTS", *columns
        )
        numbers, index = distinct(text)
        names = [decode(export.string(number)) for number in numbers.tolist()]
        action = np.full(len(start), Action.COLLECTIVE if table == "COLLECTIVES" else Action.COMPLETE)
        if table == "P2P" and len(start):
            action = np.array([Action.SEND if "send" in name.lower() else Action.RECEIVE for name in names])[index]
            # MPI_Sendrecv has two rows with one start, of which the second is the receive.
            both = np.flatnonzero(np.array(["sendrecv" in name.lower() for name in names])[index])
            both = both[np.lexsort((end[both], start[both], thread[both]))]
            action[both[1:][(np.diff(start[both]) == 0) & (np.diff(thread[both]) == 0)]] = Action.RECEIVE
        # A root's size is that of all its peers.
        is_rooted = ~np.array([bool(_OF_ALL_RANKS.fullmatch(name)) for name in names], bool)[index]
        size = np.where(is_rooted & (size > 0) & (received > 0), np.minimum(size, received), np.maximum(size, received))
        size = np.maximum(size, 0)
        parts.append(
            Messages(start, end, thread, index + len(texts), action, handle, np.maximum(peer, NONE), size, request)
        )
        texts += names
    return joined(parts), texts


def _with_starts(calls: Messages, names: list[str]) -> Messages:
    """MPI_Start begins what an earlier call, such as MPI_Send_init, has defined."""
    defines = np.array([name.endswith("_init") for name in names], bool)[calls.name]
    starts = np.array([name.startswith("MPI_Start") for name in names], bool)[calls.name]
    rows = np.flatnonzero(defines | starts)
    rows = rows[np.lexsort((calls.start[rows], calls.request[rows]))]
    last = np.maximum.accumulate(np.where(defines[rows], np.arange(len(rows)), NONE))
    definition = look_up(rows, last)
    is_known = (definition != NONE) & (calls.request[definition] == calls.request[rows])
    calls.action[starts], calls.communicator[starts] = Action.SEND, NONE
    for values in (calls.action, calls.communicator, calls.peer, calls.bytes):
        values[rows[is_known]] = values[definition[is_known]]
    return calls[~defines]


def _for_one_rank(total: Integers, ranks: Integers) -> Integers:
    """With MPI_IN_PLACE, nsys counts one rank fewer, and does not say so. NONE where either is possible."""
    others = np.maximum(ranks - 1, 1)
    is_in_place, may_be_in_place = total % ranks != 0, total % others == 0
    is_doubtful = (total > 0) & ~is_in_place & may_be_in_place & (ranks > 1) & (ranks < _MANY_RANKS)
    return np.where(is_doubtful, NONE, total // np.where(is_in_place, others, ranks))


def _add_mpi(export: Export, found: dict[int, Communication]) -> None:
    for thread, rank in export.select("MPI_RANKS", "globalTid", "rank"):
        found[thread >> THREAD_BITS].rank = rank
    columns = ("rank", "timestamp", "commHandle", "parentHandle", "localRank", "size", "groupRoot", "groupRootUid")
    made = collections.defaultdict(list)
    for rank, *row in export.select("MPI_COMMUNICATORS", *columns, "members"):
        made[rank].append(row)
    every, names = _mpi_rows(export)
    for process, rows in groups(every.thread >> THREAD_BITS):
        own, calls = found[process], _with_starts(every[rows], names)
        calls.communicator = _communicators_at(_add_communicators(own, made[own.rank]), calls.communicator, calls.start)
        sizes = look_up(np.array([max(each.size, 1) for each in own.communicators]), calls.communicator, 1)
        is_of_all = np.array([bool(_OF_ALL_RANKS.fullmatch(name)) for name in names])[calls.name]
        calls.bytes = np.where(is_of_all, _for_one_rank(calls.bytes, sizes), calls.bytes).astype(np.int64)
        calls.name, calls.thread = np.array(list(map(own.name, names)))[calls.name], calls.thread & ID_MASK
        own.mpi_calls = calls


@functools.lru_cache(maxsize=1 << 12)
def _payload(text: bytes | None) -> dict[str, int]:
    """Its whole numbers, without any that no job can have."""
    fields = json.loads(text) if text else {}
    numbers = fields.items() if isinstance(fields, dict) else ()
    return {
        name: value
        for name, value in numbers
        if isinstance(value, int) and (name == _ID or 0 <= value < _LIMITS.get(name, 0))
    }


def _nccl_ranges(export: Export, domains: dict[int, set[int]]) -> Iterator[tuple[int, int, int, str, dict[str, int]]]:
    """Their thread, start, end, name and payload. Only an export with --include-json has the last."""
    plain, shared = export.optional("NVTX_EVENTS", "jsonText", "jsonTextId")
    numbers = ", ".join(str(number) for own in domains.values() for number in own)
    query = f"""SELECT globalTid, domainId, start, ifnull("end", start), ifnull(text, (SELECT value FROM StringIds
                       WHERE id = textId)), ifnull({plain}, (SELECT value FROM StringIds WHERE id = {shared}))
                FROM NVTX_EVENTS WHERE eventType = {PUSH_POP} AND domainId IN ({numbers})"""
    for thread, domain, start, end, name, payload in export.rows("NVTX_EVENTS", query) if numbers else ():
        if domain in domains.get(thread >> THREAD_BITS, ()):
            yield thread, start, end, decode(name or b""), _payload(payload)


def _add_nccl(export: Export, domains: dict[int, set[int]], found: dict[int, Communication]) -> None:
    calls = collections.defaultdict[int, list[tuple[int, ...]]](list)
    codes: dict[tuple[int, int], int] = {}
    ranks = collections.defaultdict[tuple[int, int], set[int]](set)
    for thread, start, end, name, payload in _nccl_ranges(export, domains):
        own, code = found[thread >> THREAD_BITS], NONE
        if _ID in payload:
            code = codes.setdefault(key := (thread >> THREAD_BITS, payload[_ID]), len(own.communicators))
            if code == len(own.communicators):
                own.communicators.append(Communicator(f"NCCL {payload[_ID]}"))
            if "No. of ranks" in payload and "Rank" in payload:  # a process may hold several of its ranks
                ranks[key].add(payload["Rank"])
                rank = None if len(ranks[key]) > 1 else payload["Rank"]
                own.communicators[code] = own.communicators[code]._replace(size=payload["No. of ranks"], rank=rank)
        if name in _NCCL_ACTIONS:
            details = (payload.get("Peer rank", NONE), payload.get(_SIZE, NONE), NONE)
            row = (start, end, thread & ID_MASK, own.name(name), _NCCL_ACTIONS[name], code, *details)
            calls[thread >> THREAD_BITS].append(row)
    for process, rows in calls.items():
        found[process].nccl_calls = Messages(*np.array(rows, np.int64).T)


def read(export: Export, domain_names: dict[int, dict[int, str]]) -> dict[int, Communication]:
    """By process."""
    found = collections.defaultdict[int, Communication](Communication)
    _add_mpi(export, found)
    domains = {process: {n for n, name in own.items() if name == "NCCL"} for process, own in domain_names.items()}
    _add_nccl(export, domains, found)
    return found
