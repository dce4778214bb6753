"""The profiler that this process runs under, if any."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from nvtxbridge._messages import Error
from nvtxbridge.nsight import discovery, environment, export, helper, layouts

_SESSION = "NSYS_PROFILING_SESSION_ID"
_TIMEOUT = 60.0


def is_profiled() -> bool:
    return any(os.environ.get(name) for name in (_SESSION, "NV_COMPUTE_PROFILER_PERFWORKS_DIR"))


def _own_nsys() -> discovery.Install:
    """Only the nsys that launched the session can talk to it, whatever NVTXBRIDGE_NSYS says."""
    environ = {name: value for name, value in os.environ.items() if name != "NVTXBRIDGE_NSYS"}
    return next(discovery.Search("nsys", layouts.Machine(environ)).installs(), None) or discovery.find("nsys")


def is_waiting() -> bool:
    """True inside `nsys launch` while nothing is collected. `nsys profile` sets the same variable."""
    session = os.environ.get(_SESSION)
    if not session or os.environ.get("NVTXBRIDGE_WINDOW"):  # then the launcher starts and stops it
        return False
    listing = helper.run([_own_nsys().path, "sessions", "list"], _TIMEOUT).output
    return any(session in (cells := line.split()) and "Launched" in cells for line in listing.splitlines())


def _control(nsys: discovery.Install, verb: str, *options: str) -> None:
    timeout = _TIMEOUT if verb == "start" else None  # stopping writes the report
    outcome = helper.run(
        [nsys.path, verb, f"--session={os.environ[_SESSION]}", *options], timeout, environment.needed(os.environ)
    )
    if outcome.status != 0:
        raise Error(f"`nsys {verb}` failed: {outcome.last_line}")


def _is_busy_nsys_thread(task: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(re.search(rb"(NSys|Comms).*\) [RD] ", (task / "stat").read_bytes()))
    return False


def wait_until_collecting(pids: Collection[int]) -> None:
    """`nsys start` can return before nsys's threads in the processes have acted on it, and no NVTX call tells when
    they have. Until they rest again, a busy machine would lose the block's first ranges."""
    looks_at_rest, deadline = 0, time.monotonic() + 2
    while looks_at_rest < 5 and time.monotonic() < deadline:
        time.sleep(0.005)
        is_busy = any(map(_is_busy_nsys_thread, (task for pid in pids for task in Path(f"/proc/{pid}/task").glob("*"))))
        looks_at_rest = 0 if is_busy else looks_at_rest + 1


@contextlib.contextmanager
def capture(output: Path) -> Iterator[Path]:
    """Collects while the block runs. A report that exists is kept, and the new one gets a number."""
    stem = first = str(output).removesuffix(".nsys-rep")
    number = 1
    while os.path.lexists(f"{stem}.nsys-rep") or os.path.lexists(f"{stem}.qdstrm"):
        number += 1
        stem = f"{first}.{number}"
    report, stream, nsys = Path(f"{stem}.nsys-rep"), Path(f"{stem}.qdstrm"), _own_nsys()
    output.parent.mkdir(parents=True, exist_ok=True)
    _control(nsys, "start", f"--output={str(report).replace('%', '%%')}", "--sample=none", "--cpuctxsw=none")
    owner = os.getpid()  # a forked child leaves the block too
    try:
        wait_until_collecting([owner])
        yield report
    finally:
        if os.getpid() == owner:
            _control(nsys, "stop")
    if os.getpid() == owner and not report.exists():
        raise Error(export.explain_raw_stream(nsys, stream) if stream.exists() else f"nsys did not write {report}")
