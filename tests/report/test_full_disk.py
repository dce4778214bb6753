"""A recording that finds no room says so, during the run and whenever it is read."""

import re
import shlex
import sys

import pytest

from support import need_program, run, script

APP = "import nvtxbridge\nwith nvtxbridge.region('work'): print('ran')"


@pytest.fixture
def on_a_small_disk():
    unshare = [need_program("unshare"), "--mount"]
    if run(*unshare, "true", status=None).returncode:
        pytest.skip("mounting a file system needs root")

    def outputs(options, fill):
        record = f"nvtxbridge record -o disk/out {shlex.join([sys.executable, str(script(APP))])}"
        steps = f"""mkdir disk && mount -t tmpfs -o {options} none disk && mkdir disk/out || exit 1
            {fill}; {record} > record.txt 2>&1 || exit 1
            nvtxbridge report disk/out > report.txt 2>&1; cat record.txt; echo %; cat report.txt"""
        return run(*unshare, "sh", "-c", steps).stdout.split("%\n")

    return outputs


@pytest.mark.parametrize(
    ("options", "fill"),
    [("size=64k", "cat /dev/zero > disk/rest"), ("size=4k", "true"), ("size=8k", "true"), ("nr_inodes=3", "true")],
    ids=["no room", "room for the stamp", "room for the header", "room for one file"],
)
def test_the_loss_is_told_each_time(on_a_small_disk, options, fill):
    during, later = on_a_small_disk(options, fill)
    assert "ran" in during and "launched nothing" not in during
    for output in (during, later):
        assert re.search("full disk|No space left|could not grow", output), output
