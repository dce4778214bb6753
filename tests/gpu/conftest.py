import os

import pytest

from nvtxbridge.report import load
from support import cli


@pytest.fixture(autouse=True)
def _needs_a_gpu(gpu, request):
    if request.node.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("a GPU for this test alone")


@pytest.fixture
def under_ncu(ncu):
    """Never changes the card's clocks, and reads one cheap counter unless given a section or a set."""

    def profile(*words, **options):
        cheap = [] if {"--set", "--section"} & set(map(str, words)) else ["--metrics", "gpu__time_duration.sum"]
        done = cli("ncu", "--clock-control", "none", *cheap, "-o", "out", "-f", *words, **options)
        return done, load("out.ncu-rep")

    return profile


@pytest.fixture
def under_nsys(nsys):
    def profile(*words, **options):
        done = cli("nsys", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "out", "-f", *words, **options)
        return done, load("out.sqlite")

    return profile
