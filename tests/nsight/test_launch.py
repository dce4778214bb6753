"""The launchers around real programs, and the real nsys."""

import contextlib
import os
import shutil
import sqlite3
import sys
import time
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import CLI, QUICK, as_json, cli, complaints, counts, executable, plain_nsys, row, run, script, tree

APP = """
    import sys, nvtxbridge
    for name in ("setup", "a/b, c@d [x]", "output"):
        with nvtxbridge.region(name), nvtxbridge.region("work"):
            pass
    sys.stdout.write("the end\\n")  # in one write, so that ranks' lines cannot mix
    sys.exit(int(sys.argv[1]) if sys.argv[1:] else 0)
"""
# The others tell rank 2 how long they took, so that it is the slowest however the machine schedules them.
SLOW_RANK_2 = """
    import os, pathlib, sys, time, nvtxbridge
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    took = pathlib.Path(sys.argv[1])
    took.mkdir(exist_ok=True)
    while rank == 2 and len(os.listdir(took)) < size - 1:
        time.sleep(0.01)
    pause = 4 * max(float(name.split()[1]) for name in os.listdir(took)) if rank == 2 else 0.01
    started = time.monotonic()
    with nvtxbridge.region("work"):
        time.sleep(pause)
    (took / f"{rank} {time.monotonic() - started}").touch()
    sys.stdout.write("the end\\n")
"""


def test_stdin_stdout_the_status_and_the_table(launcher):
    app = script("import sys, nvtxbridge\nwith nvtxbridge.region('[red]r'): print(input().upper())\nsys.exit(7)")
    done = run(*launcher, sys.executable, app, input="hello\n", status=7)
    assert "HELLO\n" in done.stdout and "[red]r  region" in done.stderr and "region" not in done.stdout
    assert counts(load("nvtxbridge-out")) == {"[red]r": 1}


def test_an_unwritable_folder_does_not_stop_the_program():
    done = cli("record", "-o", "/proc/none", sys.executable, script(APP), 3, status=3)
    assert done.stdout == "the end\n" and len(done.stderr.splitlines()) == 1 and "/proc/none" in done.stderr


def test_runs_in_one_folder_stay_apart():
    for name in ("first", "second"):
        done = cli("record", "-o", "out", sys.executable, "-c", f"import nvtxbridge; nvtxbridge.mark('{name}')")
    assert "first" not in done.stderr
    newest = load("out")
    first = sorted({name.partition(".")[0] for name in os.listdir("out")} - {newest.sources[0].run})[0]
    assert counts(newest) == {"second": 1} and "2 runs" in newest.notes[0]
    assert [entry["name"] for entry in as_json("out", "--run", first)["ranges"]] == ["first"]
    assert counts(load("out", run="all")) == {"first": 1, "second": 1}


def test_a_region_is_captured_and_the_program_runs_to_its_end(nsys):
    done = cli("nsys", *QUICK, "-o", "out", "--region", "a/b, c@d [x]", sys.executable, script(APP), 3, status=3)
    assert tree(load("out.nsys-rep")) == {"a/b, c@d [x]": 1, "a/b, c@d [x] > work": 1} and "the end" in done.stdout


def test_a_repeated_capture_replaces_only_its_own_series(nsys):
    for number in (1, 2, 1024):
        Path(f"out.{number}.nsys-rep").write_text("earlier")
    app = script("import sys, nvtxbridge\nwith nvtxbridge.region(sys.argv[1]): pass")
    cli(
        "nsys",
        *QUICK,
        "-f",
        "-o",
        "out",
        "--region",
        r"a\@b",
        "--capture-range-end=repeat",
        sys.executable,
        app,
        r"a\@b",
    )
    assert sorted(os.listdir()) == ["app.py", "out.1.nsys-rep", "out.1024.nsys-rep"]
    assert counts(load("out.1.nsys-rep")) == {r"a\@b": 1}


def test_a_region_that_never_runs(nsys):
    (line,) = complaints(cli("nsys", *QUICK, "--region", "absent", sys.executable, script(APP), status=1).stderr)
    assert 'no region "absent" ran' in line


