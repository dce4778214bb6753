"""Ranks and run ids under real job launchers, each in a network of its own."""

import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import QUICK, need_module, need_path, need_program, run, script
from support.sandbox import sandbox  # noqa: F401

# ruff: noqa: F811 (a fixture is an argument)

APP = "import nvtxbridge\nwith nvtxbridge.region('work'): pass\n"
SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 State=UNKNOWN
PartitionName=all Nodes={host} Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm(sandbox, tmp_path_factory):
    """A prefix for commands, which then find a cluster of one node."""
    daemons, folder = [need_program(name) for name in ("slurmctld", "slurmd")], tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(host=socket.gethostname().partition(".")[0], folder=folder))
    prefix = [*sandbox, "env", f"SLURM_CONF={folder}/slurm.conf"]
    for daemon in daemons:
        subprocess.run([*prefix, daemon], check=True, stdin=subprocess.DEVNULL)
    while run(*prefix, "sinfo", "--noheader", "--format=%t", status=None).stdout.strip() != "idle":
        time.sleep(0.2)
    return prefix


@pytest.fixture
def app():
    return shlex.join([sys.executable, str(script(APP))])


def runs_in(folder):
    """Each run's ranks."""
    found = {}
    for source in load(folder, run="all").sources:
        found.setdefault(source.run, []).append(source.rank)
    return sorted(sorted(ranks, key=str) for ranks in found.values())


def test_the_steps_of_a_batch_job(slurm, app):
    job = f"nvtxbridge record -o alone {app}; srun nvtxbridge record -o out {app}; srun nvtxbridge record -o out {app}"
    run(*slurm, "sbatch", "--wait", "-n2", "--wrap", job)
    assert runs_in("out") == [[0, 1], [0, 1]] and runs_in("alone") == [[None]]


def test_inside_an_interactive_allocation(slurm, app, nsys):
    Path("session.sh").write_text(f"""
        echo "$SLURM_PTY_PORT" > port
        nvtxbridge record -o alone {app}
        nvtxbridge record -o alone {app}
        srun --overlap -n2 nvtxbridge record -o out {app}
        srun --overlap -n2 nvtxbridge nsys --ranks 1 -s none --cpuctxsw=none -o chosen {app}
    """)
    on_a_terminal = "import pty, sys; sys.exit(bool(pty.spawn(sys.argv[1:])))"
    session = ["salloc", "-n2", "srun", "-n1", "--pty", "sh", "-e", "session.sh"]
    run(*slurm, sys.executable, "-c", on_a_terminal, *session, input="")
    assert Path("port").read_text().strip().isdigit()
    assert runs_in("out") == [[0, 1]] and runs_in("alone") == [[None], [None]]
    assert [file.name for file in Path().glob("chosen*.nsys-rep")] == ["chosen.rank1.nsys-rep"]


