"""Reading in local workers, on an executor and on a Dask cluster gives what reading in one process gives."""

import concurrent.futures
import json
import multiprocessing
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from nvtxbridge import Error
from nvtxbridge.report import load, reduction, scheduling
from nvtxbridge.report.model.course import MOST_STRETCHES
from nvtxbridge.report.readers import formats
from nvtxbridge.report.readers.request import Request
from nvtxbridge.report.trace import communication
from nvtxbridge.report.writers.json import document
from support import CLI, DATA, QUICK, as_json, assert_one_line, cli, executable, need_module, python, run, script
from support.jobs import training
from support.sandbox import sandbox  # noqa: F401

# ruff: noqa: F811 (a fixture is an argument)

APP = """
    import time, nvtxbridge
    for _ in range(12):
        with nvtxbridge.region("step"):
            time.sleep(0.001)
"""


@pytest.fixture
def job():
    training(5, late=3).write()
    return "job"


@pytest.mark.parametrize("format", ["json", "table", "html", "trace"])
def test_workers_change_no_output(job, format):
    one, several = (cli("report", job, "--format", format, "--jobs", jobs) for jobs in (1, 3))
    assert one.stdout == several.stdout and not several.stderr


def test_the_order_of_the_files_changes_nothing(job):
    files = sorted(Path(job).iterdir())
    assert as_json(*files, "--jobs", 2) == as_json(*files[::-1], "--jobs", 3)


@pytest.mark.parametrize("options", [[], ["--steps", "3:9"], ["--from", "step:2"], ["--by", "thread"]], ids=str)
def test_recordings(mpirun, options):
    run(*mpirun, "-n", 3, *CLI, "record", "-o", "out", sys.executable, script(APP))
    alone = as_json("out", *options, "--jobs", 1)
    assert alone["ranks"] == [0, 1, 2] and alone == as_json("out", *options, "--jobs", 2)


def test_real_traces():
    folder = DATA / "kineto/two-ranks"
    assert as_json(folder, "--jobs", 2) == as_json(folder, "--jobs", 1)


def test_a_report_is_exported_once_and_nothing_stays_behind(mpirun, nsys):
    run(*mpirun, "-n", 2, *CLI, "nsys", *QUICK, "-o", "out/app", sys.executable, script(APP))
    counting = executable("bin/nsys", f'[ "$1" = export ] && echo >> "{Path.cwd()}/exports"\nexec "{nsys}" "$@"')
    (temporary := Path("temporary").absolute()).mkdir()
    env = {"NVTXBRIDGE_NSYS": counting, "TMPDIR": temporary}
    events = json.loads(cli("report", "out", "--jobs", 2, "--format", "trace", env=env).stdout)["traceEvents"]
    assert sum(event["name"] == "step" for event in events) == 24
    assert Path("exports").read_text() == "\n\n" and not list(temporary.glob("nvtxbridge*"))


def test_a_damaged_file_is_the_same_loss(job):
    os.truncate("job/rank1.sqlite", 5000)
    alone = as_json(job, "--jobs", 1)
    assert "job/rank1.sqlite" in alone["losses"][0] and alone == as_json(job, "--jobs", 2)


def test_a_worker_that_dies_costs_only_its_file(job):
    script(
        """
        import os, sys
        def die(event, arguments):
            if event == "sqlite3.connect" and "rank1" in str(arguments[0]) and sys.argv == ["-c"]:
                os.kill(os.getpid(), 9)
        sys.addaudithook(die)
        """,
        "job/sitecustomize.py",
    )
    found = json.loads(cli("report", job, "--jobs", 2, "--format", "json", env={"PYTHONPATH": job}).stdout)
    assert (found["ranks"], found["missing_ranks"]) == ([0, 2, 3, 4], [1])
    (loss,) = found["losses"]
    assert "rank1.sqlite" in loss and "killed" in loss


