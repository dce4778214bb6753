"""The rank in the default process group. Lightning and `torch.multiprocessing.spawn` tell it in no variable."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import nvtxbridge


def attach(bridge: nvtxbridge.Bridge, c10d: ModuleType) -> None:
    def take_rank(group: Any) -> None:
        # A fake group only pretends to have peers, and a group of one is often made inside another job's rank.
        if group is not None and group.size() > 1 and c10d.get_backend(group) != "fake":
            bridge.set_rank(group.rank(), group.size())

    def set_default(original: Callable[[Any], None], group: Any) -> None:
        original(group)
        take_rank(group)

    take_rank(c10d.GroupMember.WORLD)
    bridge.intercept(c10d, "_update_default_pg", set_default)
