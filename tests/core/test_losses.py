"""Whatever the library drops or merges is in the report itself."""

import struct
from pathlib import Path

import pytest

from nvtxbridge import _constants
from nvtxbridge.report import load
from support import DATA, cli, counts, row
from support.native import as_script, kernel, on, scripted_clock

PILING_UP = [("push", "step"), ("push", "solve"), ("pop",)] * 5000


def assert_the_pile_is_noted(report):
    (loss,) = report.losses
    assert counts(report) == {"step": 5000, "solve": 5000} and '"solve"' in loss and "is not closed" in loss


def test_a_region_that_piles_up(host):
    assert_the_pile_is_noted(host.play(*PILING_UP, nvtx=False).report)


def test_a_region_that_piles_up_under_nsys(plain_host, nsys):
    options = ["-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "out"]
    cli("nsys", *options, *plain_host.command(), input=as_script([("init",), *PILING_UP]))
    assert_the_pile_is_noted(load("out.sqlite"))


def test_numbered_labels_do_not_crowd_out_later_names(plain_host):
    def run(ms):
        steps = [("distinct", "step ", 70_000), ("push", "checkpoint"), ("sleep_ms", ms), ("pop",), *kernel("gemm3x3")]
        return plain_host.play(*steps, env=scripted_clock(), nvtx=False)

    old, new = run(500), run(3000)
    report = new.report
    assert row(report, "checkpoint").total_ns == pytest.approx(3e9, rel=1e-3) and row(report, "gemm3x3").count == 1
    assert row(report, "step #").count == 70_000 - 65_536 and "4,464 ranges" in report.losses[0]
    assert "label cache" in cli("diff", old.folder, new.folder, "--fail-over", 10, status=2).stderr


def test_when_the_spare_room_is_full_too_the_rest_share_one_row(plain_host):
    words = [f"{a}{b}{c}" for a in "abcdefghijklmnopqrstuvwxyz" for b in "abcdefghijklm" for c in "x"]
    steps = [("distinct", "step ", 65_536), *(("distinct", word, 64) for word in words)]
    report = plain_host.play(*steps, nvtx=False).report
    found = counts(report)
    assert sum(found.values()) == 65_536 + 64 * len(words) and found["(other labels)"] > 4000 and report.losses


@pytest.mark.parametrize("argument", ["--every=10", "--sync"])
def test_a_setting_that_changes_after_a_kernels_first_launch(host, argument):
    played = host.play(*kernel("k"), ("arguments", "app", argument), ("repeat", "k", 100))
    report = played.report
    (source,), (loss,) = report.sources, report.losses
    assert (source.every, source.sampled, source.synced) == (
        (10, True, False) if "10" in argument else (1, False, True)
    )
    assert "changed during the run" in loss and row(report, "k").count == 1 + 100 // source.every
    assert any("changed during the run" in name for name in played.nvtx.names("register"))


def test_a_setting_that_changes_before_any_kernel_is_no_loss(host):
    played = host.play(("push", "r"), ("arguments", "app", "--every=10"), ("repeat", "k", 100), ("pop",))
    assert not played.report.losses and not any("changed" in name for name in played.nvtx.names("register"))


def test_a_cut_timeline_keeps_the_ranges_that_were_open(host):
    late = [("push", "late"), *kernel("k"), ("pop",)]
    inside = [("push", "solve"), ("repeat", "k", 20_000), ("pop",), *late]
    steps = [("push", "main"), ("section", "s", 1), ("start", 1), *on(1, *inside), *late, ("stop", 1), ("pop",)]
    (trace,) = host.play(*steps, env={"NVTXBRIDGE_LIMIT": "64K"}, nvtx=False).report.traces
    source, ranges = trace.process.source, trace.ranges
    starts = {trace.styles[style].key.name: start for style, start in zip(ranges.style, ranges.start, strict=True)}
    assert set(starts) == {"main", "s", "solve", "k"} and max(starts.values()) <= source.timeline_end_ns


def test_a_killed_process_names_the_ranges_that_it_lost(host):
    killed = host.play(("push", "solve"), *kernel("k"), ("signal", 9), nvtx=False, status=-9).report
    assert "not counted: solve." in killed.losses[0]
    between = host.play(*kernel("k"), ("_exit", 0), nvtx=False).report
    assert not between.losses and any("left by _exit" in note for note in between.notes)


def test_a_kernel_that_throws_is_noted(host):
    report = host.play(*[("for", "throws", 1)] * 3, ("end_for", 1)).report
    assert any("got no end" in note and "2 ranges" in note for note in report.notes)


def test_sections_past_the_limit_are_a_loss(plain_host):
    steps = [*[("section", "s", 1)] * 65_537, ("start", 1), ("stop", 1), *kernel("k")]
    assert "65536 sections" in plain_host.play(*steps, nvtx=False).report.losses[0]


def test_exit_in_the_middle_of_a_push_counts_no_range_twice(host):
    steps = [("push", "r"), *kernel("earlier"), *kernel("interrupted")]
    played = host.play(
        *steps, env={"NVTX_PROBE_EXIT_AT": "interrupted", "ASAN_OPTIONS": "detect_leaks=0"}, balanced=False
    )
    assert counts(played.report) == {"r": 1, "earlier": 1}


def test_a_program_without_a_gpu_is_known_as_such(plain_host):
    assert plain_host.play(*kernel("k")).report.sources[0].uses_gpu is False
    assert load(DATA / "version1.nvtxrec").sources[0].uses_gpu is None


def test_a_newer_writers_kinds_chunks_and_flags_do_not_stop_the_reader(plain_host):
    (file,) = plain_host.play(*kernel("novel"), *kernel("k"), nvtx=False).folder.iterdir()
    data = bytearray(file.read_bytes())
    struct.pack_into("<I", data, data.index(b"novel") - 16, 15)
    data += struct.pack("<III", _constants.CHUNK_TYPES + 7, 4096, 100).ljust(4096, b"\xff")
    struct.pack_into("<Q", data, 24, len(data))
    data[15] |= 0x80
    Path("newer").write_bytes(data)
    report = load("newer")
    assert {found.name: found.kind for found in report.rows} == {"novel": "kind 15", "k": "for"}
    for form in ("table", "tree", "json", "html", "trace"):
        assert "newer nvtxbridge" in cli("report", "newer", "--format", form).stdout
