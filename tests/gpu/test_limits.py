"""The distance from the hardware's limit, from each of its sources."""

import json
import sys

import pytest

from nvtxbridge.report import load
from support import PROGRAMS, QUICK, ROOT, cli, need_module, need_path, script
from support.limits import check_jax, check_torch

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("_cache")]
BENCHMARK = ROOT / "benchmarks/diagnosis/programs"


@pytest.fixture
def _cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")


@pytest.fixture
def hopper(gpu):
    if not any(name in gpu for name in ("H100", "H200")):
        pytest.skip("the known answers are those of an H100 or an H200")


@pytest.fixture
def studied(nsys, ncu):
    def profile(count, *command, metrics=()):
        cli("nsys", *QUICK, *metrics, "-o", "run", *command)
        done = cli("ncu", "--top", count, "--clock-control", "none", "-o", "study", *command)
        return done, load("run.nsys-rep", "study.ncu-rep")

    return profile


@pytest.mark.alone
def test_pytorchs_kernels_agree_with_the_programs_own_timing(under_nsys, hopper):
    need_module("torch")
    done, report = under_nsys(sys.executable, PROGRAMS / "known_limits.py")
    check_torch(report, json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{"))))


@pytest.mark.alone
def test_xlas_kernels_have_their_work(under_nsys, hopper):
    need_module("jax")
    check_jax(under_nsys(sys.executable, PROGRAMS / "known_limits_jax.py")[1])


@pytest.mark.alone
def test_samples_and_a_study_of_kokkos_agree(studied):
    heat = need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "heat"
    done, report = studied(1, heat, 50_000_000, 20, "strided", metrics=["--metrics"])
    row = report["heat::Diffuse"]
    (study,) = row.studies.values()
    assert row.bandwidth_percent == pytest.approx(100 * study.busy["memory"], abs=5) and row.count == 20
    assert [finding.code for finding in report.findings] == ["uncoalesced"] and "loses 75% of its time" in done.stderr


def test_top_finds_a_steady_launch_in_a_graph_after_a_compilation(studied):
    """Inductor tunes its kernels with another number of launches in each run."""
    need_module("torch")
    source = """
        import torch
        layers = torch.nn.Sequential(torch.nn.Linear(1024, 8192), torch.nn.GELU(), torch.nn.LayerNorm(8192)).cuda()
        model, x = torch.compile(layers, mode="reduce-overhead"), torch.ones(4096, 1024, device="cuda")
        optimizer = torch.optim.SGD(layers.parameters(), 1e-9)
        for _ in range(8):
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    """
    done, report = studied(4, sys.executable, script(source))
    # An operator may run several kernels, and each of those is ranked on its own.
    kernels = [(row, kernel) for row in report.steady.rows if row.kind == "kernel" for kernel in row.kernels or ()]
    costliest = sorted(kernels, key=lambda entry: -entry[0].kernels[entry[1]].ns)[:4]
    for row, kernel in costliest:
        configs = [study.kernel.config for study in report.names.studies.get(kernel.mangled, ())]
        print(row.name, kernel.config, configs)
        assert configs, f"ncu has missed {row.name}"
        # Inductor may tune a reduction again in the second run, and choose another variant.
        assert kernel in row.studies or (
            row.name.startswith("triton_") and "ran with another" in " ".join(done.stderr.split())
        )
    assert any(row.name.startswith("triton_") and row.studies for row, _ in costliest)


def test_the_work_of_generated_kernels_with_a_warm_cache_and_changing_sizes(under_nsys):
    need_module("torch")
    source = """
        import torch, nvtxbridge
        options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 1}
        product = torch.compile(lambda a, b: (a @ b).relu(), options=options)
        update = torch.compile(lambda x, row: x * row + 1, dynamic=True)
        a, b = (torch.ones(shape, device="cuda", dtype=torch.bfloat16) for shape in ((256, 512), (512, 128)))
        inputs = [(torch.ones(rows, 64, device="cuda"), torch.ones(64, device="cuda")) for rows in (100, 300)]
        for name in ("warm-up", "measured"):
            with nvtxbridge.region(f"{name} product"):
                product(a, b)
            with nvtxbridge.region(f"{name} update"):
                for each in inputs:
                    update(*each)
    """
    for _ in ("cold", "warm"):
        _, report = under_nsys(sys.executable, script(source))
        assert report["measured product"].flops == 2 * 256 * 512 * 128
        assert report["measured product"].moved_bytes == 2 * (256 * 512 + 512 * 128 + 256 * 128)
        assert report["measured update"].moved_bytes == 4 * 64 * (2 * 400 + 2)


@pytest.mark.alone
def test_the_late_rank_of_a_job_with_nccl(nsys):
    need_module("torch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    cli("nsys", "-o", "out", *torchrun, "--nproc-per-node=2", BENCHMARK / "torch_ranks.py", "nccl", "fsdp", "late")
    report = load("out.nsys-rep")
    finding = report.findings[0]
    assert (finding.code, finding.rank, finding.name) == ("straggler", 1, "write_log")
    assert all(each.bytes for each in report.collectives)
