"""The rank that holds a real job back, with Open MPI, Intel MPI and Gloo."""

import sys
from pathlib import Path

import pytest

from nvtxbridge.nsight import mpi
from nvtxbridge.report import load
from support import CLI, PROGRAMS, QUICK, cli, need_module, need_path, run, script
from support.sandbox import sandbox  # noqa: F401

# ruff: noqa: F811 (a fixture is an argument)

PATTERNS = [sys.executable, PROGRAMS / "mpi_patterns.py"]
MS = 1_000_000


@pytest.fixture
def profiled_ranks(mpirun, nsys):
    def profile(ranks, *command):
        yielding = ["--mca", "mpi_yield_when_idle", 1]  # there may be fewer cores than ranks
        run(*mpirun, *yielding, "-n", ranks, *CLI, "nsys", *QUICK, "-o", "out/app", *command, timeout=300)
        return load("out")

    return profile


def sizes_in(report):
    return {each.name: each.bytes and each.bytes // each.count for each in report.collectives}


def stragglers(report):
    return [(finding.rank, finding.name) for finding in report.findings if finding.code == "straggler"]


@pytest.mark.parametrize(
    ("pattern", "sizes"),
    [
        ("subgroups", {"MPI_Allreduce": None, "MPI_Barrier": 0, "MPI_Allgather": 5}),
        ("ring", {"MPI_Sendrecv": 1024}),
        ("nonblocking", {"MPI_Waitall": 1024, "MPI_Iallreduce": 1024}),
        ("started", {"MPI_Waitall": 1024}),
    ],
)
def test_mpi4py(profiled_ranks, pattern, sizes):
    need_module("mpi4py")
    report = profiled_ranks(4, *PATTERNS, pattern)
    assert sizes_in(report) == sizes
    assert stragglers(report) == [(2, "prepare")]
    assert [each.wait_ns > 50 * MS for each in report.steady.rank_steps] == [True, True, False, True]


def test_receives_from_any_rank_are_not_matched(profiled_ranks):
    need_module("mpi4py")
    report = profiled_ranks(4, *PATTERNS, "any_source")
    assert not stragglers(report) and [each.wait_ns for each in report.collectives] == [None]
    assert "could not be matched" in " ".join(report.notes)


def test_a_job_of_which_only_some_ranks_are_profiled_ends(profiled_ranks):
    need_module("mpi4py")
    report = profiled_ranks(4, "--ranks", "0,1", *PATTERNS, "subgroups")
    assert not stragglers(report) and report.missing_ranks == [2, 3]
    assert {each.name: each.wait_ns is None for each in report.collectives} == {
        "MPI_Allreduce": False,
        "MPI_Barrier": True,
        "MPI_Allgather": True,
    }


def test_kokkos_under_nsys(profiled_ranks, kokkos_app):
    report = profiled_ranks(2, kokkos_app)
    assert stragglers(report) == [(1, "read forcing")]
    assert sizes_in(report) == {"MPI_Allreduce": None}


def test_kokkos_in_a_recording(mpirun, kokkos_app):
    run(*mpirun, "-n", 2, *CLI, "record", "-o", "out", kokkos_app)
    assert stragglers(load("out")) == [(1, "read forcing")]


# The model is tiny, so that the delay is most of a step even on a busy machine.
DDP = """
    import sys, time, torch, torch.distributed as dist

    class Data(torch.utils.data.Dataset):
        def __len__(self): return 20
        def __getitem__(self, index):
            time.sleep(0.15 * dist.get_rank() * ("DataLoader" in sys.argv))
            return torch.ones(8, 64)

    def prepare():
        time.sleep(0.15 * dist.get_rank() * ("prepare" in sys.argv))

    dist.init_process_group("gloo")
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for batch in torch.utils.data.DataLoader(Data()):
        prepare()
        net(batch).sum().backward()
        optimizer.step()
    del net
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("cause", ["prepare", "DataLoader"])
def test_ddp_with_gloo(cause):
    need_module("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    job = [*torchrun, "--nproc-per-node=2", script(DDP), cause]
    cli("record", "-o", "out", *job, env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": 1})
    report = load("out")
    assert stragglers(report) == [(1, cause)] and report.findings[0].code == "straggler"


@pytest.mark.parametrize("is_link", [True, False], ids=["libmpi.so is the library", "it is a copy"])
def test_intel_mpi_is_traced_only_where_that_is_safe(sandbox, nsys, is_link):
    need_module("mpi4py")
    prefix = need_path("NVTXBRIDGE_TEST_INTEL_MPI")
    if is_link:
        Path("libmpi.so").symlink_to(prefix / "lib/libmpi.so.12")
    folders = f"{Path.cwd()}:{prefix}/lib"
    env = {"I_MPI_ROOT": prefix, "I_MPI_FABRICS": "shm", "LD_LIBRARY_PATH": folders, "MPI4PY_MPIABI": "mpich"}
    launcher = [prefix / "bin/mpiexec.hydra", "-launcher", "fork", "-hosts", "localhost", "-n", 4]
    run(*sandbox, *launcher, *CLI, "nsys", *QUICK, "-o", "out/app", *PATTERNS, "nonblocking", env=env, timeout=300)
    # nsys sees only the waits, since mpi4py begins its requests with the calls for large counts.
    expected = {"MPI_Waitall": None, "MPI_Wait": None} if is_link else {}
    assert {each.name: each.wait_ns for each in load("out").collectives} == expected


def test_the_program_may_stand_behind_others(kokkos_app, mpirun):
    assert mpi.implementation([*mpirun, "-n", "2", "env", "A=1", str(kokkos_app)], is_in_job=False) == "openmpi"
    assert mpi.implementation([*mpirun, "-n", "2", "true"], is_in_job=True) is None
    assert mpi.implementation([sys.executable, "app.py"], is_in_job=False) is None


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([], "cuda,mpi,nvtx openmpi"),
        (["-t", "cuda"], "cuda,nvtx"),
        (["-t", "mpi"], "mpi,nvtx openmpi"),
        (["--mpi-impl=mpich"], "cuda,mpi,nvtx mpich"),
    ],
)
def test_the_users_options_stay(nsys, kokkos_app, given, expected):
    words = cli("nsys", "--dry-run", *given, kokkos_app).stdout.replace("=", " ").split()
    values = {name: words[words.index(name) + 1] for name in ("-t", "--trace", "--mpi-impl") if name in words}
    assert " ".join(values.values()) == expected
