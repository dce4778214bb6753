import os
import sys

import pytest

from nvtxbridge.report import load
from support import EXAMPLES, PROGRAMS, cli, complaints, counts, need_module, python, row, run, script, tree
from support.compiled import Cases, audit, launches, of_blocks

pytestmark = pytest.mark.gpu

APP = [sys.executable, PROGRAMS / "torch_app.py", "cuda", "--width", 256, "--length", 128, "--steps", 6]
FUNCTIONS = {"Attention.forward", "Block.forward", "Net.forward"}


@pytest.fixture(autouse=True)
def _torch(monkeypatch, tmp_path):
    need_module("torch")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")


def assert_kernels_are_named(report):
    """A module's region does not count as a name, and the kernels of autotuning do not count at all."""
    by_kind = {}
    for _, node in report.walk():
        by_kind[node.key.kind] = by_kind.get(node.key.kind, 0) + (node.gpu_self_ns or 0)
    by_kind.pop("compile", None)
    share = by_kind["kernel"] / sum(by_kind.values())
    print(f"{share:.2%} of the kernels' time is named: {by_kind}")
    assert share >= 0.99 and not report.losses


def triton_rows(report):
    return [row for row in report.rows if row.name.startswith("triton_")]


def test_eager(under_nsys):
    done, report = under_nsys(*APP)
    assert_kernels_are_named(report)
    found, mlp = tree(report), "Net > Net.blocks.1 > Net.blocks.1.mlp > Net.blocks.1.mlp.1"
    assert found[f"{mlp} > aten::gelu"] == found[f"{mlp} > GeluBackward0"] == 6 and found["Net"] == 12
    assert row(report, "GeluBackward0").gpu_ns > 0
    assert done.stdout.split()[1] == run(*APP).stdout.split()[1]  # later steps add with atomics


def test_a_region_around_a_step_holds_its_backward_pass(under_nsys):
    need_module("triton")
    _, report = under_nsys(sys.executable, EXAMPLES / "rms_norm.py")
    assert tree(report)["step > Sequential > Sequential.3 > NormalizeBackward > norm_backward"] == 21
    assert report["step"].gpu_ns > 0.99 * report.device_ns and report["aten::add_"].site == report["Normalize"].site


def test_ncu_captures_a_step_with_its_backward_pass(under_ncu):
    app = script("""
        import torch

        x = torch.ones(4, device="cuda", requires_grad=True)
        with torch.profiler.record_function("step"):
            x.sin().sum().backward()
        x.cos()
    """)
    names = set(counts(under_ncu("--capture", "step", sys.executable, app)[1]))
    assert {"aten::sin", "SinBackward0"} <= names and "aten::cos" not in names


def test_ddp_with_nccl_a_checkpoint_and_pinned_batches(under_nsys):
    app = script("""
        import torch, torch.utils.checkpoint

        torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)

        class Net(torch.nn.Linear):
            def forward(self, x):
                return torch.utils.checkpoint.checkpoint(torch.sin, super().forward(x), use_reentrant=True)

        model = torch.nn.parallel.DistributedDataParallel(Net(64, 64).cuda())
        batches = torch.utils.data.DataLoader(torch.ones(40, 64), batch_size=8, num_workers=1, pin_memory=True)
        for batch in batches:
            with torch.profiler.record_function("step"):
                model(batch.cuda(non_blocking=True)).sum().backward()
        torch.distributed.destroy_process_group()
    """)
    _, report = under_nsys(sys.executable, app, env={"NCCL_SOCKET_IFNAME": "lo"})
    for name in ("SinBackward0", "c10d::allreduce_"):
        paths = {path: count for path, count in tree(report).items() if path.endswith(name)}
        assert sum(paths.values()) == 5 and all(path.startswith("step > ") for path in paths)


def test_compiled_with_a_cold_and_a_warm_cache(under_nsys):
    cold, warm = (under_nsys(*APP, "--mode", "default")[1] for _ in range(2))
    for report in (cold, warm):
        assert_kernels_are_named(report)
        assert counts(report, "compile")["compile Net.forward"] == 1
        paths = [path for path in tree(report) if path.rpartition(" > ")[2].startswith("triton_")]
        assert {path.rpartition(" > ")[0] for path in paths} == {
            "Net > Net.forward",
            "Net > Net.forward > CompiledFunctionBackward",
        }
        assert {"Block.forward"} <= {row.site.function for row in triton_rows(report)} <= FUNCTIONS
        assert all(row.modules for row in triton_rows(report))
    assert launches(cold) == launches(warm)
    assert {row.name: row.count for row in triton_rows(cold)} == {row.name: row.count for row in triton_rows(warm)}


@pytest.mark.parametrize("mode", ["reduce-overhead", "captured"])
def test_graph_replays(under_nsys, mode):
    _, report = under_nsys(*APP, "--mode", mode)
    assert_kernels_are_named(report)
    replayed = triton_rows(report) if mode == "reduce-overhead" else [row(report, "GeluBackward0")]
    assert replayed and all(row.gpu_count > row.count for row in replayed)
    if mode == "reduce-overhead":
        assert {row.site.function for row in replayed} <= FUNCTIONS
        products = {key[3] for key in launches(report) if key[0].endswith("mm") and key[1] == "Net.blocks.1.mlp.2"}
        assert products == {"forward", "backward"}