def test_a_script_without_a_main_guard_runs_once(job):
    done = python("from nvtxbridge import report\nprint('began')\nprint(report.load('job', jobs=2).slowest_rank)")
    assert done.stdout == "began\n3\n"


def test_a_pool_in_another_folder(job):
    context = multiprocessing.get_context("spawn")
    os.truncate("job/rank4.sqlite", 5000)
    with concurrent.futures.ProcessPoolExecutor(2, context, os.chdir, ("/",)) as pool:
        assert document(load(job, executor=pool, by="process")) == document(load(job, by="process"))


def test_a_pool_that_breaks_loses_nothing(job):
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, os._exit, (1,)) as pool:
        assert document(load(job, executor=pool)) == document(load(job))


def test_threads(job):
    seen = []
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = load(job, executor=pool, progress=lambda *counts: seen.append(counts))
    assert document(found) == document(load(job)) and seen == [(done, 5) for done in range(5)]


def test_the_executor_of_mpi4py(job, mpirun):
    need_module("mpi4py")
    program = """
        import sys
        from mpi4py.futures import MPIPoolExecutor
        from nvtxbridge import report
        if __name__ == "__main__":
            with MPIPoolExecutor() as pool:
                report.write(report.load("job", executor=pool), sys.stdout, "json")
    """
    assert json.loads(run(*mpirun, "-n", 3, sys.executable, "-m", "mpi4py.futures", script(program)).stdout) == as_json(
        job
    )


def test_a_dask_cluster(job, sandbox):
    need_module("distributed")
    program = """
        import os, subprocess, sys
        from distributed import Client, LocalCluster
        if __name__ == "__main__":
            folder = os.getcwd()
            os.chdir("/")
            cluster = LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
            with cluster, Client(cluster) as client:
                client.write_scheduler_file(f"{folder}/scheduler.json")
                for name, address in (("by_address", cluster.scheduler_address), ("by_file", "scheduler.json")):
                    command = ["nvtxbridge", "report", "job", "--scheduler", address, "-o", f"{name}.json"]
                    subprocess.run(command, cwd=folder, check=True)
                print(sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()))
    """
    assert run(*sandbox, sys.executable, script(program)).stdout == "10\n"
    assert json.loads(Path("by_address.json").read_text()) == as_json(job)
    assert Path("by_file.json").read_text() == Path("by_address.json").read_text()


def test_a_scheduler_that_is_not_there(job, sandbox):
    need_module("distributed")
    env = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    done = run(*sandbox, *CLI, "report", job, "--scheduler", "tcp://127.0.0.1:1", env=env, status=2)
    assert_one_line(done, "cannot reach the Dask scheduler tcp://127.0.0.1:1")


@pytest.mark.parametrize("options", [{"jobs": 0}, {"jobs": 2, "scheduler": "somewhere"}], ids=str)
def test_bad_choices(job, options):
    with pytest.raises(Error, match="jobs"):
        load(job, **options)


def test_only_large_inputs_get_workers_by_default(job, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(scheduling, "_memory", lambda: 16 << 30)
    files = [(file, formats.NSYS_EXPORT) for file in Path(job).iterdir()]
    found = [scheduling.default_jobs(files)]
    for size in (100 << 20, 1 << 30):
        for file, _ in files:
            os.truncate(file, size)
        found.append(scheduling.default_jobs(files))
    shutil.rmtree(job)
    assert found == [1, 5, 2]


def test_a_summary_does_not_grow_with_the_events(monkeypatch):
    monkeypatch.setattr(communication, "MOST_SAMPLE", 64)

    def size(steps):
        file = training(2, steps, layers=8).write()[0]
        reduced = reduction.reduce(reduction.Task([(file, formats.NSYS_EXPORT)], Request()))
        return len(pickle.dumps([process for process, *_ in reduced.summaries]))

    assert size(10 * MOST_STRETCHES) < 1.2 * size(MOST_STRETCHES)
