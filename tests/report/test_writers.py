import csv
import gzip
import io
import json
import os
import pty
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from rich.cells import cell_len

import nvtxbridge
from nvtxbridge.report import load, write
from nvtxbridge.report.model import instances, units
from support import CLI, DATA, as_json, assert_one_line, cli, row, run


@pytest.mark.parametrize("name", ["table", "tree"])
@pytest.mark.parametrize("source", ["hostile", DATA / "kokkos.sqlite"], ids=["ranks", "gpu"])
def test_a_pipe_gets_plain_text_with_one_line_per_row(hostile, source, name):
    output, report = cli("report", source, "--format", name, "--full-names", "--steps=all").stdout, load(source)
    report = instances.split(report)
    rows = report.all_rows if name == "table" else list(report.walk())
    assert len(output.split("\n\n")[1 + bool(load(source, steps="all").findings)].splitlines()) == 1 + len(rows)
    assert not re.search("[\x00-\x09\x0b-\x1f\u202e]", output)


@pytest.mark.parametrize("options", [["--top=25"], ["--format=tree", "--filter=solve_"]])
def test_a_narrow_screen_gets_fewer_columns_and_shorter_names(options):
    def widest(**env):
        return max(map(cell_len, cli("report", DATA / "peclet.sqlite", *options, env=env).stdout.splitlines()))

    assert widest(COLUMNS=100) <= 100 < widest()


def test_on_a_terminal_labels_stay_text(hostile, hostile_labels):
    master, terminal = pty.openpty()
    child = subprocess.Popen(
        [*CLI, "report", hostile, "--top", "7", "--full-names"],
        stdout=terminal,
        env={**os.environ, "TERM": "xterm", "NO_COLOR": ""},
    )
    os.close(terminal)
    output = b""
    with pytest.raises(OSError, match="Input/output"):  # how a terminal ends
        while True:
            output += os.read(master, 4096)
    os.close(master)
    assert child.wait() == 0 and b"\x1b[1m" in output and b"\x1b]" not in output
    assert hostile_labels[0].encode() in output and rb"\x1b]0;title\x07\u202egnp.exe\nsecond line" in output


