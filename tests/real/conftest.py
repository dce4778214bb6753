import pytest

from nvtxbridge.report import load
from support import cli


@pytest.fixture
def profiled(nsys):
    """Runs a command under the real nsys. Returns its output and the report."""

    def profile(*command, **options):
        done = cli("nsys", "-o", "out", "--export=sqlite", "-s", "none", "--cpuctxsw=none", *command, **options)
        return done, load("out.sqlite")

    return profile
