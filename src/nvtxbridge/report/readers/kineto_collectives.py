"""What PyTorch's profiler notes on each kernel of NCCL: its collective, its process group and its size."""

import re
from typing import Any

import numpy as np

from nvtxbridge.report.model.process import MOST_RANKS
from nvtxbridge.report.trace.arrays import NONE
from nvtxbridge.report.trace.tables import Action, Communicator, Messages, Trace

_NAMES = ("AllReduce", "AllGather", "ReduceScatter", "AlltoAll", "Broadcast", "Reduce", "Gather", "Scatter", "Barrier")
_PEERS = {"send": (Action.SEND, "Dst Rank"), "recv": (Action.RECEIVE, "Src Rank")}
_WIDTHS = {"Byte": 1, "Char": 1, "Bool": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4, "Long": 8}
_WIDTHS |= {"Double": 8, "ComplexFloat": 8, "ComplexDouble": 16}


def whole(value: Any, most: int = 1 << 48) -> int:
    """A count or a size. By way of a float, since int() would spell out a decimal such as 1e999999."""
    if not abs(number := float(value)) <= most:
        raise ValueError(f"a count or a size is {number}")
    return int(number)


class Collectives:
    def __init__(self) -> None:
        self._rows: list[tuple[int, ...]] = []
        self._names: dict[str, int] = {}
        self._groups: dict[tuple[str, int], int] = {}

    def add(self, correlation: int, details: dict[str, Any]) -> None:
        word, dtype = re.sub("[^a-z]", "", str(details["Collective name"]).lower()), str(details.get("dtype"))
        name = next((f"nccl{name}" for name in _NAMES if word.startswith(name.lower())), "ncclSendRecv")
        action, field = _PEERS.get(word, (Action.COLLECTIVE if name != "ncclSendRecv" else Action.SEND, ""))
        members, group = whole(details.get("Group size", 0), MOST_RANKS), NONE
        if "Process Group Name" in details:
            identity = f"{details['Process Group Name']} {str(details.get('Process Group Ranks'))[:64]}"
            group = self._groups.setdefault((identity, members), len(self._groups))
        counts = [whole(details.get(f"{side} msg nelems", 0)) for side in ("In", "Out")]
        width = 1 if dtype.startswith("Float8") else _WIDTHS.get(dtype)
        size = width * min(filter(None, counts), default=0) if width else NONE
        if name == "ncclAlltoAll":
            size = size // members if members and width else NONE
        code = self._names.setdefault(name, len(self._names))
        peer = whole(details.get(field, NONE), MOST_RANKS)
        self._rows.append((0, 0, 0, code, action, group, peer, size, correlation))

    def give_to(self, trace: Trace) -> None:
        """Its peers have their ranks in the whole job."""
        if self._rows:
            trace.nccl_calls, trace.message_names = Messages(*np.array(self._rows, np.int64).T), list(self._names)
            trace.communicators = [Communicator(*group, trace.process.source.rank) for group in self._groups]
