import pytest

from nvtxbridge.report import load
from support import PROGRAMS, built_once, cli, need_program, run


@pytest.fixture
def profiled(nsys):
    """Runs a command under the real nsys. Returns its output and the report."""

    def profile(*command, **options):
        done = cli("nsys", "-o", "out", "--export=sqlite", "-s", "none", "--cpuctxsw=none", *command, **options)
        return done, load("out.sqlite")

    return profile


@pytest.fixture(scope="session")
def kokkos_app():
    compiler = [need_program("mpicxx.openmpi"), "-std=c++14", "-O2", "-g", "-I/usr/include/trilinos"]
    with built_once("kokkos_late_reader") as (folder, is_new):
        if is_new:
            run(*compiler, PROGRAMS / "kokkos_late_reader.cpp", "-o", folder / "app", "-ltrilinos_kokkoscore")
    return folder / "app"