def test_compiled_kernels_keep_their_lines_in_a_cache_of_other_source(tmp_path):
    Cases(tmp_path / "alone", tmp_path / "cache", "cuda", "alone")
    warm = Cases(tmp_path / "warm", tmp_path / "cache", "cuda", "moved", "other_source", "each_layer")
    assert warm.results["moved"]["autograd"] == 1 and warm.results["other_source"]["fxgraph"] == 2
    assert warm.launches("moved") == warm.launches("each_layer") == of_blocks(f"Net.blocks.{i}" for i in range(3))
    assert warm.launches("other_source") == of_blocks((f"Other.blocks.{i}" for i in range(3)), up="first")


@pytest.mark.parametrize("case", ["checkpoints", "templates", "llama_inference"])
def test_origins_agree_with_inductors_scheduler(case):
    need_module("transformers")
    found = audit("cuda", case)[case]
    assert set(found) <= {"exact", "outer module", "further module", "unknowable"}, found
    assert len(found["exact"]) >= 0.75 * sum(map(len, found.values()))


def test_ncu_finds_a_compiled_kernel_by_its_short_name_and_its_whole_one(under_ncu):
    app = script("""
        import torch

        x = torch.ones(1024, device="cuda")
        torch.compile(lambda x: x.sigmoid().atan().sinh().erfc().floor().reciprocal().expm1().log1p())(x)
        x.sin()
    """)
    whole = "triton_poi_fused_atan_erfc_expm1_floor_log1p_reciprocal_sigmoid_sinh_0"
    short = cli("demangle", whole).stdout.strip()
    for name in (short, whole):
        assert set(counts(under_ncu("--kernel", name, sys.executable, app)[1], "kernel")) == {short}


def test_a_model_from_transformers(under_nsys):
    need_module("transformers")
    app = script("""
        import torch, transformers

        sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, **sizes)).cuda()
        tokens, optimizer = torch.randint(1000, (4, 128), device="cuda"), torch.optim.AdamW(model.parameters())
        for _ in range(3):
            with torch.autocast("cuda", torch.bfloat16):
                loss = model(tokens, labels=tokens).loss
            loss.backward(), optimizer.step(), optimizer.zero_grad()
        model.eval().generate(tokens[:1, :8], max_new_tokens=4, do_sample=False)
    """)
    _, report = under_nsys(sys.executable, app, env={"HF_HUB_OFFLINE": 1})
    assert_kernels_are_named(report)
    down = "LlamaForCausalLM.model.layers.1.mlp.down_proj"
    assert [count for path, count in tree(report).items() if path.endswith(f"{down} > MmBackward0")] == [3]


def test_inductor_keeps_its_static_launcher_and_sync_spares_a_capture():
    done = python("""
        import gc, nvtxbridge, torch
        from torch._inductor.runtime.triton_heuristics import CachingAutotuner

        nvtxbridge.install(sync=True)
        x = torch.ones(1 << 20, device="cuda")
        function = torch.compile(lambda x: x.sin() + 1, fullgraph=True, mode="reduce-overhead")
        with nvtxbridge.profile() as block:
            results = [function(x).clone() for _ in range(4)]
            (x * 2).sum()
            torch.cuda.synchronize()
        kernels = [kernel for kernel in gc.get_objects() if type(kernel) is CachingAutotuner]
        print({kernel.is_statically_launchable() for kernel in kernels if kernel.launchers})
        print(torch.equal(results[0], results[3]))
        print(*(block.report[name].count for name in ("triton_poi_fused_add_sin_0", "torch.cuda.CUDAGraph.replay")))
        print(block.report["torch.cuda.synchronize"].kind)
    """)
    assert done.stdout == "{True}\nTrue\n2 3\nfence\n" and not complaints(done.stderr)


def test_memory_counts_the_caching_allocator():
    done = python("""
        import nvtxbridge, torch

        nvtxbridge.install("torch", events="all")
        with nvtxbridge.profile() as block:
            kept = torch.ones(1 << 20, device="cuda")
            torch.empty(1 << 24, device="cuda")  # no operator does work while this lives
            kept += 1
        counter = block.report.counters["memory torch cuda:0"]
        print(counter.min == torch.cuda.memory_allocated(), counter.max == torch.cuda.max_memory_allocated() > 1 << 26)
    """)
    assert done.stdout == "True True\n"


def test_a_backward_pass_that_ends_on_another_thread_is_noted():
    done = python("""
        import nvtxbridge, torch

        class Offloaded(torch.nn.Module):
            def forward(self, x):
                return x.sin().cuda().cos()

        nvtxbridge.install("torch")
        x = torch.ones(4, requires_grad=True)
        with nvtxbridge.profile() as block:
            for _ in range(3):
                Offloaded()(x).sum().backward()
        print([(depth, node.count) for depth, node in block.report.walk() if node.key.name == "CosBackward0"])
        print(*block.report.losses)
    """)
    assert done.stdout.startswith("[(1, 3)]\n") and "ended late" in done.stdout