@pytest.mark.parametrize("runs_after", [0, 1])
def test_the_loss_of_nsyss_temporary_files_is_stated(nsys, runs_after):
    """A cleaner of /tmp removes them, and so does an nsys that ends in another pid namespace."""
    steps = ['"$@"', 'rm -r "${NSYS_SESSION_TEMP_DIR:?}"', *['"$@"'] * runs_after]
    done = cli("nsys", *QUICK, "-o", "out", "sh", "-c", "; ".join(steps), "sh", sys.executable, script(APP))
    report = load("out.nsys-rep")
    assert counts(report).get("work", 0) == 3 * runs_after
    (loss,) = report.losses
    assert "TMPDIR" in loss and "TMPDIR" in done.stderr and "launched nothing" not in done.stderr


def test_a_report_without_ranges_then_overwritten_and_opened(nsys, monkeypatch, tmp_path):
    assert "has no range of the bridge" in cli("nsys", *QUICK, "-o", "out", "true").stderr
    executable("bin/nsys-ui", 'echo "$@" > opening && mv opening opened')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    cli("nsys", *QUICK, "-o", "out.nsys-rep", "-f", "--open", sys.executable, script(APP))
    assert row(load("out.nsys-rep"), "work").count == 3
    while not Path("opened").exists():
        time.sleep(0.02)
    assert Path("opened").read_text() == f"{tmp_path}/out.nsys-rep\n"


def test_macros_in_the_reports_name(nsys):
    done = cli("nsys", *QUICK, "-o", "%q{PLACE}/%h_%p_100%%", sys.executable, script(APP), env={"PLACE": "[a]"})
    (name,) = os.listdir("[a]")
    assert name.endswith("_100%.nsys-rep") and "setup" in done.stderr


def test_nsys_options_and_a_folder_that_once_lost_the_run(nsys, monkeypatch):
    Path("100%p x").mkdir()
    monkeypatch.chdir("100%p x")
    Path("options").write_text("-t osrt\n-o named\n-e PYTHONPATH=mine,OWN=1")
    app = script("""
        import os, nvtxbridge
        with nvtxbridge.region(" ".join(os.environ.get(name, "-") for name in ("OWN", "HOME", "NVTXBRIDGE_EVENTS"))):
            assert os.environ["PYTHONPATH"].endswith("_startup:mine")
            assert "nvtxbridge" in os.environ["KOKKOS_TOOLS_LIBS"]
    """)
    options = ["--capture-range=none", "--command-file=options", "-n", "false", "--events=for,region"]
    cli("nsys", *QUICK, *options, "--python-backtrace", "python", app)
    assert counts(load("named.nsys-rep")) == {"1 - for,region": 1}


@pytest.mark.parametrize("own", [[], ["--nvtx-domain-exclude", "noise"], ["--nvtx-domain-include=nvtxbridge,kept"]])
def test_xlas_domain_stays_out_of_the_report(nsys, own):
    app = script("""
        import nvtx, nvtxbridge
        with nvtxbridge.region("step"):
            for domain in ("TSL", "noise", "kept"):
                with nvtx.annotate(f"in {domain}", domain=domain):
                    pass
    """)
    cli("nsys", *QUICK, *own, "--region=step", "--export=sqlite", "-o", "out", sys.executable, app)
    with contextlib.closing(sqlite3.connect("out.sqlite")) as database:
        query = "SELECT coalesce(text, value) FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId WHERE eventType = 59"
        assert {name for (name,) in database.execute(query)} == {"step", "in kept", *["in noise"] * (not own)}


def test_a_table_of_other_ranges_comes_without_an_alarm(nsys):
    done = cli("nsys", *QUICK, sys.executable, "-c", "import nvtx\nwith nvtx.annotate('own range'): pass")
    assert "own range" in done.stderr and "launched nothing" not in done.stderr


