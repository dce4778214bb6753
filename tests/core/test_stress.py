import shutil

import pytest

from nvtxbridge.report import load
from support import counts, row, run
from support.native import Host, build, kernel


def test_every_callback_on_eight_threads_at_once(host):
    played = host.stress("everything", 8, 600, env={"NVTXBRIDGE_EVENTS": "all"})
    report = played.report
    assert sum(counts(report, "for").values()) == row(report, "own").count == row(report, "tick").count == 8 * 600
    assert report.counters["memory Host"].samples == 2 * 8 * 600
    assert row(report, "shared").count == played.nvtx.names("start").count("shared")


def test_settings_and_recordings_change_while_threads_emit(host):
    played = host.stress("configure", 3, 10**9)
    assert sum(found.count for found in played.report.rows) == len(played.nvtx.of("push", "start", "mark"))
    assert 0 < row(load("blocks"), "tick").count <= row(played.report, "tick").count


@pytest.mark.parametrize("has_driver", [False, True])
def test_threads_enter_the_captured_range_at_once(host, has_driver):
    env = {"NVTXBRIDGE_CAPTURE": "step", "STRESS_DLOPEN": host.folder / "libcuda.so.1" if has_driver else ""}
    played = host.stress("soak", 4, 20_000, env=env, nvtx=False)
    calls = [word for word in played.stdout.split() if word.startswith("cu")]
    assert calls == ["cuProfilerStart", "cuProfilerStop"] * (len(calls) // 2) and bool(calls) == has_driver
    assert row(played.report, "step").count == 4 * 20_000


# The sanitizers' own allocators and qemu hold locks across such a fork.
@pytest.mark.parametrize("flavour", ["gcc", "clang"])
def test_fork_while_other_threads_emit(flavour):
    played = Host(flavour).stress("fork", 4, 10**9, nvtx=False)
    assert row(played.report, "child::Kernel").count == 40 and len(list(played.folder.iterdir())) == 41


def test_threads_that_come_and_go(host):
    played = host.stress("churn", 10, 300 if host.flavour == "gcc" else 20)
    threads = 3000 if host.flavour == "gcc" else 200
    assert counts(played.report) == {"left open": threads, "brief": threads}
    assert next(played.folder.iterdir()).stat().st_size < 1 << 20
    (trace,) = played.report.traces
    assert set(trace.ranges.thread.tolist()) == {call.thread for call in played.nvtx.of("push")}


def test_memory_is_flat_over_ten_thousand_threads(plain_host):
    resident = [int(kb) for kb in plain_host.stress("churn", 10, 1000, nvtx=False).stdout.split()]
    assert resident[-1] - resident[1] < 1024


def test_soak_of_a_hundred_million_callbacks(plain_host):
    rounds = 10**8 // 8 // 9 // 10 * 10 + 10
    played = plain_host.stress(
        "soak", 8, rounds, env={"NVTX_INJECTION64_PATH": plain_host.folder / "libnvtx_probe.so"}, nvtx=False
    )
    resident = [int(kb) for kb in played.stdout.split()]
    assert max(resident) < 32 * 1024 and resident[-1] <= resident[0] + 1024
    found = counts(played.report)
    assert found["step"] == found["norm"] == found["wait"] == found["odd"] + found["even"] == 8 * rounds
    shutil.rmtree(played.folder)


def test_two_copies_of_the_library_keep_apart(host, tmp_path):
    copy = shutil.copy(host.library, tmp_path / "libnvtxbridge.so")
    second = [("load", copy), ("init",), *kernel("second"), ("unload",), ("load", host.library)]
    played = host.play(("push", "r"), *second, *kernel("first"), ("pop",))
    assert played.nvtx.paths == ["r", "r > second", "r > first"]
    assert sorted(sorted(counts(load(file))) for file in played.folder.iterdir()) == [["first", "r"], ["second"]]


@pytest.mark.parametrize("subject", ["names", "settings"])
def test_a_short_seeded_fuzz(subject, tmp_path):
    from support import ROOT

    (tmp_path / "corpus").mkdir()
    for number, line in enumerate((ROOT / f"tests/fuzz/{subject}.seeds").read_bytes().splitlines()):
        (tmp_path / f"corpus/{number}").write_bytes(line)
    done = run("setarch", "-R", build("fuzz") / f"fuzz_{subject}", "-seed=1", "-runs=20000", "-timeout=20", "corpus")
    assert "Done 20000 runs" in done.stderr


@pytest.mark.parametrize("record", [False, True])
def test_known_labels_take_no_lock_and_no_allocation(plain_host, record):
    def calls(launches):
        steps = [(thread, "repeat", "N4phys4AxpyE", launches) for thread in (1, 2)]
        env = {"LD_PRELOAD": plain_host.folder / "libcall_counter.so", "NVTX_PROBE_LOG": ""}
        return int(plain_host.play(*steps, env=env, record=record).stdout)

    # A recording takes the lock for each new chunk of its timeline, and whenever the run has doubled in length.
    assert calls(1) > 0 and calls(100_000) - calls(1) <= (100 if record else 0)


def test_the_sanitized_host_finds_a_leak():
    assert "detected memory leaks" in Host("asan").play(*kernel("k"), ("leak", "lost"), status=1).stderr


def test_exit_from_a_signal_handler_that_interrupted_malloc(plain_host):
    for _ in range(20):
        assert row(plain_host.stress("interrupt", 1, 10**9, nvtx=False).report, "shared").count == 1
