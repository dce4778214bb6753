"""The exports of nsys's reports are kept for a second reading while the disk has room for them."""

import pickle
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from nvtxbridge.report.readers.nsys.conversion import Exports

SIZE = 1000


def kept_of(reports, monkeypatch, *, free, total, in_workers):
    """How many exports of SIZE bytes stay on a disk that had `free` bytes left."""
    (disk := Path("disk").absolute()).mkdir()

    def files():
        return list(disk.rglob("*.sqlite"))

    monkeypatch.setattr("tempfile.tempdir", str(disk))
    monkeypatch.setattr("nvtxbridge.nsight.export.export_sqlite", lambda _, export: export.write_bytes(bytes(SIZE)))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=free - SIZE * len(files())))
    exports = Exports()
    if in_workers:
        exports.share()
    for rank in range(reports):
        reader = pickle.loads(pickle.dumps(exports)) if in_workers else exports
        reader.make_room(reader.of(Path(f"rank{rank}.nsys-rep")))
    return len(files())


@pytest.mark.parametrize("in_workers", [False, True], ids=["alone", "workers"])
@pytest.mark.parametrize(
    ("free", "total", "kept"),
    [
        pytest.param(10**12, 10**14, 30, id="a nearly full disk with much room keeps all"),
        pytest.param(40 * SIZE, 40 * SIZE, 20, id="half of the room is left to others"),
        pytest.param(6 * SIZE, 6 * SIZE, 2, id="the next report can still be read"),
    ],
)
def test_how_many_exports_are_kept(monkeypatch, free, total, kept, in_workers):
    assert kept_of(30, monkeypatch, free=free, total=total, in_workers=in_workers) == kept
