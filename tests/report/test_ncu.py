"""Nsight Compute's reports. The fixtures are real runs on a GPU."""

import shutil
import sys
from pathlib import Path

import pytest

import nvtxbridge
from nvtxbridge.report import load
from support import DATA, assert_one_line, cli, need_module, row, tree

try:
    from compression import zstd
except ImportError:
    from backports import zstd


@pytest.fixture(autouse=True)
def _needs_the_package():
    need_module("ncu_report")


def test_the_bridges_names_win_though_a_users_range_is_outermost():
    report = load(DATA / "cupy.ncu-rep")
    assert [tree(report)[path] for path in ("step", "step > scale", "step > fill", "(outside any range)")] == [
        3,
        2,
        1,
        1,
    ]
    scale = row(report, "scale")
    assert scale.total_ns is None and row(report, "step").gpu_ns == scale.gpu_ns + row(report, "fill").gpu_ns
    assert scale.metrics == pytest.approx(
        {"compute_percent": 24.4, "memory_percent": 39.9, "occupancy_percent": 68.3}, abs=0.05
    )
    (unnamed,) = report.kernels
    assert (unnamed.inside, unnamed.gpu_ns) == (None, row(report, "(outside any range)").gpu_ns) and unnamed.metrics
    assert "occupancy" in str(report) and "scale" in cli("report", DATA / "cupy.ncu-rep", "--format", "html").stdout
    assert_one_line(cli("report", DATA / "cupy.ncu-rep", "--format", "trace", status=2), "no timeline")


def test_a_graphs_nodes_have_their_symbols_under_the_launching_range():
    report = load(DATA / "cupy_graph.ncu-repz")
    assert {(kernel.name, kernel.inside): kernel.count for kernel in report.kernels} == {
        ("heavy", "step"): 5,
        ("light", "step"): 4,
    }
    assert sum(kernel.gpu_ns for kernel in report.kernels) == row(report, "replay").gpu_ns
    assert row(report, "heavy").count == 1


def test_a_graph_that_was_profiled_as_a_whole_is_noted():
    report = load(DATA / "cuda_graphs_whole.ncu-repz")
    assert tree(report) == {"run capture": 3, "run capture > CUDA graph": 3, "run node": 1, "run node > CUDA graph": 1}
    assert row(report, "run node").kind == "region"
    assert any("--graph-profiling node" in note for note in report.notes)


def test_a_compressed_report_reads_as_the_plain_one_under_any_name():
    plain = (DATA / "cupy.ncu-rep").read_bytes()
    Path("out").mkdir()
    Path("out/run.rank3.ncu-repz").write_bytes(zstd.compress(plain))
    Path("out/results.zst").write_bytes(zstd.compress(b"something else"))
    Path("plain.ncu-repz").write_bytes(plain)
    expected = [(entry.name, entry.count, entry.gpu_ns) for entry in load(DATA / "cupy.ncu-rep").rows]
    for path in ("out", "out/run.rank3", "plain.ncu-repz", shutil.copy("out/run.rank3.ncu-repz", "renamed.bin")):
        assert [(entry.name, entry.count, entry.gpu_ns) for entry in load(path).rows] == expected
    assert load("out").ranks == [3]


@pytest.mark.parametrize("keep", [5, 3000, -1])
def test_a_cut_off_compressed_report_is_refused(keep):
    Path("cut.ncu-repz").write_bytes((DATA / "cupy_graph.ncu-repz").read_bytes()[:keep])
    with pytest.raises(nvtxbridge.Error, match=r"cut\.ncu-repz is cut off"):
        load("cut.ncu-repz")


def test_without_ncu_report_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ncu_report", None)
    with pytest.raises(nvtxbridge.Error, match="pip install ncu-report"):
        load(DATA / "cupy.ncu-rep")