def test_torchruns_workers_inside_srun_each_get_a_report(slurm, app, nsys):
    need_module("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    worker = ["--no-python", "nvtxbridge", "nsys", "-s", "none", "--cpuctxsw=none", "-o", "out%q{SLURM_PROCID}"]
    run(*slurm, "srun", "-n1", *torchrun, *worker, *shlex.split(app))
    assert load(*Path().glob("out*.nsys-rep")).ranks == [0, 1]


def test_an_nsys_in_the_sandbox_leaves_another_tests_nsys_alone(sandbox, app, nsys):
    """The last nsys to end in a pid namespace removes the files of every session that shares its TMPDIR."""
    profile = "nvtxbridge nsys -s none --cpuctxsw=none"
    inner = shlex.join(["env", "-i", f"PATH={os.environ['PATH']}", f"NVTXBRIDGE_NSYS={nsys}", *sandbox])
    run(*shlex.split(profile), "-o", "outer", "sh", "-ec", f"{app}; {inner} {profile} -o inner {app}")
    assert [load(f"{name}.nsys-rep")["work"].count for name in ("outer", "inner")] == [1, 1]


def test_two_jobs_of_intel_mpi_are_two_runs(sandbox, app):
    root = need_path("NVTXBRIDGE_TEST_INTEL_MPI")
    env = {"I_MPI_ROOT": root, "PATH": f"{root}/bin:{os.environ['PATH']}"}
    for _ in range(2):
        job = [
            "mpiexec.hydra",
            "-launcher",
            "fork",
            "-hosts",
            "localhost",
            "-n",
            2,
            "nvtxbridge",
            "record",
            "-o",
            "out",
        ]
        run(*sandbox, *job, *shlex.split(app), env=env)
    assert runs_in("out") == [[0, 1], [0, 1]] and load("out").sources[0].run.startswith("impi-")


SRUN = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": 5, "WORLD_SIZE": 8, "GROUP_WORLD_SIZE": 2}
DEEPSPEED = {"LOCAL_RANK": 1, "RANK": 5, "WORLD_SIZE": 8, "CROSS_SIZE": 2, "MASTER_ADDR": "node1", "MASTER_PORT": 29500}


@pytest.mark.parametrize(
    ("env", "job"),
    [
        ({"FLUX_TASK_RANK": 3, "FLUX_JOB_SIZE": 4, "FLUX_JOB_ID": "f2B"}, [3, 4, "flux-f2B"]),
        ({"FLUX_TASK_RANK": 3, "FLUX_JOB_SIZE": 4, "FLUX_JOB_ID": "f2B", **SRUN}, [3, 4, "flux-f2B"]),
        ({"PALS_RANKID": 6, "PALS_APID": "ab-12"}, [6, 0, "pals-ab-12"]),
        ({"PALS_RANKID": 6, "PALS_APID": "ab-12", "PMI_RANK": 6, "PMI_SIZE": 8}, [6, 8, "pals-ab-12"]),
        (TORCHRUN | SRUN, [5, 8, "slurm-7.0"]),
        (DEEPSPEED | SRUN, [5, 8, "slurm-7.0"]),
        (DEEPSPEED, [5, 8, "torch-29500-node1"]),
        ({"LOCAL_RANK": 0, "RANK": 0, "WORLD_SIZE": 1} | SRUN, [1, 2, "slurm-7.0"]),
        ({"PMIX_RANK": 3, "PMIX_NAMESPACE": "prte-a@2"}, [3, 0, "pmix-prte-a@2"]),
        ({"MV2_COMM_WORLD_RANK": 2, "MV2_COMM_WORLD_SIZE": 4, "MPIRUN_ID": 77}, [2, 4, "mvapich-77"]),
    ],
    ids=[
        *("Flux", "Flux in Slurm", "PALS", "PALS with PMI", "torchrun on two nodes"),
        *("DeepSpeed in Slurm", "DeepSpeed", "an image's defaults in Slurm", "PMIx", "MVAPICH"),
    ],
)
def test_other_launchers_by_their_variables(app, env, job):
    run("nvtxbridge", "record", "-o", "out", *shlex.split(app), env=env)
    (source,) = load("out").sources
    assert [source.rank, source.ranks, source.run] == job


def test_pmix_under_srun_keeps_the_jobs_size(app):
    env = SRUN | {"PMIX_RANK": 1, "PMIX_NAMESPACE": "slurm.pmix.7.0"}
    run("nvtxbridge", "record", "-o", "out", *shlex.split(app), env=env)
    (source,) = load("out").sources
    assert [source.rank, source.ranks, source.run] == [1, 2, "slurm-7.0"]


def test_a_program_that_starts_mpi_by_itself_is_no_rank(sandbox, mpirun):
    start = "import ctypes\nmpi = ctypes.CDLL('libmpi.so.40', ctypes.RTLD_GLOBAL)\nmpi.MPI_Init(None, None)\n"
    app = script(f"{start}{APP}mpi.MPI_Finalize()")
    run(*sandbox, "nvtxbridge", "record", "-o", "out", sys.executable, app, env={"OMPI_MCA_oob_tcp_if_include": "lo"})
    assert runs_in("out") == [[None]]


LIGHTNING = """
    import lightning, torch
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Net(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)
        def training_step(self, batch):
            return self.layer(batch).sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True,
                                plugins=[LightningEnvironment()])
    trainer.fit(Net(), torch.utils.data.DataLoader(torch.ones(8, 2)))
"""


@pytest.mark.parametrize("verb", ["record", "nsys"])
def test_lightnings_workers_inside_srun_have_their_own_ranks(slurm, nsys, verb):
    need_module("lightning")
    launcher = ["nvtxbridge", verb, *QUICK * (verb == "nsys"), "-o", "out/"]
    run(*slurm, "srun", "-n1", *launcher, sys.executable, script(LIGHTNING), env={"GLOO_SOCKET_IFNAME": "lo"})
    report = load("out")
    assert report.ranks == [0, 1] and report["Net.layer"].count == 16 and not report.missing_ranks


@pytest.mark.parametrize("verb", ["record", "nsys"])
def test_two_jobs_with_one_id_are_two_runs(app, nsys, verb):
    for size in (2, 2, 3):
        for rank in range(size):
            env = {"PMI_RANK": rank, "PMI_SIZE": size}
            run("nvtxbridge", verb, *QUICK * (verb == "nsys"), "-o", "out/", *shlex.split(app), env=env)
    assert runs_in("out") == [[0, 1], [0, 1], [0, 1, 2]] and load("out")["work"].count == 3


def test_the_commands_of_one_job_script_are_runs_of_their_own(mpirun):
    """Rank 1 begins its second command only after rank 0 has ended its third."""
    record = "nvtxbridge record -o out " + shlex.join(
        [sys.executable, "-c", "import sys, nvtxbridge; nvtxbridge.mark(sys.argv[1])"]
    )
    wait = '[ "$OMPI_COMM_WORLD_RANK" = 0 ] || until [ -e done ]; do sleep 0.1; done'
    run(*mpirun, "-n", 2, "sh", "-ec", f"{record} a; {wait}; {record} b; {record} c; touch done")
    assert runs_in("out") == [[0, 1]] * 3 and load("out")["c"].count == 2
