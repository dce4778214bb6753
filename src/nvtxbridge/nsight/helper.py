"""Runs a helper program, apart from any profiler that this process is under."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_INJECTION = ("LD_PRELOAD", "NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH")


class Outcome(NamedTuple):
    status: int | None  # None: it did not start, or did not end in time
    output: str

    @property
    def last_line(self) -> str:
        return next((line.strip() for line in reversed(self.output.splitlines()) if line.strip()), "no output")


def without_profiler(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _INJECTION}


def run(
    command: Sequence[str | os.PathLike[str]], timeout: float | None, environ: Mapping[str, str] | None = None
) -> Outcome:
    environment = without_profiler(environ or os.environ)
    # A file rather than a pipe, which a daemon that the helper leaves behind would hold open.
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment, start_new_session=True
            )
        except OSError as error:
            return Outcome(None, error.strerror or str(error))
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            return Outcome(None, f"no answer within {timeout:g} s")
        finally:
            if child.poll() is None:
                with contextlib.suppress(OSError, AttributeError):
                    os.killpg(child.pid, signal.SIGKILL)  # a wrapper script's children too
                child.kill()
                child.wait()
        output.seek(0)
        return Outcome(child.returncode, output.read().decode(errors="replace"))
