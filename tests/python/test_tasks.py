"""Tasks and greenlets share a thread, and each has its own time. The short one begins first and ends first."""

import sys

import pytest

from nvtxbridge.report import load
from support import QUICK, cli, counts, need_module, script, tree

BLOCKS = {
    "region": "from nvtxbridge import region as block",
    "record_function": "from torch.profiler import record_function as block",
}
TASKS = """
    import asyncio, time
    %s

    async def request(name, seconds):
        start = time.monotonic_ns()
        with block(name):
            await asyncio.sleep(seconds)
            with block(f"{name} part"):
                await asyncio.sleep(0)
        print(name, time.monotonic_ns() - start)

    async def main():
        with block("serve"):
            await asyncio.gather(request("short", 0.05), request("long", 0.5))

    asyncio.run(main())
"""
GREENLETS = """
    import gevent, time
    %s

    def request(name, seconds):
        start = time.monotonic_ns()
        work(name, seconds)
        print(name, time.monotonic_ns() - start)

    gevent.joinall([gevent.spawn(request, "short", 0.05), gevent.spawn(request, "long", 0.5)], raise_error=True)
"""
IN_A_BLOCK = """
    def work(name, seconds):
        with block(name):
            gevent.sleep(seconds)
"""
IN_A_MODULE = """import torch

    def work(name, seconds):
        type(name, (torch.nn.Module,), {"forward": lambda self: gevent.sleep(seconds)})()()
"""


@pytest.fixture(params=["record", "nsys"])
def profile(request):
    def run(source):
        if "torch" in source:
            need_module("torch")
        options = [*QUICK, "--export=sqlite"] if request.param == "nsys" and request.getfixturevalue("nsys") else []
        done = cli(request.param, *options, "-o", "out", sys.executable, script(source))
        report = load("out.sqlite" if options else "out")
        took = dict(line.split() for line in done.stdout.splitlines() if line.startswith(("short ", "long ")))
        for name, least in (("short", 0.05e9), ("long", 0.5e9)):
            assert 0.97 * least <= report[name].total_ns <= 1.01 * int(took[name])
        assert not report.losses
        return report

    return run


@pytest.mark.parametrize("block", BLOCKS, ids=["region", "pytorch"])
def test_tasks(profile, block):
    report = profile(TASKS % BLOCKS[block])
    assert counts(report) == dict.fromkeys(["serve", "short", "long", "short part", "long part"], 1)
    assert not [path for path in tree(report) if "short" in path and "long" in path]


@pytest.mark.parametrize(
    "work",
    [*(block + IN_A_BLOCK for block in BLOCKS.values()), IN_A_MODULE],
    ids=["region", "pytorch block", "pytorch module"],
)
def test_greenlets(profile, work):
    need_module("gevent")
    assert tree(profile(GREENLETS % work)) == {"short": 1, "long": 1}


LONG_TASK = """
    import asyncio, nvtxbridge

    async def main():
        with nvtxbridge.region("serve"):
            for _ in range(2_200_000):
                nvtxbridge.mark("request")

    asyncio.run(main())
"""


@pytest.mark.parametrize("limit", ["256M", "64K"])
def test_a_long_task_keeps_its_children_or_the_report_says_why_not(limit):
    cli("record", "--limit", limit, "-o", "out", sys.executable, script(LONG_TASK))
    report = load("out")
    is_noted = any("in tasks" in note for note in report.notes)
    assert ("serve > request" in tree(report), is_noted) == (limit == "256M", limit == "64K")
