"""What CUDA's calls and copies are called. HIP's names follow the same scheme."""

import functools
import re

from nvtxbridge.report.model.keys import TRANSFER, WHOLE_GRAPH, Key
from nvtxbridge.report.trace.tables import COPY, FILL, GRAPH, Role, WorkName

_ROLES = {
    r"(Stream|Device|Ctx|Event|Thread)Synchronize": Role.WAIT,
    r"(Malloc|HostAlloc|HostMalloc|MemAlloc|MemHostAlloc)(?!.*Async)": Role.ALLOCATE,
    r"(Free|MemFree|HostFree)(?!.*Async)": Role.FREE,
    r"GraphLaunch": Role.LAUNCH_GRAPH,
    r"GraphInstantiate": Role.INSTANTIATE_GRAPH,
    r"GraphExecUpdate": Role.UPDATE_GRAPH,
    r"(Ext)?(Module)?Launch|Mem(cpy|set)": Role.LAUNCH,
}
PLACES = {"H": "Host", "D": "Device", "A": "Array", "P": "Peer"}
FILL_NAME = WorkName(FILL, Key("fill", TRANSFER), short="fill")
GRAPH_NAME = WorkName(GRAPH, WHOLE_GRAPH, short="graph")


@functools.cache
def role_of(call: str) -> Role:
    return next((role for name, role in _ROLES.items() if re.match(f"(cuda|cu|hip)(?:{name})", call)), Role.OTHER)


def copy_name(direction: str, is_pageable: bool = False) -> WorkName:
    """`direction` is as in `Host-to-Device`, or empty."""
    name = f"copy {direction}".strip()
    return WorkName(COPY, Key(name, TRANSFER), short=name, is_pageable=is_pageable)