def test_every_wait_is_a_fence_and_the_wall_time_holds_the_kernels():
    app = script("""
        import nvtxbridge, torch

        x = torch.ones(4, device="cuda")
        waits = [
            lambda: torch.accelerator.synchronize(), lambda: torch.cuda.synchronize(),
            lambda: torch.accelerator.current_stream().synchronize(), lambda: torch.cuda.current_stream().synchronize(),
            lambda: torch.cuda.current_stream().record_event().synchronize(),
            lambda: x[0].item(), lambda: float(x[0]), lambda: bool(x[0]),
        ]
        for index, wait in enumerate(waits):
            with nvtxbridge.region(f"way {index}"):
                torch.cuda._sleep(100_000_000)
                wait()
    """)
    cli("record", "-o", "out", sys.executable, app)
    ways = [node for depth, node in load("out").walk() if depth == 0 and node.key.name.startswith("way")]
    fences = [[child for child in way.children.values() if child.key.kind == "fence"] for way in ways]
    assert [[fence.count for fence in found] for found in fences] == [[1]] * 8
    assert all(fence.total_ns > 20e6 for (fence,) in fences)


def test_a_region_in_a_compiled_function_leaves_one_fused_kernel(under_nsys):
    app = script("""
        import nvtxbridge, torch

        @torch.compile(fullgraph=True)
        def step(x):
            with nvtxbridge.region("inside"):
                x = x.sin()
            nvtxbridge.mark("between")
            return x.cos()

        for _ in range(3):
            step(torch.ones(1024, device="cuda"))
    """)
    _, report = under_nsys(sys.executable, app)
    assert [(row.name, row.count) for row in triton_rows(report)] == [("triton_poi_fused_cos_sin_0", 3)]


def test_recomputed_kernels_count_under_their_own_module(under_nsys):
    app = script("""
        import torch, torch.utils.checkpoint

        class Net(torch.nn.Sequential):
            def forward(self, x):
                return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

        model = Net(torch.nn.Linear(2048, 2048), torch.nn.Tanh()).cuda()
        for _ in range(3):
            model(torch.ones(2048, 2048, device="cuda")).sum().backward()
    """)
    _, report = under_nsys(sys.executable, app)
    assert_kernels_are_named(report)
    assert report["Net.1"].gpu_ns < 0.2 * report["Net.0"].gpu_ns and report["recomputation"].gpu_ns


def test_sync_waits_for_the_device_of_an_operator():
    done = python("""
        import nvtxbridge, torch

        x = torch.ones(8192, 8192, device="cuda")
        x @ x, torch.cuda.synchronize()
        nvtxbridge.install(sync=True)
        with nvtxbridge.profile() as block:
            x @ x
            print(torch.cuda.current_stream().query(), torch.cuda.current_device())
        print(block.report["aten::matmul"].total_ns > 5e6)
    """)
    assert done.stdout == "True 0\nTrue\n"


FORKING = """
    import multiprocessing, os, sys, torch

    def work(_):
        x = torch.ones(256, device="cuda")
        for _ in range(2000):
            x = x.sin()
        if sys.argv[1] == "killed":
            os.kill(os.getpid(), 9)

    forking = multiprocessing.get_context("fork")
    if sys.argv[1] == "pool":
        with forking.Pool(2) as pool:
            pool.map(work, range(2), 1)
    else:
        workers = [forking.Process(target=work, args=[0]) for _ in range(2)]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
"""


@pytest.mark.parametrize("way", ["processes", "pool"])
def test_traced_forks_have_their_gpu_time(under_nsys, way):
    _, report = under_nsys("--trace-fork-before-exec=true", sys.executable, script(FORKING), way)
    assert (report["aten::sin"].count, report["aten::sin"].gpu_count) == (4000, 4000)
    assert not report.losses and not os.path.exists("out.forks")


@pytest.mark.parametrize(("traced", "way"), [("false", "processes"), ("true", "killed")])
def test_other_forks_keep_their_host_times_and_note_the_loss(under_nsys, traced, way):
    _, report = under_nsys(f"--trace-fork-before-exec={traced}", sys.executable, script(FORKING), way)
    assert report["aten::sin"].count == 4000 and any("GPU work" in loss for loss in report.losses)


@pytest.mark.parametrize("arguments", [[], ["persistent"]], ids=["ended", "terminated"])
def test_a_loaders_workers_are_no_loss(under_nsys, arguments):
    app = script("""
        import sys, torch

        torch.ones(1, device="cuda")
        options = {"num_workers": 2, "collate_fn": lambda rows: rows[0].cos()}
        loader = torch.utils.data.DataLoader(torch.ones(16, 4), persistent_workers=bool(sys.argv[1:]), **options)
        for batch in loader:
            batch.cuda().sin()
    """)
    _, report = under_nsys(sys.executable, app, *arguments)
    assert report["aten::cos"].count == report["aten::sin"].gpu_count == 16 and not report.losses
