"""Stores the schedule of a compiled program in nsys's report, as facts of the topic `schedule` (docs/recording.md)."""

import os
from collections.abc import Sequence

from nvtxbridge import _origins
from nvtxbridge._native import lib

_PART_BYTES = 16_000


def are_wanted() -> bool:
    """A recording has no kernels to match them to, and ncu does not have all of a call's."""
    is_under_nsys = all(map(os.environ.get, ("NSYS_PROFILING_SESSION_ID", "NVTX_INJECTION64_PATH")))
    return is_under_nsys and bool(lib.nvtxbridge_listening()[0])


def store(names: Sequence[str], steps: Sequence[object], origins: Sequence[_origins.Origin]) -> None:
    import hashlib  # late: most programs never come here
    import json

    sites = [os.fsdecode(_origins.spell(origin)) for origin in origins]
    text = json.dumps({"names": list(names), "steps": steps, "sites": sites}, separators=(",", ":")).encode()
    # nsys keeps equal strings once, so a function that is compiled again and again takes no more room.
    digest, starts = hashlib.blake2s(text, digest_size=8).hexdigest(), range(0, len(text), _PART_BYTES)
    for number, start in enumerate(starts):
        key = f"{os.getpid()} {digest} {number} {len(starts)}"
        lib.nvtxbridge_store_schedule(key.encode(), text[start : start + _PART_BYTES])
