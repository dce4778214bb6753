import contextlib
import io
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from fuzz import harness, targets

from nvtxbridge.report import load, write
from nvtxbridge.report.writers import FORMATS
from support import DATA, as_json, assert_one_line, cli, counts, executable, plain_nsys, row, tree
from support.native import Host, as_script, kernel, on, scripted_clock
from support.nsys_stats import stats

SECRET = "s3cr3t-t0ken"
VERSION_1 = DATA / "version1.nvtxrec"


@pytest.fixture(scope="module")
def profile(nsys, tmp_path_factory):
    """One run, as a report, its export and a recording."""
    folder = tmp_path_factory.mktemp("profile")
    step = [
        ("push", "step"),
        ("repeat", "Z4mainEUliE0_", 50),
        ("push", "inner"),
        *kernel("norm", kind="reduce"),
        ("pop",),
        ("pop",),
    ]
    others = [
        ("section", "phase", 1),
        ("start", 1),
        ("mark", "m"),
        ("stop", 1),
        *kernel(b"\xff"),
        ("metadata", "key", "value"),
    ]
    steps = as_script([("init",), *step * 3, *on(1, *step), *others, ("allocate", "Host", 8)])
    env = {
        "NVTXBRIDGE_OUTPUT": folder / "recording",
        "NVTXBRIDGE_EVENTS": "all",
        "NVTXBRIDGE_DOMAIN": "mine",
        "TOKEN": SECRET,
    }
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", folder / "out"]
    plain_nsys(nsys, "profile", *options, *Host().command(), input=steps, env=env)
    return folder


def test_counts_and_host_times_agree_with_nsys_stats(nsys, profile):
    columns = ("Instances", "Total Time (ns)", "Min (ns)", "Max (ns)")
    lines = stats(nsys, "nvtx_sum", shutil.copy(profile / "out.sqlite", "."))
    theirs = {line["Range"].removeprefix("mine:"): [int(line[column]) for column in columns] for line in lines}
    ours = {
        entry.name: [entry.count, entry.total_ns, entry.min_ns, entry.max_ns]
        for entry in load(profile / "out.sqlite").rows
    }
    assert len(theirs) >= 5 and theirs == {name: ours[name] for name in theirs}


def test_the_three_forms_of_one_run_agree(profile):
    reports = [load(profile / name) for name in ("recording", "out.sqlite", "out.nsys-rep")]
    for report in reports:
        assert tree(report) == tree(reports[0]) and tree(report)["step > inner > norm"] == 4
        assert {(entry.name, entry.kind, entry.framework) for entry in report.rows} >= {
            ("norm", "reduce", "kokkos"),
            ("\\xff", "for", "kokkos"),
        }
        assert row(report, "main::lambda#2 ~ul87w5").full_name == "main::{lambda(int)#2}"
        assert report.counters == {"memory Host": (1, 8, 8)} and report.metadata == {"key": "value"}
        inner, step = row(report, "inner"), row(report, "step")
        assert (
            inner.self_ns == pytest.approx(inner.total_ns - row(report, "norm").total_ns, abs=4)
            and 0 < step.self_ns < step.total_ns
        )


def test_inputs_are_told_apart_by_content_counted_once_and_left_alone(profile):
    folder = Path(shutil.copytree(profile, "odd name?#%", ignore=shutil.ignore_patterns("recording")))
    (folder / "notes.txt").write_text("not a profile")
    before = {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}
    assert row(load(folder, folder / "out.sqlite"), "step").count == 4
    assert {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()} == before
    for name in ("out.sqlite", "out.nsys-rep"):
        assert row(load(shutil.copy(folder / name, "renamed.bin")), "step").count == 4


@pytest.mark.parametrize("name", FORMATS)
def test_the_stored_environment_reaches_no_output(profile, name):
    assert SECRET.encode() in (profile / "out.sqlite").read_bytes()
    done = cli("report", profile / "out.sqlite", "--format", name)
    assert "step" in done.stdout and SECRET not in done.stdout + done.stderr


def test_an_nsys_that_is_too_old_gives_way_to_a_newer(nsys, profile, monkeypatch):
    old = executable("old/nsys", '[ "$1" = --version ] && echo version 2023.4 || exit 1')
    monkeypatch.setenv("NVTXBRIDGE_NSYS", str(old))
    monkeypatch.setenv("PATH", f"{nsys.parent}:{os.environ['PATH']}")
    assert row(load(profile / "out.nsys-rep"), "step").count == 4