def test_a_terminal_that_knows_only_ascii(hostile):
    assert "\\u5bbd" in cli("report", hostile, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_sort_top_and_filter(hostile):
    def names(*options):
        return [entry["name"] for entry in as_json(hostile, *options)["ranges"]]

    assert names("--top", 2) == ["solve", "main::lambda#2 ~ul87w5"] and names("--sort", "count", "--top", 1) == [
        "宽" * 60
    ]
    assert names("--sort", "name") == sorted(names()) and names("--filter", "^(solve|output)$") == ["solve", "output"]
    assert "main::{lambda(int)#2}" in cli("report", hostile, "--full-names").stdout
    assert "more rows" in cli("report", hostile, "--top", 1).stdout


@pytest.mark.parametrize(("file", "sort"), [("cupy.sqlite", "gpu"), ("cupy.ncu-rep", "mean")])
def test_sorting_follows_the_gpu_column_that_is_shown(file, sort):
    ranges = as_json(DATA / file, "--sort", sort)["ranges"]
    shown = [entry["gpu_ns"] / (entry["count"] if sort == "mean" else 1) for entry in ranges]
    assert len(set(shown)) > 2 and shown == sorted(shown, reverse=True)


def test_ranks(hostile):
    report = load(hostile)
    slow = row(report, "main::lambda#2 ~ul87w5")
    balance = slow.balance
    assert (report.ranks, report.missing_ranks, balance.slowest_rank) == ([0, 1], [2], 1)
    assert (balance.min_ns, balance.max_ns, balance.mean_ns) == (slow.min_ns, slow.max_ns, slow.total_ns / 2)
    assert balance.imbalance == pytest.approx(2 * slow.max_ns / slow.total_ns - 1)
    assert "No data from rank 2" in str(report) and "Host times only" in str(load(DATA / "version1.nvtxrec"))


def test_the_tree_indents_and_shares_add_up():
    lines = cli("report", DATA / "version1.nvtxrec", "--format", "tree").stdout.splitlines()
    assert [line.split()[0] for line in lines if line.startswith(("step", "  main", "    wait"))] == [
        "step",
        "wait",
        "main::lambda#2",
    ]
    assert sum(float(line.split()[-1][:-1]) for line in lines if line.startswith(("step", "norm"))) == pytest.approx(
        100, abs=0.1
    )


def test_json_keeps_labels_and_csv_disarms_them(hostile, hostile_labels):
    markup, escapes, formula = hostile_labels
    assert {markup, escapes, formula} <= {entry["name"] for entry in as_json(hostile)["ranges"]}
    cli("report", hostile, "-o", "out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        records = list(csv.DictReader(file))
    assert {markup, f"'{formula}"} <= {record["name"] for record in records} and records[0]["slowest_rank"] == "1"
    assert not [
        cell for record in records for cell in record.values() if cell.startswith(tuple("=+-@")) or "\x1b" in cell
    ]


def test_gpu_fields_appear_only_where_the_input_has_them():
    assert not any("gpu_ns" in entry for entry in as_json(DATA / "version1.nvtxrec")["ranges"])
    assert all({"gpu_ns", "gpu_copy_ns"} <= set(entry) for entry in as_json(DATA / "cupy.sqlite")["ranges"])


@pytest.mark.parametrize(
    ("ns", "shown"),
    [(0, "0"), (999, "999ns"), (999.6, "1.00us"), (12345, "12.3us"), (999_600, "1.00ms"), (6e14, "600000s")],
)
def test_durations(ns, shown):
    assert units.duration(ns) == shown


def events_of(*arguments):
    return json.loads(cli("report", *arguments, "--format", "trace").stdout)["traceEvents"]


def test_the_trace_has_ranges_gpu_work_per_stream_and_counters():
    report, events = load(DATA / "cupy.sqlite"), events_of(DATA / "cupy.sqlite")
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    kernels = [event for event in events if event.get("cat") == "gpu kernel"]
    assert all(tracks[event["tid"]].startswith("GPU 0 stream") for event in kernels)
    assert sum(event["dur"] for event in kernels) * 1000 == pytest.approx(
        sum(entry.gpu_self_ns for entry in report.rows)
    )
    assert {event["args"]["kernel"] for event in kernels if event["name"] == "sum_of_squares"} == {
        f"sum_of_squares_pass{n}" for n in (1, 2)
    }
    assert sum(event.get("cat") == "kernel" for event in events) == sum(
        entry.count for entry in report.rows if entry.kind == "kernel"
    )
    assert any(event.get("cat") == "gpu copy" and event["args"]["bytes"] == 16384 for event in events)
    assert (
        max(event["args"]["value"] for event in events if event["ph"] == "C")
        == report.counters["memory cupy pool 0"].max
    )


def test_a_kernel_outside_the_bridges_ranges_keeps_its_own_name():
    """As NCCL's do, which run inside a user's region at most."""
    events = events_of(DATA / "kokkos.sqlite")
    unnamed = [
        event
        for event in events
        if event.get("cat") == "gpu kernel" and event["args"]["range"] == "(outside any range)"
    ]
    assert unnamed and all(event["name"] == event["args"]["kernel"] for event in unnamed)


def test_another_trace_is_laid_at_a_kernels_launch():
    Path("inner.json").write_text(
        '[{"name":"load","ph":"X","ts":500,"dur":1,"pid":1,"tid":"warp 0"},\n'
        '{"name":"store","ph":"X","ts":502.5,"dur":1,"pid":1,"tid":"warp 0"},'
    )
    events = events_of(DATA / "cupy.sqlite", "--merge", "inner.json", "--at", "squared")
    (kernel,) = (event for event in events if event["name"] == "squared" and event["cat"] == "gpu kernel")
    first, second = (event for event in events if event["name"] in ("load", "store"))
    assert (first["ts"], second["ts"]) == pytest.approx((kernel["ts"], kernel["ts"] + 2.5), abs=0.001) and first[
        "pid"
    ] != kernel["pid"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--format=trace", "--merge=inner.json"], "go together"),
        (["--format=trace", "--merge=inner.json", "--at=absent"], "no launch of absent"),
        (["--format=trace", f"--merge={DATA}/scrub.py", "--at=step"], "scrub.py is not a trace"),
        (["--format=trace", "--merge=out.txt", "--at=step"], "is not overwritten"),
        (["--format=tree", "--top=1"], "does not apply"),
        (["--filter=("], "not a regular expression"),
        (["--filter=a{99999999999}"], "not a regular expression"),
        (["-o", "/proc/none/x"], "cannot write /proc/none/x"),
        (["-o", DATA / "cupy.sqlite"], "is not overwritten"),
    ],
)
def test_a_bad_option_is_one_line_and_keeps_the_old_output(options, cause):
    Path("inner.json").write_text('{"traceEvents": [{"ts": 0}]}'), Path("out.txt").write_text("kept")
    assert_one_line(cli("report", DATA / "version1.nvtxrec", "-o", "out.txt", *options, status=2), cause)
    assert Path("out.txt").read_text() == "kept" and len(os.listdir()) == 2


def test_a_damaged_compressed_trace():
    Path("inner.gz").write_bytes(gzip.compress(b"[]")[:10] + b"\xff" * 20)
    merge = ["--format=trace", "--merge=inner.gz", "--at=step"]
    assert_one_line(cli("report", DATA / "version1.nvtxrec", *merge, status=2), "inner.gz is not a trace")


def test_a_reader_that_leaves_early_gets_no_traceback():
    assert run("sh", "-c", f"nvtxbridge report {DATA}/kokkos.sqlite --format trace | head -1").stderr == ""


def test_the_python_api():
    out = io.StringIO()
    write(load(DATA / "version1.nvtxrec"), out, "csv", sort="count", top=1)
    assert out.getvalue().splitlines()[1].startswith('"main::lambda#2')
    with pytest.raises(nvtxbridge.Error, match="at least 1"):
        write(load(DATA / "version1.nvtxrec"), out, top=-1)
    with pytest.raises(TypeError, match="the tree format takes no 'top'"):
        write(load(DATA / "version1.nvtxrec"), out, "tree", top=1)


def test_long_work_shows_a_progress_bar_on_a_terminal(monkeypatch):
    import time

    from nvtxbridge.cli import common

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    with common.progress_bar("Reading") as progress:
        progress(1, 2)
        while "Reading" not in terminal.getvalue():
            time.sleep(0.05)
    assert "━" in terminal.getvalue()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_while_writing_leaves_nothing(number, tmp_path):
    """The draft is a pipe, so that the command stays in the middle of writing it."""
    Path("old.json").write_text("the last output")
    command = shlex.join([*CLI, "report", str(DATA / "peclet.sqlite"), "--format=trace", "-o", "old.json"])
    with subprocess.Popen(
        ["sh", "-c", f"mkfifo .old.json.$$ && echo && exec {command}"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job inherits some as ignored
    ) as child:
        child.stdout.readline()
        with open(f".old.json.{child.pid}", "rb") as draft:
            assert draft.read(1)
            child.send_signal(number)
            draft.read()
    assert child.returncode in (-number, 128 + number)
    assert os.listdir(tmp_path) == ["old.json"] and Path("old.json").read_text() == "the last output"
