"""The variables that nsys gets. Its report stores them all, and people post reports in public. See c/privacy."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from nvtxbridge import _native
from nvtxbridge.nsight import agent, macros

# Where nsys finds programs and libraries and keeps its files, which GPUs it may sample, and the rank that it shows.
_NEEDED = re.compile(
    r"""PATH|LD_LIBRARY_PATH|LD_PRELOAD|HOME|TMPDIR|XDG_CONFIG_HOME|LANG|LC_ALL|LC_CTYPE|CUDA_VISIBLE_DEVICES
    |CUDA_DEVICE_ORDER|OMPI_COMM_WORLD_RANK|MV2_COMM_WORLD_RANK|PMI_RANK|SLURM_PROCID|(NSYS|QUADD|NVLOG)_\w+""",
    re.VERBOSE,
)


def needed(environ: Mapping[str, str], words: Iterable[str] = ()) -> dict[str, str]:
    """`words` are nsys's options, whose macros may name more."""
    named = {name for word in words for name in macros.variables(word)}
    named.update(re.findall(r"[^,\s]+", environ.get("NVTXBRIDGE_NSYS_VARIABLES", "")))
    return {name: value for name, value in environ.items() if name in named or _NEEDED.fullmatch(name)}


def helper() -> Path:
    return Path(_native.calls.__file__).with_name("libexec") / "hide-variables"


def helper_named(program: str, folder: Path) -> Path:
    """The report names a process after the file that nsys started."""
    link = folder / Path(program).name
    link.symlink_to(helper())
    return link


def hiding(words: Iterable[str]) -> list[str]:
    """What goes before nsys."""
    names = ",".join(sorted({*needed(os.environ, words), agent.MARK}))
    return [str(helper()), "--hide", str(helper().with_name("libhide-processes.so")), names]
