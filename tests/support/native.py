"""Builds the library and the C helpers, and plays callback scripts through them."""

import functools
import itertools
import os
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from nvtxbridge.report import load
from support import ROOT, built_once, need_program, run

_SANITIZE = "-DCMAKE_C_FLAGS=-g -O1 -fno-sanitize-recover=all -fsanitize="
FLAVOURS = {
    "gcc": [],
    "asan": [f"{_SANITIZE}address,undefined", "-DCMAKE_BUILD_TYPE=Debug"],
    "tsan": [f"{_SANITIZE}thread", "-DCMAKE_BUILD_TYPE=Debug"],
    "clang": ["-DCMAKE_C_COMPILER=clang"],
    "aarch64": ["-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc", "-DCMAKE_SYSTEM_NAME=Linux"],
    "fuzz": ["-DCMAKE_C_COMPILER=clang", f"{_SANITIZE}fuzzer-no-link,address,undefined", "-DCMAKE_BUILD_TYPE=Debug"],
}
_PROGRAMS = {"clang": ["clang"], "fuzz": ["clang"], "aarch64": ["aarch64-linux-gnu-g++", "qemu-aarch64"]}
# The sanitizers of GCC 12 and Clang 14 cannot live with the address randomization of newer kernels.
_FIXED_ADDRESSES = ["setarch", "-R"]
_RUNNERS = {"aarch64": ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"], "gcc": [], "clang": []}


def cmake(*arguments):
    return run(shutil.which("cmake", path=Path(sys.executable).parent) or need_program("cmake"), *arguments)


@functools.cache
def build(flavour):
    for program in _PROGRAMS.get(flavour, ()):
        need_program(program)
    options = ["-DNVTXBRIDGE_TESTS=ON", "-DNVTXBRIDGE_WERROR=ON", f"-DPython_EXECUTABLE={sys.executable}"]
    with built_once(flavour) as (folder, is_due):
        if is_due:
            if not (folder / "Makefile").exists():  # from then on, make runs CMake when it must
                cmake("-S", ROOT, "-B", folder, "-G", "Unix Makefiles", *options, *FLAVOURS[flavour])
            cmake("--build", folder, "--parallel", os.cpu_count())
    return folder


class Call(NamedTuple):
    pid: int
    thread: int
    call: str
    domain: str
    id: int
    category: int
    color: int
    payload: int
    registered: bool
    name: str


class Nvtx:
    """What tests/native/nvtx_probe.c saw. Making one checks that the calls balance."""

    def __init__(self, log, balanced=True):
        self.calls = []
        for record in log.read_bytes().split(b"\0")[:-1] if log.exists() else ():
            pid, thread, call, domain, *numbers, name = record.decode(errors="surrogateescape").split("\t", 9)
            self.calls.append(Call(int(pid), int(thread), call, domain, *map(int, numbers), name))
        # Samples of the stack depend on the machine's load.
        self.calls = [
            call for call in self.calls if call.name not in ("host code", "garbage collection", "python sample")
        ]
        self.paths = []
        stacks, spans = defaultdict(list), Counter()
        for call in self.calls:
            stack = stacks[call.pid, call.thread]
            if call.call == "push":
                stack.append(call)
                self.paths.append(" > ".join(entry.name for entry in stack))
            elif call.call == "pop":
                assert stack and stack.pop().domain == call.domain, f"a pop without its push: {call}"
            elif call.call in ("start", "end"):
                spans[call.pid, call.domain, call.id] += 1 if call.call == "start" else -1
        assert not balanced or (not any(stacks.values()) and not any(spans.values())), "ranges were left open"

    def of(self, *calls):
        return [call for call in self.calls if call.call in calls]

    def names(self, call="push"):
        return [found.name for found in self.of(call)]


def probe_environment(log, flavour="gcc"):
    return {"NVTX_INJECTION64_PATH": build(flavour) / "libnvtx_probe.so", "NVTX_PROBE_LOG": log}


def scripted_clock():
    """For a plain host, whose times then depend on its steps alone."""
    return {"LD_PRELOAD": build("gcc") / "libscripted_clock.so"}


class Played(NamedTuple):
    stdout: str
    stderr: str
    nvtx: Nvtx
    folder: Path

    @property
    def report(self):
        return load(self.folder)


def kernel(label, slot=0, kind="for"):
    return [(kind, label, slot), (f"end_{kind}", slot)]


def busy(label, ms, kind="for"):
    return [(kind, label, 0), ("sleep_ms", ms), (f"end_{kind}", 0)]


def pause(ms):
    return [("sleep_ms", ms)]


def region(name, *inside):
    return [("push", name), *(command for commands in inside for command in commands), ("pop",)]


def unfolding_label(number):
    """In letters, since numbered labels would fold."""
    return f"kernel {number}".translate(str.maketrans("0123456789", "abcdefghij"))


def on(thread, *commands):
    return [(thread, *command) for command in commands]


def as_script(commands):
    def field(value):
        return "%" if value is None else quote(value if isinstance(value, bytes) else str(value), safe="")

    lines = (command if isinstance(command[0], int) else (0, *command) for command in commands)
    return "".join("\t".join(map(field, line)) + "\n" for line in lines)


class Host:
    def __init__(self, flavour="gcc"):
        self.flavour = flavour
        self.folder = build(flavour)
        self.library = self.folder / "libnvtxbridge.so"
        self.runner = _RUNNERS.get(flavour, _FIXED_ADDRESSES)
        self._serial = itertools.count()

    def command(self, program="driver"):
        return [*self.runner, self.folder / program, self.library]

    def _play(self, command, text, env, nvtx, record, balanced, **options):
        serial = next(self._serial)
        log, folder = Path(f"nvtx{serial}.log").absolute(), Path(f"recording{serial}").absolute()
        environment = {"DRIVER_CHECKS_ERRNO": 1, "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0 atexit_sleep_ms=0"}
        environment |= probe_environment(log, self.flavour) if nvtx else {}
        environment |= {"NVTXBRIDGE_OUTPUT": folder} if record else {}
        done = run(*command, input=text, env=environment | (env or {}), **options)
        stderr = "".join(line for line in done.stderr.splitlines(True) if "ASan doesn't fully support" not in line)
        return Played(done.stdout, stderr, Nvtx(log, balanced), folder)

    def play(self, *commands, env=None, nvtx=True, record=True, balanced=True, init=True, **options):
        """A command is a tuple, with a thread's number in front unless it is for the main thread."""
        text = as_script([("init",)] * init + list(commands))
        return self._play(self.command(), text, env, nvtx, record, balanced, **options)

    def stress(self, scenario, threads, rounds, env=None, nvtx=True, balanced=True):
        return self._play([*self.command("stress"), scenario, threads, rounds], "", env, nvtx, True, balanced)

    def start(self, *commands, env):
        """A host that runs while the test goes on."""
        environment = {**os.environ, **{name: str(value) for name, value in env.items()}}
        child = subprocess.Popen(self.command(), stdin=subprocess.PIPE, env=environment, text=True)
        child.stdin.write(as_script([("init",), *commands]))
        child.stdin.close()
        return child
