"""The GPU's half of device regions, on a simulated GPU. tests/gpu has the real one."""

import re
from pathlib import Path

import pytest
from fuzz import harness, targets

from nvtxbridge.report import load
from support import PROGRAMS, built_once, cli, marked_lines, need_program, python, run
from support.device import INCLUDE, ON, is_within, passes_and_spans, regions
from support.native import Host, kernel

SOURCE = PROGRAMS / "simulated_gpu.cpp"
SANITIZERS = {"gcc": [], "asan": ["-fsanitize=address,undefined"], "tsan": ["-fsanitize=thread"]}


def simulated(flavour="gcc"):
    host = Host(flavour)
    with built_once(f"simulated-{flavour}") as (folder, is_due):
        if is_due:
            run(need_program("g++"), "-O1", "-g", *SANITIZERS[flavour], INCLUDE, ON, SOURCE, "-o", folder / "app")
    return host, folder / "app"


def play(case, flavour="gcc", **variables):
    host, program = simulated(flavour)
    env = {"KOKKOS_TOOLS_LIBS": host.library, "DRIVER": host.folder / "libcuda.so.1", "NVTXBRIDGE_OUTPUT": "out"}
    env |= {"TSAN_OPTIONS": "halt_on_error=1", "ASAN_OPTIONS": "detect_leaks=0"}
    done = run(*host.runner, program, case, env=env | variables)
    return done, load("out") if Path("out").exists() else None


def has_note(report, text):
    return any(text in note for note in report.notes)


@pytest.mark.parametrize("flavour", ["gcc", "asan"])
def test_sampled_warps_are_counted_under_their_kernel(flavour):
    _, report = play("loops", flavour)
    warps = 3 * 3 * 3  # launches, sampled blocks of 200, and warps of 96 threads
    assert regions(report) == {
        "two loops > light": 4 * warps,
        "two loops > heavy": warps,
        "two loops > heavy > helper": warps,
        "other > helper": 1,
    }
    assert regions(report, "cycles")["two loops > heavy"] == 1200 * warps
    assert [regions(report, "share")[f"two loops > {name}"] for name in ("light", "heavy")] == [0.25, 0.75]
    assert regions(report, "site")["two loops > light"] == (str(SOURCE), marked_lines(SOURCE)["light"], "two_loops")
    assert has_note(report, "one block in 67") and has_note(report, "waited for each kernel")
    assert report.sources[0].synced and not report.losses


def test_the_trace_has_two_warps_of_two_blocks_inside_the_first_launch():
    play("loops")
    passes, spans = passes_and_spans("out")
    own = [event for event in passes if event["args"]["kernel"] == "two loops"]
    first = min((span for span in spans if span["name"] == "two loops"), key=lambda span: span["ts"])
    assert len(own) == 4 * 6 and len({event["tid"] for event in own}) == 4
    assert all(is_within(event, first) for event in own)
    assert {event["name"]: event["dur"] for event in own} == {"light": 0.05, "heavy": 0.6, "helper": 0.005}


def test_divergent_lanes_and_early_returns():
    _, report = play("divergent")
    assert regions(report) == {"divergent > two lanes": 2, "divergent > two lanes > helper": 2}


@pytest.mark.parametrize("launcher", ["record", "nsys"])
def test_plain_cuda_is_read_at_exit_and_goes_by_its_function(launcher, nsys):
    host, program = simulated()
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none"] * (launcher == "nsys")
    done = cli(
        launcher, *options, "-o", "out/", program, "plain", env={"DRIVER": host.folder / "libcuda.so.1", "NO_KOKKOS": 1}
    )
    report = load("out")
    assert regions(report) == {"two_loops > light": 4, "two_loops > heavy": 1, "two_loops > heavy > helper": 1}
    assert "Inside two_loops:" in done.stderr and "No ranges" not in done.stderr and "no range" not in done.stderr
    assert not has_note(report, "waited") and len(passes_and_spans("out")[0]) == 6
    assert "two_loops  " in cli("report", "out", "--format", "tree").stdout


def test_a_reset_before_the_exit_is_told():
    _, report = play("reset")
    assert regions(report) == {} and has_note(report, "cudaDeviceReset")


def test_a_new_context_after_a_reset_is_told():
    assert has_note(play("nothing")[1], "cudaDeviceReset")


def test_the_exit_does_not_wait_for_a_kernel_that_never_ends():
    _, report = play("plain", FAKE_CUDA_BUSY=1)
    assert "two_loops > light" in regions(report) and has_note(report, "still running at exit")