def test_a_recording_of_version_1_opens_whole():
    report = as_json(VERSION_1)
    (lambda_row,) = (entry for entry in report["ranges"] if entry["kind"] == "for")
    assert lambda_row == {
        **{
            "name": "main::lambda#2 ~ul87w5",
            "kind": "for",
            "framework": "kokkos",
            "full_name": "main::{lambda(int)#2}",
        },
        **{"count": 3, "total_ns": 591, "self_ns": 591, "mean_ns": 197, "min_ns": 100, "max_ns": 330, "bytes": 0},
    }
    assert (report["version"], len(report["ranges"]), report["ranks"], report["missing_ranks"]) == (1, 7, [1], [0])
    assert report["counters"] == [{"name": "memory Host", "samples": 2, "min": 0, "max": 4096}]
    assert cli("report", VERSION_1, "--format", "trace").stdout.count('"ph":"X"') == 7


def newer_schema(data):
    Path("newer").write_bytes(data)
    with contextlib.closing(sqlite3.connect("newer")) as database, database:
        database.execute("UPDATE META_DATA_EXPORT SET value = '9' WHERE name LIKE '%MAJOR'")
    return Path("newer").read_bytes()


def other_database(data):
    with contextlib.closing(sqlite3.connect("other")) as database:
        database.execute("CREATE TABLE recipes (name)")
    return Path("other").read_bytes()


