"""Helpers, such as a loader's workers, change no figure of the main process."""

import sys

import pytest

from nvtxbridge.report import diff, judge, load
from support import as_json, cli, need_module, script
from support.exports import Export

WORKERS = """
    import multiprocessing, sys, time, nvtxbridge

    def work(name, seconds):
        with nvtxbridge.region(name):
            time.sleep(seconds)

    if __name__ == "__main__":
        method, name, in_worker, in_step = sys.argv[1:]
        context = multiprocessing.get_context(method)
        workers = [context.Process(target=work, args=(name, float(in_worker))) for _ in range(3)]
        for worker in workers:
            worker.start()
        for _ in range(10):
            work("step", float(in_step))
        for worker in workers:
            worker.join()
"""


@pytest.mark.parametrize("launcher", ["record", "nsys"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("in_worker", [0, 0.2], ids=["idle", "busy"])
def test_workers_do_not_dilute_the_program(launcher, method, in_worker, nsys):
    done = cli(launcher, "-o", "out/", sys.executable, script(WORKERS), method, "load", in_worker, 0.1)
    report = load("out")
    (main,) = report.main_sources
    assert report.wall_ns == report.whole_ns == main.wall_ns and len(report.sources) == 4
    assert report["step"].share == report["step"].total_ns / report.wall_ns and report["step"].helper_ns is None
    assert (
        report["load"].count == 3 and report["load"].helper_ns == report["load"].total_ns and report["load"].share <= 1
    )
    whole = cli("report", "out", "--steps", "all").stdout
    assert "slowest of" not in whole and "in helpers" in whole and "helper processes" in whole
    assert "Helper processes" in done.stderr and "load" not in report.steady


def test_a_name_that_helpers_have_too_keeps_the_main_processs_share():
    cli("record", "-o", "out", sys.executable, script(WORKERS), "fork", "step", 0.2, 0.1)
    document = as_json("out")
    (step,) = document["ranges"]
    assert step["count"] == 13 and step["helper_ns"] >= 0.6e9
    assert step["share"] == (step["total_ns"] - step["helper_ns"]) / document["wall_ns"]
    assert f"{100 * step['share']:.1f}%" in cli("report", "out", "--format=tree", "--steps=all").stdout.splitlines()[3]
    assert all(row.share <= 1 for row in load("out", by="process"))


def test_workers_that_do_all_the_work_are_main_processes():
    cli("record", "-o", "out", sys.executable, script(WORKERS), "fork", "solve", 1, 0)
    report = load("out")
    assert report.wall_ns >= 1e9 and report["solve"].helper_ns is None and report["solve"].share > 0.9


def test_the_wall_time_grows_smoothly_as_a_pool_takes_over():
    def with_pool(task_ns):
        export = Export()
        export.range("set up", 0, 200, "region")
        for pid in (8, 9):
            export.as_process(pid), export.string(f"nvtxbridge.worker\x1f{pid}\x1f")
            (
                export.range("task", 210, 210 + task_ns, "region"),
                export.range("task", 210 + task_ns, 210 + 2 * task_ns, "region"),
            )
        return export.load()

    reports = [with_pool(task_ns) for task_ns in range(10, 300, 20)]
    assert [report.wall_ns for report in reports] == [max(200, 2 * task_ns) for task_ns in range(10, 300, 20)]
    assert [len(report.main_sources) for report in (reports[0], reports[-1])] == [1, 3]
    assert not judge(reports[-1], reports[0]).obstacles


RECOMPILING = """
    import multiprocessing, sys, numba, nvtxbridge

    def load():
        with nvtxbridge.region("load"):
            pass

    for _ in range(int(sys.argv[1])):
        (worker := multiprocessing.get_context("fork").Process(target=load)).start()
        worker.join()
    for _ in range(12):
        numba.njit(lambda n: n + 1)(1)
"""


def test_findings_and_the_gates_wall_time_are_those_of_the_main_process():
    need_module("numba")
    cli("record", "-o", "out", sys.executable, script(RECOMPILING), 4)
    report = load("out", steps="all")
    assert [(finding.code, "12 times" in finding.text) for finding in report.findings] == [("recompilation", True)]
    compiling_ns = sum(row.total_ns for row in report if row.name.startswith("compile <lambda>"))
    assert diff(report, report, wall=True)[0].new_ns == pytest.approx(report.wall_ns - compiling_ns, abs=1000)


def busy_gpus(*processes):
    """Each is its GPU, and when it has work there."""
    export = Export()
    for pid, (gpu, start, end) in enumerate(processes, 1):
        export.as_process(pid, gpus=[gpu])
        export.range("run", 0, 1000, "region"), export.kernel("k", start, end - start)
    return str(export.load()).splitlines()[1]


@pytest.mark.parametrize(
    ("gpus", "later", "is_shared"), [((0, 0), 0, True), ((0, 1), 0, False), ((0, 0), 20_000, False)]
)
def test_the_first_screen_says_when_processes_share_a_gpu(gpus, later, is_shared):
    export = Export()
    for rank, gpu in enumerate(gpus):
        export.as_process(1 + rank, rank, 2, [gpu])
        for now in range(later * rank, later * rank + 20_000, 1000):
            (
                export.range("step", now, now + 1000, "region"),
                export.kernel("k", now + 1, 490, start=now + 1 + 500 * rank),
            )
    assert ("2 processes share one GPU" in " ".join(str(export.load()).split())) == is_shared


def test_each_physical_gpu_is_counted_over_its_processes():
    assert busy_gpus((0, 0, 950), (1, 0, 50)) == "GPU 0 was busy 95.0%, GPU 1 was busy 5.0% of the wall time."
    assert busy_gpus(*((2, at, at + 250) for at in range(0, 1000, 250))) == "GPU 2 was busy 100.0% of the wall time."
    assert as_json("made.sqlite")["gpus"] == [{"name": "GPU 2", "busy_ns": 1000, "wall_ns": 1000}]
    assert busy_gpus(*((gpu, 0, 100 + 50 * gpu) for gpu in range(11))) == (
        "The median of 11 GPUs was busy 35.0%, GPU 0 was busy 10.0%, GPU 10 was busy 60.0% of the wall time."
    )


def test_a_child_that_only_probes_the_gpu_does_not_replace_the_program():
    export = Export()
    export.range("solve", 0, 100_000, "region"), export.as_process(8, gpus=[1]), export.kernel("probe", 500, 100)
    report = export.load()
    assert report.wall_ns == 100_000 and [gpu.share for gpu in report.gpus] == [0.001]


def test_ranks_that_take_turns_on_a_gpu_in_files_of_their_own(monkeypatch):
    monkeypatch.setattr("nvtxbridge.report.trace.gpu_usage.MOST_STRETCHES", 16)
    for rank in range(3):
        export = Export()
        export.as_process(7, rank, 3, gpus=[0]), export.range("run", 0, 100_000, "region")
        for turn in range(1000):
            export.kernel("k", 100 * turn + 30 * rank, 25)
        export.write(f"{rank}.sqlite")
    assert [gpu.share for gpu in load(".").gpus] == [pytest.approx(0.75, abs=0.01)]


def test_gpus_that_cannot_be_identified_are_not_merged_across_files():
    for rank, ns in enumerate((900, 100)):
        export = Export()
        export.as_process(7, rank, 2), export.range("run", 0, 1000, "region"), export.kernel("k", 0, ns)
        export.write(f"{rank}.sqlite")
    assert "GPU 0 of rank 0 was busy 90.0%, GPU 0 of rank 1 was busy 10.0%" in str(load("."))
