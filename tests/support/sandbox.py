"""A network of its own for tests that start servers."""

import subprocess
import tempfile

import pytest

from support import need_program, run


@pytest.fixture(scope="module")
def sandbox():
    """A prefix for commands. They run where loopback is the only network, and all end with this fixture."""
    unshare = [need_program("unshare"), "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if run(*unshare, "true", status=None).returncode:
        pytest.skip("making a network namespace needs root")
    # Without a second address, getaddrinfo takes the machine for one that has no IPv4.
    setup = f"{need_program('ip')} link set lo up && ip address add 127.0.0.2/8 dev lo && echo up"
    setup += " && cat; true"  # while it waits for cat, the shell reaps Slurm's orphans
    with (
        # An nsys in here would remove the files of an nsys outside, and the reverse. The path is short, for sockets.
        tempfile.TemporaryDirectory() as temporary,
        subprocess.Popen([*unshare, "sh", "-c", setup], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper,
    ):
        assert keeper.stdout.readline() == b"up\n"
        spaces = f"/proc/{keeper.pid}/ns"
        enter = [f"--net={spaces}/net", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt", "--wd=."]
        yield ["nsenter", *enter, "env", f"TMPDIR={temporary}"]
