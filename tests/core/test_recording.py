import os
import random
import resource
import shutil
import signal
import time

import pytest

from nvtxbridge.report import load
from support import complaints, counts, need_program, row, run
from support.native import as_script, kernel, on, scripted_clock


def durations_of(report):
    return [duration for trace in report.traces for duration in (trace.ranges.end - trace.ranges.start).tolist()]


def on_timeline(report):
    return len(durations_of(report))


def test_times_add_up(host):
    sleeping = [("for", "k", 0), ("sleep_ms", 20), ("end_for", 0)]
    started = time.monotonic_ns()
    report = host.play(("push", "r"), *sleeping, *kernel("k"), ("sleep_ms", 10), ("pop",), nvtx=False).report
    elapsed = time.monotonic_ns() - started
    region, inner = row(report, "r"), row(report, "k")
    assert inner.max_ns > 19.9e6 and region.self_ns > 9.9e6 and region.total_ns < elapsed
    assert inner.min_ns + inner.max_ns == pytest.approx(inner.total_ns, abs=2)
    assert region.self_ns + inner.total_ns == pytest.approx(region.total_ns, abs=2)
    assert sum(durations_of(report)) == pytest.approx(region.total_ns + inner.total_ns, abs=6)


def test_a_range_too_long_for_32_bits(plain_host):
    report = plain_host.play(("push", "long"), ("sleep_ms", 4400), ("pop",)).report
    (duration,) = durations_of(report)
    assert 4.39e9 < duration == pytest.approx(row(report, "long").total_ns, abs=2)


def test_a_week_on_the_monotonic_clock(plain_host):
    hours = [("for", "hour", 0), ("sleep_ms", 3_600_000), ("end_for", 0)] * 7 * 24
    report = plain_host.play(("push", "week"), *hours, ("pop",), env=scripted_clock(), nvtx=False).report
    hour, week = row(report, "hour"), row(report, "week")
    assert (hour.min_ns, hour.max_ns, week.total_ns) == pytest.approx((3600e9, 3600e9, 7 * 24 * 3600e9), abs=1e6)
    assert max(durations_of(report)) == week.total_ns == week.self_ns + hour.total_ns


@pytest.mark.parametrize(("death", "status"), [(("signal", 9), -9), (("signal", 6), -6), (("_exit", 3), 3)])
def test_finished_ranges_survive_any_death(host, death, status):
    def without_core():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    steps = [("push", "open"), ("repeat", "k", 5000), *on(1, *kernel("other")), death]
    report = host.play(*steps, nvtx=False, status=status, preexec_fn=without_core).report
    assert counts(report) == {"k": 5000, "other": 1} and on_timeline(report) == 5001
    assert any("last whole range" in note for note in report.notes)


def test_sigkill_at_random_moments(plain_host, tmp_path):
    chance = random.Random(5)
    for attempt in range(25):
        folder = tmp_path / str(attempt)
        child = plain_host.start(("repeat", "k", 10**10), env={"NVTXBRIDGE_OUTPUT": folder, "NVTXBRIDGE_LIMIT": "64G"})
        while not folder.exists() or not any(file.stat().st_size > 50_000 for file in folder.iterdir()):
            time.sleep(0.0002)
        time.sleep(chance.random() / 50)
        child.send_signal(signal.SIGKILL)
        child.wait()
        report = load(folder)
        count, total = sum(found.count for found in report.rows), sum(found.total_ns for found in report.rows)
        durations = sum(durations_of(report))
        assert count - on_timeline(report) in (0, 1)  # the totals are written first
        assert count != on_timeline(report) or total == pytest.approx(durations, abs=count)
        shutil.rmtree(folder)


def test_past_the_limit_only_the_timeline_is_dropped(host):
    slow = [("for", "k", 0), ("sleep_ms", 30), ("end_for", 0)]
    played = host.play(("repeat", "k", 50_000), *slow, *kernel("late"), env={"NVTXBRIDGE_LIMIT": "64K"}, nvtx=False)
    report = played.report
    assert counts(report) == {"k": 50_001, "late": 1} and row(report, "k").max_ns > 29.9e6
    assert 3000 < on_timeline(report) <= 4097 and next(played.folder.iterdir()).stat().st_size < 160 << 10
    assert len(complaints(played.stderr)) == 1 and any("timeline ends early" in note for note in report.notes)