@pytest.mark.parametrize(("flags", "cause"), [(["-uI"], "With -I"), (["-W", "I", "-X", "E"], "launched nothing")])
def test_why_nothing_was_recorded_of_a_python(flags, cause):
    assert cause in cli("record", sys.executable, *flags, "-c", "pass", "-S").stderr


@pytest.mark.parametrize(("separator", "host"), [(";", "Kokkos"), (":", "Python"), (",", "SYCL")])
def test_an_install_path_that_a_variable_cannot_hold(separator, host):
    import nvtxbridge

    for folder in nvtxbridge.__path__:  # an editable install has two
        shutil.copytree(folder, f"a{separator}b/nvtxbridge", dirs_exist_ok=True)
    places = [str(Path(f"a{separator}b").absolute()), *sys.path]
    start = f"import sys; sys.path = {places}; from nvtxbridge.cli import main; sys.exit(main())"
    # Without site, which would let an editable install take over.
    done = run(sys.executable, "-S", "-c", start, "record", "echo", "ran")
    assert done.stdout == "ran\n" and f"{host} cannot load the bridge" in done.stderr
    assert f'at the "{separator}"' in done.stderr and done.stderr.count("cannot load") == 1


def test_only_a_raw_stream():
    body = '[ "$1" = --version ] && echo version 2025.3.1 && exit; touch out.qdstrm'
    env = {"NVTXBRIDGE_NSYS": executable("install/target-linux-x64/nsys", body)}
    executable("install/host-linux-x64/QdstrmImporter", "echo x: libdw.so.1: cannot open shared object file; exit 127")
    (line,) = complaints(cli("nsys", "-o", "out", "true", env=env, status=1).stderr)
    assert "out.qdstrm" in line and "libdw1" in line


def test_profile_blocks_inside_nsys_launch(nsys):
    app = script("""
        import os, sys, nvtxbridge
        with nvtxbridge.region("outside"):
            pass
        for name in ("first", "second"):
            with nvtxbridge.profile(output="sub/block") as block, nvtxbridge.region(name):
                if os.fork() == 0:
                    sys.exit()
                os.wait()
        print(block)
    """)
    other = executable("other/nsys", "echo version 2099.1")  # not the one that runs the session
    done = plain_nsys(nsys, "launch", "-t", "nvtx", "sh", "-c", f"NVTXBRIDGE_NSYS={other} {sys.executable} {app}")
    assert [counts(load(f"sub/{name}.nsys-rep")) for name in ("block", "block.2")] == [{"first": 1}, {"second": 1}]
    assert "second  region" in done.stdout


@pytest.mark.parametrize(("ranks", "expected"), [([], [0, 1]), (["--ranks", "1"], [1])])
def test_mpi_ranks_under_nsys(nsys, mpirun, ranks, expected):
    done = run(*mpirun, "-n", 2, *CLI, "nsys", *QUICK, "-o", "out/app", *ranks, sys.executable, script(APP))
    report = load("out")
    assert sorted(os.listdir("out")) == [f"app.rank{rank}.nsys-rep" for rank in expected]
    assert (report.ranks, report.missing_ranks) == (expected, sorted({0, 1} - set(expected)))
    assert (
        row(report, "work").count == 3 * len(expected)
        and done.stdout.count("the end") == 2
        and "work" not in done.stderr
    )


def test_mpirun_inside_nsys_keeps_the_ranks_apart(nsys, mpirun):
    cli("nsys", *QUICK, "-o", "out", *mpirun, "-n", 3, sys.executable, script(SLOW_RANK_2), "took")
    assert row(load("out.nsys-rep"), "work").balance.slowest_rank == 2


