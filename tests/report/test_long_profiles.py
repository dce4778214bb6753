"""A long profile is read in blocks, with its columns in temporary files. These tests make both limits small."""

import contextlib
import errno
import io
import lzma
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvtxbridge.report import load, write
from nvtxbridge.report.model import progress
from nvtxbridge.report.readers.nsys import export
from nvtxbridge.report.trace import nesting, sorting, storage
from support import DATA, ROOT, tree
from support.exports import repeated
from support.native import Host, on

PROFILES = ROOT / "benchmarks/diagnosis/profiles"


@contextlib.contextmanager
def in_blocks_of(rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(storage, "BLOCK", rows)
        patch.setattr(storage, "MOST_BYTES", 8 * rows)
        patch.setattr(export, "ROWS_AT_ONCE", rows)
        yield


def unpacked(file):
    if file.suffix != ".xz":
        return file
    Path(file.stem).write_bytes(lzma.decompress(file.read_bytes()))
    return file.stem


def written(path, **options):
    report, out = load(path, **options), io.StringIO()
    for format in ("json", "table", "tree"):
        write(report, out, format)
    return out.getvalue()


def recording(steps, launches, *others, folder="out"):
    step = [("push", "step"), ("start", 1), ("repeat", "a", launches), ("stop", 1), *others, ("pop",)]
    Host().play(("section", "phase", 1), *step * steps, env={"NVTXBRIDGE_OUTPUT": folder}, nvtx=False)
    return folder


@pytest.mark.parametrize(
    "file",
    [
        *(DATA / name for name in ("rms_norm.sqlite", "kokkos_graphs.sqlite", "allocation_in_loop.sqlite")),
        *(DATA / "limits" / f"{name}.sqlite.xz" for name in ("heat", "jax", "torch")),
        *(PROFILES / f"{name}.sqlite.xz" for name in ("torch_rollout.fixed", "torch_garbage", "cupy_round_trip")),
        *(PROFILES / f"{name}.sqlite.xz" for name in ("nccl_ddp_late", "gloo_ddp_work", "mpi_late")),
        DATA / "kineto/two-ranks",
    ],
    ids=lambda file: file.name,
)
def test_blocks_change_no_figure(file):
    whole = written(file := unpacked(file))
    with in_blocks_of(97):
        assert written(file) == whole


@pytest.mark.parametrize("options", [{}, {"since": "step:3"}, {"steps": "2:5"}, {"by": "thread"}], ids=str)
def test_blocks_change_no_figure_of_a_recording(options):
    whole = written(folder := recording(8, 100, *on(1, ("repeat", "b", 50))), **options)
    with in_blocks_of(37):
        assert written(folder, **options) == whole


def heap_for(path, block, **options):
    load(DATA / "rms_norm.sqlite")  # for the imports
    with in_blocks_of(block), pytest.MonkeyPatch.context() as patch:
        patch.setattr(nesting, "BLOCK", block)
        tracemalloc.start()
        try:
            load(path, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


def test_a_kernel_needs_hardly_any_memory():
    """With all columns in memory, it took 700 bytes."""
    short, long = (heap_for(repeated(DATA / "rms_norm.sqlite", kernels), 2048) for kernels in (10_000, 50_000))
    assert (long - short) / 40_000 < 60


@pytest.mark.parametrize("options", [{"since": "step:3"}, {"steps": "2:5"}, {"by": "thread"}], ids=str)
def test_a_recorded_range_needs_hardly_any_memory(options):
    """With all columns in memory, it took 80 bytes."""
    short, long = (heap_for(recording(steps, 10_000, folder=f"{steps}"), 32768, **options) for steps in (70, 170))
    assert (long - short) / 1_000_000 < 12


def test_a_column_in_a_file_leaves_the_process_and_comes_back():
    def resident_bytes():
        return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    column = storage.full(4 * storage.MOST_BYTES, 1, np.int8)
    column += 1
    before = resident_bytes()
    storage.release()
    assert before - resident_bytes() > 0.9 * column.nbytes and (column == 2).all()


class SmallDisk(io.FileIO):
    """Like a real one, it first takes a part of what is written, and then fails."""

    def write(self, data):
        if self.tell() >= 1000:
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data[: 1000 - self.tell()])


def no_folder():
    raise FileNotFoundError


def small_disk():
    file = SmallDisk("column", "w+")
    Path("column").unlink()
    return file


@pytest.mark.parametrize("new_file", [no_folder, small_disk])
def test_without_room_the_columns_stay_in_memory(monkeypatch, new_file):
    whole = written(DATA / "rms_norm.sqlite")
    monkeypatch.setattr(storage, "_new_file", new_file)
    with in_blocks_of(97):
        assert written(DATA / "rms_norm.sqlite") == whole


def test_a_column_widens_for_a_later_part():
    parts = [np.arange(100, dtype=np.int8), np.array([1 << 40]), np.arange(3, dtype=np.int8)]
    with in_blocks_of(4):
        assert storage.collected(parts).tolist() == np.concatenate(parts).tolist()


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 3)), max_size=60), st.integers(1, 20))
def test_sorting_in_blocks_is_stable_and_keeps_equal_keys_together(pairs, block):
    keys, ties = np.array(pairs, np.int64).reshape(-1, 2).T
    with in_blocks_of(block):
        parts = list(sorting.rows_in_order(keys, ties))
    assert np.concatenate(parts).tolist() == np.lexsort((-ties, keys)).tolist()
    assert sum(len(set(keys[rows])) for rows in parts) == len(set(keys))


def test_the_tree_keeps_its_shape_past_two_million_ranges():
    report = load(recording(3, 750_000))
    assert tree(report) == {"step": 3, "step > phase": 3, "step > phase > a": 2_250_000}
    assert report.unmarked_ns is not None


@pytest.mark.parametrize("sort", ["export", "recording", "trace"])
def test_progress_is_told_within_a_long_file(monkeypatch, sort):
    files = {"export": DATA / "rms_norm.sqlite", "trace": DATA / "kineto/one-rank/rank0.pt.trace.json.gz"}
    path, seen = files.get(sort) or recording(8, 100), []
    load(path, progress=lambda *counts: seen.append(counts))
    assert seen == [(0, 1)]
    monkeypatch.setattr(progress, "LEAST_SIZE", 100)
    load(path, progress=lambda *counts: seen.append(counts))
    done = [done for done, _ in seen]
    assert done == sorted(done) and {total for _, total in seen} == {1} and 0.75 < done[-1] < 1
    assert len(set(done)) > 10


def test_progress_goes_on_from_one_long_file_to_the_next(monkeypatch):
    monkeypatch.setattr(progress, "LEAST_SIZE", 100)
    seen = []
    load(DATA / "rms_norm.sqlite", DATA / "kokkos.sqlite", jobs=1, progress=lambda done, _: seen.append(done))
    assert seen == sorted(seen) and {int(2 * done) for done in seen} == {0, 1, 2, 3}