@pytest.mark.parametrize(
    ("source", "spoil", "cause"),
    [
        ("version1.nvtxrec", lambda data: b"", "is empty"),
        ("version1.nvtxrec", lambda data: b"name,count\n", "is neither"),
        ("version1.nvtxrec", lambda data: data[:100], "cut off"),
        ("version1.nvtxrec", lambda data: data[:30000], "cut off"),
        ("version1.nvtxrec", lambda data: data[:8] + b"\2" + data[9:], "format version 2"),
        ("version1.nvtxrec", lambda data: data[:4100] + bytes(4) + data[4104:], "damaged"),
        ("cupy.sqlite", lambda data: data[: len(data) // 2], "cut off"),
        ("cupy.sqlite", newer_schema, "schema 9"),
        ("cupy.sqlite", other_database, "not an export"),
        ("cupy.ncu-rep", lambda data: data[:-1000], "cut off"),
        ("cupy.ncu-rep", lambda data: data[:6], "cut off"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(source, spoil, cause):
    Path("input").write_bytes(spoil((DATA / source).read_bytes()))
    assert_one_line(cli("report", "input", status=2), "input", cause)


def test_a_cut_off_report_a_missing_path_and_an_empty_folder(profile):
    Path("cut.nsys-rep").write_bytes((profile / "out.nsys-rep").read_bytes()[:5000])
    Path("empty").mkdir()
    for name, cause in (("cut.nsys-rep", "cut off"), ("absent", "No such file"), ("empty", "holds no recording")):
        assert_one_line(cli("report", name, status=2), name, cause)


def test_a_rank_that_died_before_its_header_is_left_out_with_a_note():
    Path("out").mkdir()
    shutil.copy(VERSION_1, "out"), Path("out/rank0.nvtxrec").touch()
    report = load("out")
    assert counts(report)["step"] == 1 and "rank0.nvtxrec is empty" in report.notes[0]


def test_other_things_in_a_folder_do_not_block_it():
    Path("out").mkdir()
    shutil.copy(VERSION_1, "out"), Path("out/cut.nvtxrec").write_bytes(VERSION_1.read_bytes()[:100])
    Path("out/results.db").write_bytes(other_database(b"")), Path("out/rank1.sqlite").touch()
    report = load("out")
    assert counts(report)["step"] == 1 and "cut.nvtxrec is cut off" in report.notes[0]
    assert "rank1.sqlite is empty" in report.notes[1]


@pytest.mark.parametrize(
    ("stamp", "is_newest"),
    [
        ('{"version": 1, "run": "other", "started_ns": 4000000000000000000}', True),
        ('{"version": 1, "run": "other", "started_ns": 5}', False),
        ("", True),
        ("[]", True),
    ],
)
def test_a_runs_stamp_of_version_1_and_damaged_ones(stamp, is_newest):
    Path("out").mkdir()
    shutil.copy(VERSION_1, "out"), Path("out/other.nvtxrun").write_text(stamp)
    os.utime("out/other.nvtxrun", (4e9, 4e9))
    assert (not load("out").rows) == is_newest and not load("out", run="other").rows


def test_a_run_or_a_path_that_cannot_be_meant_is_refused():
    Path("named").mkdir()
    shutil.copy(DATA / "cupy.sqlite", "named")
    assert_one_line(cli("report", "named", "--run", "absent", status=2), "holds no run absent")
    assert_one_line(cli("report", VERSION_1, "--run", "absent", status=2), "needs a folder")
    assert_one_line(cli("diff", "", "named", status=2), "a path is empty")


def test_a_rank_that_comes_twice_is_noted():
    assert "The figures add up several processes of rank 1." in load(VERSION_1, shutil.copy(VERSION_1, "again")).notes


def test_the_timeline_is_still_found_from_another_folder(monkeypatch):
    report, out = load(shutil.copy(VERSION_1, "a"), shutil.copy(DATA / "cupy.sqlite", "b")), io.StringIO()
    monkeypatch.chdir("/")
    write(report, out, "trace")
    assert "main::lambda#2" in out.getvalue() and "sum_of_squares" in out.getvalue()


def test_an_absurd_number_of_ranks_is_not_spelled_out():
    data = VERSION_1.read_bytes()
    Path("input").write_bytes(data[:64] + (2**24 - 3).to_bytes(4, "little") + data[68:])
    assert load("input").missing_ranks == []


@pytest.mark.parametrize("writer", ["the first release", "this one"])
def test_a_short_seeded_fuzz_of_the_recording_reader(plain_host, writer):
    files = [DATA / "version1.nvtxrec"]
    if writer == "this one":
        steps = [("new", "Host", "a", 1, 8), ("push", "r"), ("repeat", "k", 4), ("pop",), ("pop",), ("repeat", "k", 2)]
        played = plain_host.play(*steps, ("finalize",), env={"NVTXBRIDGE_EVENTS": "all", **scripted_clock()})
        files = played.folder.iterdir()
    assert 0 < harness.outcomes(targets.recording(*files), range(600)).count(harness.REFUSED) < 500


def test_a_truncated_export_gives_way_to_its_report(nsys, plain_host):
    options = ["-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "out"]
    plain_nsys(nsys, "profile", *options, *plain_host.command(), input="0\tinit\n0\trepeat\tk\t3\n")
    os.truncate("out.sqlite", 5000)
    report = load(".")
    assert report["k"].count == 3 and any("out.sqlite" in note and "instead" in note for note in report.notes)


@pytest.mark.parametrize(("name", "is_loss"), [("notes.txt", False), ("x.nvtxrun", None), ("other.nvtxrec", True)])
def test_a_file_in_a_folder_that_may_not_be_read(name, is_loss, monkeypatch):
    """The tests may run as root, who can read any file."""

    def refusing(file, *arguments, **options):
        if file.name == name:
            raise PermissionError(13, "Permission denied", str(file))
        return original(file, *arguments, **options)

    Path("out").mkdir()
    shutil.copy(DATA / "cupy.sqlite", "out"), Path("out", name).write_text("text")
    original = Path.open
    monkeypatch.setattr(Path, "open", refusing)
    report = load("out")
    (note,) = (note for note in report.notes if name in note)
    assert report.rows and "Permission denied" in note and (note in report.losses) == bool(is_loss)


@pytest.mark.parametrize("format", ["trace", "html"])
def test_the_command_reads_a_profile_once(format, monkeypatch):
    from nvtxbridge.report.readers.nsys import export

    opened, original = [], export.opened
    monkeypatch.setattr(export, "opened", lambda *files: opened.append(files) or original(*files))
    write(load(DATA / "cupy.sqlite", written_as=format), once := io.StringIO(), format)
    assert len(opened) == 1
    write(load(DATA / "cupy.sqlite"), again := io.StringIO(), format)
    assert once.getvalue() == again.getvalue()
