"""What a release stored still gives the figures that the release itself reported."""

import json
import tarfile
from pathlib import Path

import pytest

from support import DATA, as_json

RUNS = ["kokkos", "kokkos-nsys", "ranks", "repeats", "tasks", "tasks-nsys", "unclosed", "unclosed-nsys"]
FIELDS = ("name", "kind", "file", "line", "count", "self_ns", "min_ns", "max_ns", "first_ns", "p50_ns", "bytes")


def figures(document):
    rows = sorted(([row.get(field) for field in FIELDS] for row in document["ranges"]), key=str)
    return rows, [document.get(part) for part in ("wall_ns", "ranks", "counters", "memory", "metadata", "losses")]


@pytest.mark.parametrize("archive", ["00bbabc", "tasks-and-ranks"])
@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_opens_whole(archive, run):
    with tarfile.open(DATA / f"stored/{archive}.tar.xz") as stored:
        stored.extractall(filter="data")
    then = json.loads(Path(f"{run}.json").read_text())
    assert then["ranges"] and figures(as_json(run, "--by", "line")) == figures(then)


def test_a_stored_recording_keeps_its_marker_and_its_samples():
    document = as_json(DATA / "samples.nvtxrec")
    assert [row["name"] for row in document["ranges"]] == ["cycle", "step"] and document["metadata"] == {}
    steps, part = document["steps"], document["steps"]["parts"][0]
    assert (steps["marker"], steps["count"], part["name"], part["line"]) == ("step", 6, "nap", 4)


@pytest.mark.parametrize(("run", "cause"), [("nccl", "DataLoader"), ("nccl-sync", "write_log")])
def test_a_stored_recording_keeps_its_work_and_its_waits_for_nccl(run, cause):
    with tarfile.open(DATA / "stored/work.tar.xz") as stored:
        stored.extractall(filter="data")
    then, now = json.loads(Path(f"{run}.json").read_text()), as_json(run, "--by", "line")
    assert figures(now) == figures(then)
    work = [[(row["name"], row.get("flops"), row.get("moved_bytes")) for row in each["ranges"]] for each in (now, then)]
    assert work[0] == work[1] and any(flops for _, flops, _ in work[0])
    finding = now["findings"][0]
    assert (finding["code"], finding["rank"], finding["name"]) == ("straggler", 1, cause)