def test_a_warp_that_was_moved_is_told():
    assert has_note(play("moved")[1], "moved a warp")


def test_kernels_of_two_threads_do_not_get_each_others_regions():
    _, report = play("overlap")
    assert {path.split(" > ")[0] for path in regions(report)} == {"two_loops", "helper"}
    assert has_note(report, "several threads")


def test_a_library_can_be_loaded_while_a_table_is_looked_up():
    assert regions(play("loading")[1]) == {"kernel > helper": 1}


def test_a_failed_copy_is_told():
    _, report = play("loops", FAKE_CUDA_FAILED=1)
    assert regions(report) == {} and has_note(report, "could not be read")


def test_a_capture_is_left_alone_and_its_replay_counts_for_no_other_kernel():
    _, report = play("graph")
    assert {path.split(" > ")[0] for path in regions(report)} == {"two_loops", "after"}


def test_each_limit_gives_a_note():
    _, report = play("limits")
    found = regions(report)
    assert max(path.count("level") for path in found) == 16 and found["long > helper"] == 1000
    assert len(found) == 256 and not any(path.startswith("many") and "helper" in path for path in found)
    assert all(has_note(report, text) for text in ("deeper than 16", "more than 256", "only the first passes"))


def test_a_table_that_the_program_overwrote_does_no_harm():
    _, report = play("overwritten", "asan")
    assert regions(report) == {"good > helper": 1}


def test_a_forked_child_leaves_the_gpu_alone():
    _, report = play("fork")
    assert regions(report) == {"parent > helper": 1} and len(report.sources) == 2


def test_threads_that_launch_at_once():
    _, report = play("threads", "tsan")
    assert regions(report) == {"on the host > host": 4000}


def test_soak_of_ten_million_passes():
    done, report = play("soak", NVTXBRIDGE_LIMIT="64K")
    heap = [int(size) for size in re.findall(r"^heap (\d+)", done.stderr, re.M)]
    assert heap[-1] == heap[1] and next(Path("out").glob("*.nvtxrec")).stat().st_size < 2 << 20
    each = {"helper": 10**5, "host": 5 * 10**6}
    assert regions(report) == {f"{kernel} > {name}": each[name] for kernel in ("even", "odd") for name in each}


def test_a_short_seeded_fuzz_of_their_chunks():
    play("loops")
    outcomes = harness.outcomes(targets.recording(*Path("out").glob("*.nvtxrec")), range(300))
    assert 0 < outcomes.count(harness.REFUSED) < 200


def test_nothing_waits_unless_there_are_regions_and_something_listens(plain_host):
    done, report = play("loops", NVTXBRIDGE_OUTPUT="")
    assert (done.stdout, done.stderr, report) == ("", "", None)
    assert plain_host.play(*kernel("plain"), env={"LD_PRELOAD": plain_host.folder / "libcuda.so.1"}).stdout == ""


def test_an_exception_of_the_kernel_or_a_ctrl_c_in_the_wait_reaches_the_program(plain_host):
    done = python(
        f"""
        import ctypes, signal, sys, time, nvtxbridge
        ctypes.CDLL({str(plain_host.folder / "libcuda.so.1")!r})
        table, signals = ctypes.create_string_buffer(2 << 20), []

        class Kernel:
            def launch(self, divisor):
                return 1 / divisor

        def attach(bridge):
            wait = lambda: signals and signal.raise_signal(signals.pop())
            bridge.wrap(Kernel, "launch")
            bridge.read_device_regions(lambda variable: ctypes.addressof(table), wait)

        @nvtxbridge.hookimpl
        def nvtxbridge_connectors():
            return [nvtxbridge.Connector(name="toy", modules=("ctypes",), attach=attach)]

        signal.signal(signal.SIGINT, signal.default_int_handler)
        nvtxbridge.register(sys.modules[__name__])
        nvtxbridge.install("toy")
        for divisor in (0, 1):
            signals += [signal.SIGINT] * divisor
            try:
                Kernel().launch(divisor)
                for _ in range(100):
                    time.sleep(0.01)
            except BaseException as error:
                print(type(error).__name__, flush=True)
        """,
        env={"NVTXBRIDGE_OUTPUT": "out"},
    )
    assert [word for word in done.stdout.split() if word[:2] != "cu"] == ["ZeroDivisionError", "KeyboardInterrupt"]
    assert "raised" not in done.stderr
