"""Fixtures that the tests and the benchmarks share."""

import os
import sys
from pathlib import Path

import pytest

import nvtxbridge
from nvtxbridge import nsight
from support import need_module
from support.native import Host

_KEPT = ("NVTXBRIDGE_NSYS", "NVTXBRIDGE_NCU", "NVTXBRIDGE_TEST_")
_CLEARED = ("NVTXBRIDGE_", "NVTX_", "KOKKOS_", "XPTI_", "OMPI_", "PMI", "SLURM_", "COLUMNS", "FORCE_COLOR")
_CLEARED += ("FLUX_", "PALS_", "TORCHELASTIC_", "I_MPI_")


@pytest.fixture(autouse=True)
def _clean_surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(_CLEARED) and not name.startswith(_KEPT):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def _tool(name):
    try:
        return nsight.find(name).path
    except nvtxbridge.Error:
        pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def nsys():
    return _tool("nsys")


@pytest.fixture(scope="session")
def ncu():
    need_module("ncu_report")
    return _tool("ncu")


@pytest.fixture
def plain_host():
    return Host()


@pytest.fixture(scope="session")
def gpu():
    from nvtxbridge.nsight.doctor import describe_gpu

    return describe_gpu().get("gpu") or pytest.skip("an NVIDIA GPU is not installed")
