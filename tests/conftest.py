import os
import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from nvtxbridge.nsight import agent  # noqa: E402
from support import EXAMPLES, PROGRAMS, built_once, need_program, run  # noqa: E402
from support.fixtures import _clean_surroundings, gpu, ncu, nsys, plain_host  # noqa: E402, F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_REMEDIES = {
    "alone": "run `pytest -m alone` without -n",
    "GPU": "run `pytest -m gpu` on a machine with one",
    "^(nsys|ncu) ": "install Nsight, or conda-forge's nsight-compute",
    "^NVTXBRIDGE_TEST_": "CONTRIBUTING.md says what each points at, and .ci/run sets them",
    "": ".ci/run installs them; for Python's, `.venv/bin/pip install -r .ci/requirements.txt`",
}


def pytest_collection_modifyitems(config, items):
    """The launcher must not start a program twice, but a test can start over."""
    if config.pluginmanager.hasplugin("rerunfailures"):
        for item in items:
            if not item.get_closest_marker("loses_agent"):
                item.add_marker(pytest.mark.flaky(reruns=2, only_rerun=[re.escape(agent.MAY_BE_RUNNING)]))


@pytest.hookimpl(wrapper=True, trylast=True)  # so that pytest-rerunfailures sees this verdict
def pytest_runtest_makereport(item, call):
    """CI installs everything, so a skip there hides a test. Only a GPU cannot be installed."""
    report = yield
    if report.skipped and os.environ.get("NVTXBRIDGE_TEST_STRICT") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[-1]}"
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(
        report.longrepr[-1].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    if not reasons:
        return
    terminalreporter.section("skipped")
    groups = {}
    for reason, count in reasons.most_common():
        remedy = next(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason))
        groups.setdefault(remedy, Counter())[re.sub(" is not (installed|set)$", "", reason)] = count
    for remedy, missing in groups.items():
        terminalreporter.line(f"{missing.total():4} for want of {', '.join(missing)}: {remedy}")


@pytest.fixture(scope="session")
def kokkos_34():
    """Programs built against Debian's Kokkos 3.4."""
    if not Path("/usr/include/trilinos/Kokkos_Core.hpp").exists():
        pytest.skip("libtrilinos-kokkos-dev is not installed")
    compiler = [need_program("g++"), "-std=c++14", "-O2", "-g", "-I/usr/include/trilinos"]
    with built_once("kokkos") as (folder, _):
        own = (PROGRAMS / f"{name}.cpp" for name in ("kokkos_events", "kokkos_faults", "planted"))
        for source in (*own, EXAMPLES / "heat.cpp"):
            program = folder / source.stem
            if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
                run(*compiler, source, "-ltrilinos_kokkoscore", "-o", program)
    return folder


@pytest.fixture
def mpirun(monkeypatch):
    for name in ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"):
        monkeypatch.setenv(name, "1")
    return [need_program("mpirun"), "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