def test_four_ranks_share_a_folder_and_the_slow_one_is_named(mpirun):
    app = script(SLOW_RANK_2)
    for took in ("first", "second"):
        done = run(*mpirun, "-n", 4, *CLI, "record", "-o", "out/deep", "--", sys.executable, app, took)
    assert done.stdout == "the end\n" * 4 and "work" not in done.stderr
    assert sorted(file.suffix for file in Path("out/deep").iterdir()) == [".nvtxrec"] * 8 + [".nvtxrun"] * 2
    report = as_json("out/deep")
    (work,) = (entry for entry in report["ranges"] if entry["name"] == "work")
    assert (work["count"], work["slowest_rank"], report["slowest_rank"]) == (4, 2, 2) and work["imbalance"] > 1
    assert "Slowest of 4 ranks: rank 2" in cli("report", "out/deep").stdout


def test_an_empty_run_does_not_leave_an_earlier_one_as_the_newest():
    cli("record", "-o", "out", sys.executable, script(APP))
    assert "signal 11" in cli("record", "-o", "out", "sh", "-c", "kill -SEGV $$", status=-11).stderr
    assert not load("out").rows and "no ranges" in cli("diff", "out", "out", "--fail-over=1", status=2).stderr


def test_nor_does_an_empty_job_or_a_failed_capture(mpirun, nsys):
    app = script(APP)
    for command in ([sys.executable, app], ["true"]):
        run(*mpirun, "-n", 2, *CLI, "record", "-o", "job", *command)
    cli("nsys", *QUICK, sys.executable, app)
    cli("nsys", *QUICK, "--region", "absent", sys.executable, app, status=1)
    for folder in ("job", "nvtxbridge-out"):
        assert not load(folder).rows and load(folder, run="all").rows


def test_the_newest_run_is_found_in_a_jobs_folder_whatever_the_files_times(mpirun, nsys):
    cli("nsys", *QUICK, "--export=sqlite", sys.executable, script(APP))
    run(*mpirun, "-n", 2, *CLI, "nsys", *QUICK, sys.executable, script(APP))
    for file in Path("nvtxbridge-out").glob("python*"):
        file.touch()
    report = load("nvtxbridge-out")
    assert (report.ranks, row(report, "work").count) == ([0, 1], 6) and "2 runs" in report.notes[0]


def test_a_closed_stderr_changes_neither_stdout_nor_the_status():
    assert run("sh", "-c", '"$@" 2>&-', "sh", *CLI, "record", sys.executable, script(APP)).stdout == "the end\n"


def test_nsys_runs_are_never_added_up_in_silence(nsys):
    for output in ([], [], ["-o", "named/a"], ["-o", "named/b"]):
        cli("nsys", *QUICK, *output, sys.executable, script(APP))
    newest, both = load("nvtxbridge-out"), load("named")
    assert row(newest, "work").count == row(load("named/a"), "work").count == 3 and "2 runs" in newest.notes[0]
    assert row(both, "work").count == 6 and both.notes == ["The figures add up 2 runs."]


def test_sampling_and_sync_show_in_the_notes(launcher, kokkos_34):
    notes = " ".join(run(*launcher, "--every=10", "--sync", kokkos_34 / "heat").stderr.split())
    assert "made with `every`" in notes and "Host times only" not in notes


def test_a_range_that_is_open_when_nsys_stops_keeps_its_children(nsys):
    app = script("""
        import time, nvtxbridge
        with nvtxbridge.region("outer"):
            with nvtxbridge.region("inner"):
                time.sleep(0.01)
    """)
    cli("nsys", *QUICK, "--export=sqlite", "-o", "out", sys.executable, app)
    with contextlib.closing(sqlite3.connect("out.sqlite")) as database, database:  # as after -d or Ctrl-C
        database.execute(
            "UPDATE NVTX_EVENTS SET end = NULL WHERE textId IN (SELECT id FROM StringIds WHERE value = 'outer')"
        )
    report = load("out.sqlite")
    assert tree(report) == {"outer": 1, "outer > inner": 1} and "were open" in report.notes[0]


def test_a_log_gets_no_progress_bars_but_all_of_the_programs_output(nsys):
    done = cli("nsys", *QUICK, "--export", "sqlite", "-o", "out", "printf", "a\\r[1/1] [b]c")
    assert "a\n[1/1] [b]c" in done.stdout and "%" not in done.stdout and "out.sqlite" in done.stdout
