"""The figures behind the page's charts and its source view."""

import json
import os
import re
import sys

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.writers.html import over_time
from support import DATA, assert_one_line, cli, script
from support.exports import Export
from support.limits import BANDWIDTH, MS, Gpu


def page_data(*arguments):
    page = cli("report", *arguments, "--format=html").stdout
    return json.loads(re.search(r'<script id="data".*?>(.*?)</script>', page)[1])


@pytest.mark.parametrize("pending", [10, 10**6])
def test_the_charts_add_up_to_the_table(pending, monkeypatch):
    monkeypatch.setattr(over_time, "_MOST_PENDING", pending)
    report = load(DATA / "cuda_libraries.sqlite", DATA / "peclet.sqlite")
    rows = [row for row in report.all_rows if row.kind in ("for", "reduce")]
    rows += [row for row in report.kernels if sum(other.key == row.key for other in report.kernels) == 1]
    durations = over_time.of(report, report.traces, {row.key: place for place, row in enumerate(rows)}, ())["durations"]
    for place, row in enumerate(rows):
        for clock, total in (("host", row.total_ns), ("gpu", row.gpu_ns)):
            cells = durations[clock].get(place, [])
            calls = sum(cell[1] for cell in cells)
            assert sum(count * mean for _, count, mean, _ in cells) == pytest.approx(total or 0, abs=calls), row.name


APP = """
    import time, nvtxbridge

    def nested(depth):
        with nvtxbridge.region(f"level {'abc'[depth]}"):  # é
            time.sleep(0.001) if depth == 2 else nested(depth + 1)

    nested(0)
    secret = "far from any site"
"""


def test_a_line_counts_once_and_only_the_lines_near_it_are_embedded():
    cli("record", "-o", "out", sys.executable, script(APP))
    (file,) = page_data("out")["source"]["files"]
    assert file["costs"] == {"5": [load("out")["level a"].total_ns, 0]} and list(file["text"]) == list("2345678")


@pytest.mark.parametrize("saved", ["\ufeff{}", "crlf", "\x0c{}"])
def test_source_as_other_tools_save_it(saved):
    app = script(APP)
    text = app.read_text()
    app.write_bytes((text.replace("\n", "\r\n") if saved == "crlf" else saved.format(text)).encode())
    cli("record", "-o", "out", sys.executable, app)
    assert page_data("out")["source"]["files"][0]["text"]["5"] == text.split("\n")[4]


def test_a_file_that_has_changed_shows_no_text():
    cli("record", "-o", "out", sys.executable, app := script(APP))
    os.utime(app, ns=(0, load("out").sources[0].origin_ns + 10**9))
    assert page_data("out")["source"]["files"][0]["text"] == {}


def test_options_that_do_not_apply():
    assert_one_line(cli("report", DATA / "cupy.sqlite", "--no-source", status=2), "--no-source does not apply")
    assert_one_line(cli("report", DATA / "cupy.sqlite", "--by=rank", "--format=html", status=2), "--by does not apply")


@pytest.mark.parametrize(
    "launcher", [["record"], ["nsys", "-s", "none", "--cpuctxsw=none"]], ids=lambda words: words[0]
)
def test_memory_that_was_held_before_from_is_in_the_chart(launcher, nsys, kokkos_34):
    cli(*launcher, "-o", "out/", "--events", "all", kokkos_34 / "heat")
    charts = page_data("out", "--from", "heat::Diffuse:15")["over_time"]
    assert charts["counters"]["memory Host"][0] >= 2 * 8 * 65536 and charts["start_ns"] > 0


def test_without_source_the_page_has_paths_relative_to_the_project(tmp_path):
    (tmp_path / "project/model").mkdir(parents=True)
    script("import nvtxbridge\ndef layer():\n    with nvtxbridge.region('layer'): pass", "project/model/layers.py")
    main = "import nvtxbridge, model.layers\nwith nvtxbridge.region('step'): model.layers.layer()"
    cli("record", "-o", "out", sys.executable, script(main, "project/train.py"))
    (tmp_path / "out/broken.nvtxrec").write_text("so that a note names a file")
    page = cli("report", tmp_path / "out", "--format=html", "--no-source").stdout
    assert '"model/layers.py"' in page and '"train.py"' in page and "broken.nvtxrec" in page
    assert tmp_path.name not in page and sys.prefix not in page
    assert f"{tmp_path}/project/train.py" in cli("report", "out", "--format=html").stdout


def test_a_kernel_inside_a_kernel_range_is_listed_once():
    export = Export()
    export.range("AccumulateGrad", 0, 100, "kernel"), export.kernel("scale", 5, 10)
    export.range("c10d::allreduce_", 20, 90, "kernel"), export.kernel("nccl", 30, 970)
    data = page_data(export.write())
    assert [(entry["name"], entry["ns"]) for entry in data["costliest"]["rows"]] == [("AccumulateGrad", 10)]
    assert {"title": "Total", "cells": ["970ns"]} in data["job"]["collective_figures"]
    table = cli("report", "made.sqlite", "--kind", "kernel").stdout
    assert [line.split()[3] for line in table.splitlines()[4:6]] == ["970ns", "10ns"]


def test_the_page_says_what_limits_a_kernel_and_which_peaks_it_assumes():
    export = Gpu()
    export.named("copy", "k", 0, MS, work=f"bytes={BANDWIDTH // 2000} precision=fp32")
    data = page_data(export.write())
    assert data["details"]["0"]["limit"] == "It reaches 50% of the memory's bandwidth, going by FLOP and bytes."
    assert any("Assumed peaks: 3.35TB/s" in note for note in data["notes"])
