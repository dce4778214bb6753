"""What the tests and the benchmarks share."""

import collections
import contextlib
import fcntl
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from nvtxbridge.nsight import agent

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "tests/programs"
DATA = ROOT / "tests/data"
EXAMPLES = ROOT / "examples"
_RUN = os.urandom(8).hex()
CLI = [sys.executable, "-m", "nvtxbridge"]
QUICK = ["-s", "none", "--cpuctxsw=none"]  # for nsys


def run(*command, env=None, status=0, **options):
    """Runs a command and checks its exit status, unless that is None."""
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    arguments = [word if isinstance(word, bytes) else str(word) for word in command]
    done = subprocess.run(
        arguments, env=environment, capture_output=True, text=True, errors="surrogateescape", **options
    )
    assert status is None or done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


@contextlib.contextmanager
def built_once(name):
    """Yields a folder under build/, and whether this run has yet to build it. Parallel workers take turns."""
    folder = ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    this_run = os.environ.get("PYTEST_XDIST_TESTRUNUID", _RUN)
    with (folder / "built-by").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        yield folder, stamp.read() != this_run
        stamp.truncate(0)
        stamp.write(this_run)


def cli(*arguments, **options):
    return run(*CLI, *arguments, **options)


def plain_nsys(nsys, verb, *arguments, env=None, **options):
    """Runs nsys without a launcher, and checks that it succeeds. If nsys loses its agent, the program may run twice."""

    def attempt(ticket):
        # Files, since a lost session would hold a pipe open.
        with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
            redirect = ["sh", "-c", 'exec > "$0" 2> "$1"; shift; exec "$@"', stdout.name, stderr.name]
            command = [*redirect, nsys, verb, f"--session-new=test-{os.urandom(8).hex()}", *arguments]
            done = run(*command, env=(env or {}) | {agent.MARK: ticket}, status=None, **options)
            done.stdout, done.stderr = stdout.read(), stderr.read()
        return done, agent.is_said_lost(done.stderr)

    done, lost = agent.with_restarts(nsys, attempt)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert not lost, lost.explain()
    return done


def script(source, name="app.py"):
    Path(name).write_text(textwrap.dedent(source))
    return Path(name).absolute()


def python(source, **options):
    return run(sys.executable, script(source), **options)


def executable(path, source):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{textwrap.dedent(source)}\n")
    path.chmod(0o755)
    return path.absolute()


def as_json(*arguments):
    return json.loads(cli("report", *arguments, "--format", "json").stdout)


def counts(report, *kinds):
    return {row.name: row.count for row in report.rows if not kinds or row.kind in kinds}


def row(report, name):
    (found,) = (row for row in report.rows if row.name == name)
    return found


def stems(names):
    """Names without their hashes."""
    return {name.partition(" ~")[0] for name in names}


def complaints(stderr):
    """Any run of nsys may need a second start, so that line is not among them."""
    return [line for line in stderr.splitlines() if line.startswith("nvtxbridge: ") and agent.RESTARTING not in line]


def assert_one_line(done, *parts):
    assert len(done.stderr.splitlines()) == 1 and done.stderr.startswith("nvtxbridge: "), done.stderr
    assert all(str(part) in done.stderr for part in parts), done.stderr


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def need_module(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")


def need_path(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set"))


def tree(report):
    """{"outer > inner": count}"""
    found, stack = {}, []
    for depth, node in report.walk():
        stack[depth:] = [node.key.name]
        found[" > ".join(stack)] = node.count
    return found


def marked_lines(file):
    """The numbers of the lines that end in a comment `site: NAME`, by name."""
    found = (re.search(r"(?:#|//|/\*) site: (.*?)(?: \*/)?$", line) for line in Path(file).read_text().splitlines())
    return {match[1]: number for number, match in enumerate(found, 1) if match}


def by_line(path, name):
    """How often each line launched the rows that have `name` in theirs."""
    from nvtxbridge.report import load

    found = collections.Counter()
    for entry in load(path, by="line").rows:
        if name in entry.name:
            found[entry.part["line"]] += entry.count
    return dict(found)
