"""The default command on real training loops, on the CPU."""

import re
import sys

import pytest

from nvtxbridge.report import load
from support import as_json, cli, marked_lines, need_module, script

TRAINING = """
    import sys, time, torch
    from torch import nn

    class Data(torch.utils.data.Dataset):
        def __len__(self): return 12
        def __getitem__(self, index):
            time.sleep(0.1 * ("loader" in sys.argv))
            return torch.randn(64, 128)

    def score():
        time.sleep(0.1)  # site: score

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.GELU()) for _ in range(6)))
        def forward(self, x): return self.layers(x)

    torch.set_num_threads(1)
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for batch in torch.utils.data.DataLoader(Data(), num_workers=int("workers" in sys.argv)):  # site: loader
        net(batch).square().mean().backward()
        if "by hand" not in sys.argv:
            optimizer.step()
        if "score" in sys.argv:
            score()
"""


def train(*arguments):
    need_module("torch")
    return cli("record", "-o", "out", sys.executable, script(TRAINING), *arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["loader"], "input-bound", "It has no workers"),
        (["loader", "workers"], "input-bound", "aise num_workers"),
        (["score"], "host-bound", "score (app.py:"),
    ],
)
def test_the_first_finding_is_the_cause_with_its_line(arguments, code, words):
    screen = train(*arguments)
    finding, steps = as_json("out")["findings"][0], as_json("out")["steps"]
    assert (steps["marker"], steps["count"]) == ("Optimizer.step#SGD.step", 12)
    assert (finding["code"], finding["line"]) == (code, marked_lines("app.py")[arguments[0]])
    assert words in " ".join(screen.split()) and len(screen.splitlines()) <= 40


def test_a_loop_without_an_optimizer_is_not_doubled_by_the_backward_pass():
    train("by hand")
    assert [as_json("out")["steps"][field] for field in ("marker", "count")] == ["Net", 12]


@pytest.mark.parametrize("cut", [[], ["--limit", "4K"]], ids=["timeline", "totals"])
def test_evaluation_between_epochs_is_not_taken_for_the_training_loop(cut):
    """Without an optimizer, only the backward pass tells the two apart. Evaluation has more calls and more time."""
    need_module("torch")
    program = """
        import torch
        torch.set_num_threads(1)  # on a busy machine, threads that wait for each other stall the training steps
        net = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Tanh(), torch.nn.Linear(256, 256))
        for epoch in range(3):
            for _ in range(10):
                net(torch.ones(8, 256)).sum().backward()
            with torch.no_grad():
                for _ in range(60):
                    net(torch.ones(1024, 256))  # site: evaluate
    """
    cli("record", "-o", "out", *cut, sys.executable, script(program))
    report = as_json("out")
    assert (report["steps"]["marker"], report["steps"]["count"]) == ("Sequential", 30)
    lines = [finding["line"] for finding in report["findings"] if finding["code"] == "slow-steps"]
    assert lines == [marked_lines("app.py")["evaluate"]] or cut


def test_modules_have_their_two_passes_apart():
    train()
    rows = {(row["name"], row["module"]): row for row in as_json("out", "--by", "module")["ranges"]}
    layer, backward = rows["Net.layers.2.0", "Net.layers.2.0"], rows["AddmmBackward0", "Net.layers.2.0"]
    assert backward["count"] == rows["aten::linear", "Net.layers.2.0"]["count"] == 12
    assert (
        layer["backward_ns"] >= backward["total_ns"] and layer["forward_ns"] + layer["backward_ns"] == layer["total_ns"]
    )
    assert layer["forward_ns"] >= rows["aten::linear", "Net.layers.2.0"]["total_ns"]
    table = cli("report", "out", "--by", "module").stdout
    assert (
        re.search(r"^module .* forward +backward", table, re.MULTILINE)
        and "aten::" not in table.partition("\nmodule")[2]
    )


def test_jax_that_only_waits_at_the_end_gets_the_time_of_its_work():
    need_module("jax")
    program = """
        import time, jax, jax.numpy as jnp
        step, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((700, 700))
        step(x).block_until_ready()
        start = time.perf_counter()
        for _ in range(20):
            x = step(x)
        x.block_until_ready()
        print((time.perf_counter() - start) / 20 * 1e9)
    """
    own_ns = float(cli("record", "-o", "out", sys.executable, script(program)).stdout)
    steps = as_json("out")["steps"]
    assert steps["count"] == 20 and steps["mean_ns"] == pytest.approx(own_ns, rel=0.25) and steps["max_ns"] is None


def test_a_rare_call_of_jax_that_compiles_is_not_the_loop():
    need_module("jax")
    program = """
        import jax, jax.numpy as jnp
        step, score, x = jax.jit(lambda x: jnp.tanh(x @ x)), jax.jit(lambda x: (x @ x).mean()), jnp.ones((700, 700))
        step(x).block_until_ready()
        for number in range(1, 61):
            x = step(x)
            if number % 20 == 0:
                float(score(x))
    """
    cli("record", "-o", "out", sys.executable, script(program))
    assert as_json("out")["steps"]["count"] == 60


def test_tasks_that_run_side_by_side_are_no_steps():
    program = """
        import asyncio, nvtxbridge
        async def client():
            for _ in range(10):
                with nvtxbridge.region("request"):
                    await asyncio.sleep(0.02)
        async def main():
            await asyncio.gather(*(client() for _ in range(4)))
        asyncio.run(main())
    """
    cli("record", "-o", "out", sys.executable, script(program))
    assert as_json("out")["steps"] is None and not as_json("out")["findings"]


def test_a_long_gap_has_its_function_without_a_loop():
    program = """
        import time, nvtxbridge
        def parse():
            time.sleep(0.5)
        with nvtxbridge.region("read"):
            pass
        parse()
        with nvtxbridge.region("write"):
            pass
    """
    assert re.search(r"Host code takes .* in parse \(app.py", cli("record", sys.executable, script(program)).stderr)


def test_each_costly_function_in_one_gap_is_a_finding():
    need_module("torch")
    program = """
        import time, torch
        def tokenize(): time.sleep(0.14)
        def post(): time.sleep(0.06)
        net = torch.nn.Linear(8, 8)
        for _ in range(20):
            tokenize()
            net(torch.ones(8))
            post()
    """
    cli("record", "-o", "out", sys.executable, script(program))
    assert [finding["name"] for finding in as_json("out")["findings"]] == ["tokenize", "post"]


def test_a_recording_estimates_its_own_cost_from_the_timeline_and_from_the_totals(monkeypatch):
    screen = " ".join(train("score").split())
    report = load("out")
    monkeypatch.setattr("nvtxbridge.report.loading._MOST_TIMELINES", 0)
    for each, is_estimated in ((report, False), (load("out"), True)):
        steps = each.steady.steps
        ranges = sum(row.count for row in each.steady if row.framework == "torch")
        in_ranges = sum(cost.ns for cost in steps.of("compute", "launch").values())
        assert steps.is_estimated == is_estimated
        assert steps.profiler_ns == pytest.approx(min(4000 * ranges, in_ranges / 2), rel=0.1)
        assert not any(cost.profiler_ns for cost in steps.of("host").values())
    assert "idle time is the profiler's" not in screen