def test_past_a_full_call_tree_totals_stay_exact(plain_host):
    steps = [step for region in range(140) for step in (("push", f"r{region}"), ("distinct", "k", 1000), ("pop",))]
    played = plain_host.play(*steps, nvtx=False)
    assert set(counts(played.report, "for").values()) == {140} and len(complaints(played.stderr)) == 1


def test_an_unwritable_folder(host, tmp_path):
    (tmp_path / "file").touch()
    played = host.play(("repeat", "k", 3), *kernel("other"), env={"NVTXBRIDGE_OUTPUT": "file/below"})
    (line,) = played.stderr.splitlines()
    assert "file/below" in line and len(played.nvtx.names()) == 4


@pytest.mark.parametrize("limit", [0, 200_000])
def test_a_file_size_limit_raises_no_signal(host, limit):
    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    env = {"TSAN_OPTIONS": "", "TMPDIR": "/proc"}  # ThreadSanitizer would write a file of its own
    if host.flavour == "aarch64":  # qemu writes a file to show the host its own /proc/self/maps
        env["NVTXBRIDGE_SITES"] = "off"
    played = host.play(("repeat", "k", 50_000), nvtx=False, preexec_fn=restrict, env=env)
    assert len(complaints(played.stderr)) == 1
    if limit:
        assert counts(played.report) == {"k": 50_000}
    else:  # an empty file tells of the loss
        assert [file.stat().st_size for file in played.folder.iterdir()] == [0]


def test_a_disk_that_fills(plain_host, tmp_path):
    (tmp_path / "disk").mkdir()
    inside = 'mount -t tmpfs -o size=256k none disk && "$@" && cp -r disk kept'
    unshare = [need_program("unshare"), "--map-root-user", "--mount"]
    if run(*unshare, "true", status=None).returncode:
        pytest.skip("mount namespaces are not allowed")
    steps = as_script([("init",), ("repeat", "k", 100_000), ("distinct", "new", 5000), ("wants_fences",)])
    done = run(
        *unshare, "sh", "-c", inside, "sh", *plain_host.command(), input=steps, env={"NVTXBRIDGE_OUTPUT": "disk"}
    )
    (line,) = done.stderr.splitlines()
    assert "No space left" in line and done.stdout == "0\n"
    report = load("kept")
    assert counts(report)["k"] == 100_000 and any("could not grow" in note for note in report.notes)


def test_a_closed_pipe_on_stderr_raises_no_signal(plain_host):
    import subprocess

    reading, writing = os.pipe()
    os.close(reading)
    steps = as_script([("init",), ("pop",)])
    env = {**os.environ, "NVTXBRIDGE_OUTPUT": "out"}
    assert subprocess.run(plain_host.command(), input=steps, text=True, stderr=writing, env=env).returncode == 0
    os.close(writing)


def test_a_host_that_changes_directory_and_closes_every_file(plain_host):
    steps = [*kernel("k"), ("chdir", "/"), ("close_files",), ("repeat", "k", 20_000)]
    assert plain_host.play(*steps, env={"NVTXBRIDGE_OUTPUT": "deep/er"}, nvtx=False).stderr == ""
    assert on_timeline(load("deep/er")) == 20_001


@pytest.mark.parametrize(
    ("env", "rank", "run_id"),
    [
        ({"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 4, "PMIX_NAMESPACE": "prterun@1"}, 2, "ompi-prterun@1"),
        ({"PMI_RANK": 1, "PMI_SIZE": 4, "PMI_JOBID": "../9"}, 1, "pmi-../9"),
        ({"SLURM_PROCID": 3, "SLURM_STEP_NUM_TASKS": 4, "SLURM_JOB_ID": 77, "SLURM_STEP_ID": 0}, 3, "slurm-77.0"),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 4, "SLURM_JOB_ID": 77, "NVTXBRIDGE_RUN": "mine"}, None, "mine"),
    ],
    ids=["Open MPI", "PMI", "srun", "batch script"],
)
def test_rank_and_run_come_from_the_job(host, env, rank, run_id):
    (source,) = host.play(*kernel("k"), env=env).report.sources
    assert (source.rank, source.run) == (rank, run_id)


def test_hydras_ranks_share_the_control_port_of_their_proxy(plain_host):
    proxy = ["sh", "-c", '"$3" "$4"; true', "hydra_pmi_proxy", "--control-port", "node1:4711", *plain_host.command()]
    run(
        *proxy,
        input=as_script([("init",), *kernel("k")]),
        env={"PMI_RANK": 0, "PMI_SIZE": 2, "NVTXBRIDGE_OUTPUT": "out"},
    )
    assert load("out").sources[0].run == "hydra-node1:4711"
