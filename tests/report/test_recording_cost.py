"""The estimate of what a recording adds to a step."""

import pytest

from nvtxbridge.report.analysis.findings.evidence import Run
from nvtxbridge.report.model import recording_cost
from nvtxbridge.report.model.keys import Frame, Key
from nvtxbridge.report.model.measures import Totals
from nvtxbridge.report.model.process import ROOT, CallPath, Source
from nvtxbridge.report.model.steps import Cost, Place, Steps
from nvtxbridge.report.writers.steps import on_profiler
from support.exports import Export

MS = 1_000_000
ADD = Key("aten::add", "kernel")
ALONE, WORKERS = (
    Key(f"enumerate(DataLoader)#_{sort}DataLoaderIter.__next__", "region")
    for sort in ("SingleProcess", "MultiProcessing")
)


def estimated(parts, calls=1000, framework="torch", loader=None, in_loader=0, **facts):
    """One step, with its parts in ms."""
    paths = [CallPath(ROOT, ADD, Totals(count=calls))]
    if loader:
        paths += [CallPath(ROOT, loader, Totals(count=1)), CallPath(1, ADD, Totals(count=in_loader))]
    steps = Steps(marker="step", total_ns=sum(parts.values()) * MS)
    for part, ms in parts.items():
        steps.parts[Place(part, (Frame(loader, None),) if part == "input" else ())] = Cost(ms * MS, 1)
    recording_cost.add_to(steps, paths, {ADD: framework}, [Source(**{"file": "", "format": "recording"} | facts)])
    return steps


def test_the_sentence_and_the_savings_leave_it_out():
    steps = estimated({"compute": 6, "launch": 6, "host": 8})
    assert list(on_profiler(steps)) == [
        "About 4.00ms of a step is the profiler's. Without it, a step takes about 16.0ms."
    ]
    export = Export()
    export.kernel("k", 0, 10)
    report = export.load()
    report.steps = steps
    run = Run(report, report)
    assert run.share(run.usual("host")[Place("host")].ns) == 0.5


def test_on_a_gpu_it_counts_only_beyond_the_waits():
    assert estimated({"launch": 10, "sync": 30}, uses_gpu=True).profiler_ns == 0
    (sentence,) = on_profiler(estimated({"launch": 10, "sync": 1}, uses_gpu=True))
    assert sentence.endswith("a step takes about 8.00ms, unless the GPU needs longer.")


def test_a_loader_bears_that_of_its_own_operators_and_its_workers_hide_the_rest():
    steps = estimated({"compute": 10, "input": 10}, loader=ALONE, in_loader=500)
    assert [cost.profiler_ns for cost in steps.parts.values()] == [4 * MS, 2 * MS]
    assert estimated({"compute": 10, "input": 10}, loader=WORKERS).profiler_ns == 0


def test_on_a_faster_processor_it_is_at_most_half():
    assert estimated({"compute": 2, "launch": 2}).profiler_ns == 2 * MS


@pytest.mark.parametrize("facts", [{"framework": "jax"}, {"format": "kineto"}, {"synced": True}, {"every": 10}])
def test_there_is_none_where_the_constant_does_not_hold(facts):
    assert estimated({"compute": 20}, **facts).profiler_ns == 0
