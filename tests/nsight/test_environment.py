"""The real nsys stores no variable but those that it needs, and the program still gets them all."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, QUICK, cli, counts, executable, run, script

APP = """
    import json, os, nvtxbridge
    with nvtxbridge.region("work"), open("variables.json", "w") as file:
        json.dump(dict(os.environ), file)
"""
PROFILE = ["nsys", *QUICK, "--export=sqlite", "-o", "out"]


@pytest.fixture
def token(nsys):
    return os.urandom(16).hex()


def files_with(token):
    """A report is compressed, but not so that a random token would change."""
    reports = sorted(Path().glob("out*.nsys-rep")) + sorted(Path().glob("out*.sqlite"))
    assert reports
    return [file.name for file in reports if token.encode() in file.read_bytes()]


def variables():
    return json.loads(Path("variables.json").read_text())


def test_the_program_gets_every_variable_and_the_report_none(token):
    given = {
        "MY_TOKEN": token,
        "EMPTY": "",
        "odd.name%%": "a=b\nc, d",
        "BYTES": os.fsdecode(b"\xff"),
        "BIG": "x" * 99999,
    }
    cli(*PROFILE, sys.executable, script(APP), env=given | {"LD_PRELOAD": "libm.so.6"})
    assert (given | {"OMP_NUM_THREADS": "2"}).items() <= variables().items() and not files_with(token)
    assert variables()["LD_PRELOAD"].startswith("libm.so.6:")
    assert not {"NVTXBRIDGE_HIDDEN_VARIABLES", "NVTXBRIDGE_TICKET"} & variables().keys()
    assert counts(load("out.sqlite")) == {"work": 1}


def test_nor_does_it_store_those_of_other_processes(token):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"OTHER_TOKEN": token}):
        cli(*PROFILE, sys.executable, script(APP))
    assert not files_with(token)


def test_with_ranks_and_macros(token, mpirun):
    output = ["-o", "out-%q{TRIAL}"]
    run(*mpirun, "-n", 2, *CLI, *PROFILE[:-2], *output, sys.executable, script(APP), env={"KEY": token, "TRIAL": "a"})
    assert load(*Path().glob("out-a.rank?.sqlite")).ranks == [0, 1] and not files_with(token)


def test_when_the_collection_begins_after_the_program(token):
    cli(*PROFILE, "--delay=1", "sleep", 3, env={"MY_TOKEN": token})
    assert not files_with(token)


@pytest.mark.parametrize("options", [["-e", "A=b"], ["-n", "false"]])
def test_with_nsyss_own_options_for_variables(token, options):
    cli(*PROFILE, *options, sys.executable, script(APP), env={"MY_TOKEN": token})
    assert not files_with(token) and ("MY_TOKEN" in variables()) == (options[0] == "-e")


def test_a_variable_can_be_let_through(token, nsys):
    wrapper = executable("site/nsys", 'exec "$SITE_NSYS" "$@"')
    env = {"NVTXBRIDGE_NSYS": wrapper, "SITE_NSYS": nsys, "NOTE": token, "NVTXBRIDGE_NSYS_VARIABLES": "SITE_NSYS, NOTE"}
    cli(*PROFILE, sys.executable, script(APP), env=env)
    assert "out.sqlite" in files_with(token)


def test_a_wrapper_that_closes_files_gets_an_error_and_no_run_without_variables(nsys):
    closing = f"import os, sys; os.closerange(3, 999); os.execv({str(nsys)!r}, ['nsys', *sys.argv[1:]])"
    wrapper = executable("site/nsys", f'exec {sys.executable} -c "{closing}" "$@"')
    done = cli(*PROFILE, sys.executable, script(APP), env={"NVTXBRIDGE_NSYS": wrapper}, status=126)
    assert "set NVTXBRIDGE_NSYS to nsys itself" in done.stderr and not Path("variables.json").exists()


@pytest.mark.parametrize(("reads", "is_set"), [("KOKKOS_TOOLS_LIBS", False), ("KOKKOS_PROFILE_LIBRARY", True)])
def test_a_new_kokkos_behind_another_launcher_gets_no_variable_that_it_would_warn_of(reads, is_set):
    Path("app").write_text(f"#!/bin/sh\nenv  # Unable to load KokkosP library from {reads}\n")
    Path("app").chmod(0o755)
    assert ("KOKKOS_PROFILE_LIBRARY=" in cli("record", "timeout", "60", "./app", status=None).stdout) == is_set
