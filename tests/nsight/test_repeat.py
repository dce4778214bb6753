"""`--repeat N`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, assert_one_line, cli, counts, script

QUICK = ["-s", "none", "--cpuctxsw=none"]
# Marks its input, and fails once it has run as often as its argument says.
APP = """
    import os, sys, nvtxbridge
    nvtxbridge.mark(sys.stdin.read())
    with open("times", "a") as times:
        times.write(".")
    sys.exit(3 if sys.argv[1:] == [str(os.path.getsize("times"))] else 0)
"""


def repeated(*words, status=0):
    Path("input").write_text("work")
    with open("input") as stdin:
        return cli(*words, stdin=stdin, status=status)


@pytest.mark.parametrize("launcher", [["record"], ["nsys", *QUICK]], ids=["record", "nsys"])
def test_repeats_are_one_run_and_each_gets_the_input(launcher, nsys):
    done = repeated(*launcher, "--repeat", 2, sys.executable, script(APP))
    report = load("nvtxbridge-out")
    assert [counts(repeat) for repeat in report.repeats] == [{"work": 1}] * 2
    assert report.losses == [] and done.stderr.count("more with:") == 1


def test_a_failure_ends_the_repeats_and_the_report_says_so():
    done = repeated("record", "--repeat=4", sys.executable, script(APP), 2, status=3)
    assert Path("times").read_text() == ".." and "stopped after 2 of 4 repeats" in done.stderr
    assert any("4" in loss and "repeats" in loss for loss in load("nvtxbridge-out").losses)


def test_an_interrupt_ends_the_repeats_even_if_the_program_handles_it():
    body = "trap 'exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*CLI, "record", "--repeat=3", "sh", "-c", body], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"ready\n"
        child.terminate()
        assert (child.stdout.read(), child.wait()) == (b"", -signal.SIGTERM)


def test_an_earlier_run_of_the_same_name_is_kept_or_replaced_whole(nsys):
    for name in ("out.nsys-rep", "out.rep7.nsys-rep", "out.other.nsys-rep"):
        Path(name).write_text("earlier")
    words = ["nsys", *QUICK, "--repeat=2", "-o", "out"]
    assert_one_line(cli(*words, "true", status=2), "out.nsys-rep exists")
    repeated(*words, "-f", sys.executable, script(APP))
    kept = sorted(name for name in os.listdir() if name.startswith("out"))
    assert kept == ["out.other.nsys-rep", "out.rep1.nsys-rep", "out.rep2.nsys-rep"] and len(load("out").repeats) == 2


def test_a_rank_cannot_repeat():
    assert_one_line(cli("record", "--repeat=2", "true", env={"PMI_RANK": 0}, status=2), "outside the job")
