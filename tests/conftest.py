import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support import EXAMPLES, PROGRAMS, need_program  # noqa: E402
from support.fixtures import _clean_surroundings, gpu, ncu, nsys, plain_host  # noqa: E402, F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI installs everything, so a skip there hides a test. Only a GPU cannot be installed."""
    report = yield
    if report.skipped and os.environ.get("NVTXBRIDGE_TEST_STRICT") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def kokkos_34(tmp_path_factory):
    """Programs built against Debian's Kokkos 3.4."""
    if not Path("/usr/include/trilinos/Kokkos_Core.hpp").exists():
        pytest.skip("libtrilinos-kokkos-dev is not installed")
    folder = tmp_path_factory.mktemp("kokkos")
    compiler = [need_program("g++"), "-std=c++14", "-O2", "-I/usr/include/trilinos"]
    sources = (PROGRAMS / "kokkos_events.cpp", EXAMPLES / "heat.cpp")
    builds = [
        subprocess.Popen([*compiler, source, "-ltrilinos_kokkoscore", "-o", folder / source.stem]) for source in sources
    ]
    assert [build.wait() for build in builds] == [0, 0]
    return folder


@pytest.fixture
def mpirun(monkeypatch):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    return [need_program("mpirun"), "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
