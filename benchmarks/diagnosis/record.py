"""Records the diagnosis benchmark on a GPU: `record.py OUT [--jobs N] [CASE ...]`.

Each case and its twin run once without a profiler and once under `nvtxbridge nsys`. OUT gets NAME[.fixed].sqlite.xz,
the source lines of C++ programs, ncu's report where the case needs one, the step times in times.json, and each run's
output in logs/. The logs and the reports that --keep saves name the machine and its paths, so they are not for
committing."""

import argparse
import contextlib
import json
import lzma
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from cases import ALL_CASES, CASES, HARDWARE_CASES, Case

from nvtxbridge.nsight.export import export_sqlite

PROGRAMS = Path(__file__).resolve().parent / "programs"
SCRUB = PROGRAMS.parents[2] / "tests/data/scrub.py"
TIMEOUT_S = 150  # includes the wait for the GPU; the programs limit their own turn on it
LAUNCHER = [sys.executable, "-m", "nvtxbridge"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
VARIABLES = {
    # The programs share the machine's cores and the GPU's memory.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # Tuning matrix products would keep the GPU from the others for many seconds.
    "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def command_of(case: Case) -> list[str]:
    program, *arguments = case.command.split()
    if program.endswith(".py"):
        launcher = [*TORCHRUN, f"--nproc-per-node={case.ranks}"] if case.ranks else []
        return [sys.executable, *launcher, str(PROGRAMS / program), *arguments]
    launcher = ["mpirun", "-n", str(case.ranks)] if case.ranks else []
    return [*launcher, str(Path(os.environ["NVTXBRIDGE_TEST_KOKKOS_CUDA"], program).resolve()), *arguments]


def gpu_name() -> str | None:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.check_output(query, text=True, timeout=20).partition("\n")[0]
    return None


def replace(file: Path, content: bytes) -> None:
    """The recording may be killed at any time, and must leave no half of a file."""
    partial = file.with_name(f"{file.name}.partial")
    partial.write_bytes(content)
    partial.replace(file)


def stop(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, because nsys then stops the program, which may be in another group."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(5)


class Recorder:
    def __init__(self, out: Path, keep: Path | None, lock: str) -> None:
        self.out, self.keep = out, keep
        self.environment = os.environ | VARIABLES | {"DIAGNOSIS_LOCK": lock}
        self.running: set[subprocess.Popen[bytes]] = set()
        self.began, self.writing = time.monotonic(), threading.Lock()
        self.counters = threading.Lock()  # they serve one profiler at a time
        # Recording some cases again keeps the times of the others.
        file = out / "times.json"
        self.times: dict[str, Any] = json.loads(file.read_text()) if file.exists() else {"cases": {}}
        self.times["gpu"] = gpu_name() or self.times.get("gpu")

    def run(self, command: list[str], folder: Path, log: Path) -> int:
        # Each nsys cleans up its TMPDIR when it ends. A pipe would stay open in a worker that is left behind.
        environment = self.environment | {"TMPDIR": str(folder)}
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.running.add(process)
        try:
            return process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            stop(process)
            raise
        finally:
            self.running.discard(process)

    def note_time(self, name: str, field: str, log: Path) -> float:
        found = re.search(r"ms per step: ([\d.]+)", log.read_text(errors="replace"))
        if not found:
            raise RuntimeError(f"it printed no time; see {log}")
        with self.writing:
            self.times["cases"].setdefault(name, {})[field] = float(found[1])
            replace(self.out / "times.json", f"{json.dumps(self.times, indent=2, sort_keys=True)}\n".encode())
        return float(found[1])

    def save_profile(self, name: str, folder: Path) -> None:
        if self.keep:
            for saved in folder.glob(f"{name}.*"):  # forked workers have a folder of recordings
                if saved.is_dir():
                    shutil.copytree(saved, self.keep / saved.name, dirs_exist_ok=True)
                else:
                    shutil.copy(saved, self.keep)
        export, scrubbed = folder / "export.sqlite", folder / "scrubbed.sqlite"
        export_sqlite(folder / f"{name}.nsys-rep", export)
        subprocess.run([sys.executable, SCRUB, export, scrubbed], check=True, timeout=TIMEOUT_S)
        replace(self.out / f"{name}.sqlite.xz", lzma.compress(scrubbed.read_bytes()))
        for lines in folder.glob("*.nvtxsym"):
            subprocess.run([sys.executable, SCRUB, lines, self.out / f"{name}.nvtxsym"], check=True, timeout=TIMEOUT_S)

    def study(self, name: str, command: list[str], folder: Path) -> int:
        launcher = [*LAUNCHER, "ncu", "--top", "2", "--clock-control", "none", "-o", f"{name}.ncu-rep"]
        with self.counters:
            status = self.run([*launcher, *command], folder, self.out / "logs" / f"{name}.ncu.log")
        scrub = [sys.executable, SCRUB, folder / f"{name}.ncu-rep", self.out / f"{name}.ncu-repz"]
        return status or subprocess.run(scrub, timeout=TIMEOUT_S).returncode

    def record(self, case: Case, fixed: bool, profiled: bool) -> bool:
        name = f"{case.name}.fixed" if fixed else case.name
        label = f"{name}.nsys" if profiled else name
        log, began = self.out / "logs" / f"{label}.log", time.monotonic()
        try:
            command = [*command_of(case), "fixed"] if fixed else command_of(case)
            options = ["--metrics"] if case.counters == "metrics" else []
            launcher = [*LAUNCHER, "nsys", *options, "-o", f"{name}.nsys-rep"] if profiled else []
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                with self.counters if profiled and options else contextlib.nullcontext():
                    status = self.run([*launcher, *command], Path(folder), log)
                ms = self.note_time(name, "profiled_ms" if profiled else "ms", log)
                if profiled:  # whatever the status: the launcher may fail after the report is written
                    self.save_profile(name, Path(folder))
                if profiled and case.counters == "top":
                    status = status or self.study(name, command, Path(folder))
            outcome, succeeded = f"{ms:.3f} ms per step, status {status}", status == 0
        except Exception as error:  # the other runs must go on
            outcome, succeeded = f"FAILED: {error!r}", False
        now = time.monotonic()
        print(f"{now - self.began:4.0f} s  {label} ({now - began:.0f} s): {outcome}\n", end="", flush=True)
        return succeeded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", metavar="OUT", type=lambda text: Path(text).resolve())
    parser.add_argument(
        "cases",
        metavar="CASE",
        nargs="*",
        default=[],
        help="these cases, in this order (default: those of one process)",
    )
    parser.add_argument("--jobs", metavar="N", type=int, default=max((os.cpu_count() or 1) // 2, 1))
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="also save nsys's own reports there")
    options = parser.parse_intermixed_args()
    by_name = {case.name: case for case in ALL_CASES}
    if unknown := set(options.cases) - set(by_name):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    cases = [by_name[name] for name in dict.fromkeys(options.cases)] or [*CASES, *HARDWARE_CASES]
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if any(case.framework == "Kokkos" for case in cases) and "NVTXBRIDGE_TEST_KOKKOS_CUDA" not in os.environ:
        parser.error("set NVTXBRIDGE_TEST_KOKKOS_CUDA to the folder that has the Kokkos programs' binaries")
    for folder in filter(None, (options.out / "logs", options.keep)):
        folder.mkdir(parents=True, exist_ok=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        recorder = Recorder(options.out, options.keep, lock.name)
        runs = [(case, fixed, profiled) for case in cases for profiled in (True, False) for fixed in (False, True)]
        try:
            return 0 if all(list(pool.map(lambda run: recorder.record(*run), runs))) else 1
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            for process in list(recorder.running):
                stop(process)
            return 1


if __name__ == "__main__":
    sys.exit(main())
