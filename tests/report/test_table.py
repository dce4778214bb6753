"""Which rows the table has, and how it shows their names."""

import json
import re
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import DATA, as_json, assert_one_line, cli, counts, run
from support.exports import Export
from support.native import Host, kernel, scripted_clock

PAIRS = [
    f"LAMMPS_NS::PairLJCutKokkos<Kokkos::Serial>/LAMMPS_NS::TagPair{stage}WithHalfNeighbourList"
    for stage in ("Compute", "Unpack", "Scatter")
]


def record(*steps, folder="out", **env):
    Host().play(
        *steps, env={"NVTXBRIDGE_OUTPUT": folder, "NVTXBRIDGE_NAMES": "raw", **scripted_clock(), **env}, nvtx=False
    )


def first_cells(*options, **env):
    lines = cli("report", "out", "--steps=all", *options, env=env).stdout.split("\n\n")[1].splitlines()[1:]
    return [re.split(" {2,}", line.strip())[0] for line in lines]


@pytest.mark.parametrize("width", [None, 70])
def test_what_is_shown_finds_its_row(width):
    record(*(step for name in PAIRS for step in kernel(name)))
    shown = first_cells(**({"COLUMNS": width} if width else {}))
    assert len(set(shown)) == 3 and not any("LAMMPS_NS" in name or "Serial" in name for name in shown)
    assert all(".." in name for name in shown) == bool(width)
    assert sorted(entry["name"] for name in shown for entry in as_json("out", "--filter", name)["ranges"]) == sorted(
        PAIRS
    )


def test_housekeeping_is_grouped_unless_asked_for():
    views = [step for name in "abc" for step in kernel(f"Kokkos::View::initialization [{name}]")]
    own = [*kernel("Kokkos::deep_copy: pre copy", kind="fence"), *kernel("HostSpace::impl_deallocate", kind="fence")]
    record(*views, *own, *kernel("Kokkos::fence: Unnamed Global Fence", kind="fence"), *kernel("force"))
    groups = {"(3 View initializations)", "(2 of Kokkos' own fences)"}
    assert set(first_cells()) == groups | {"Kokkos::fence: Unnamed Global Fence", "force"}
    assert len(first_cells("--filter", "View")) == len(first_cells("--kind", "fence")) == 3
    assert len(as_json("out")["ranges"]) == 7


def test_the_fence_after_a_views_initialization_is_no_initialization():
    labels = {"for": "initialization [{}] via memset", "fence": "initialization via memset"}
    record(
        *(
            step
            for view in "ab"
            for kind, label in labels.items()
            for step in kernel(f"Kokkos::View::{label.format(view)}", kind=kind)
        ),
        *kernel("Kokkos::View::destruction before deallocate", kind="fence"),
    )
    assert set(first_cells()) == {"(2 View initializations)", "(2 of Kokkos' own fences)"}


def test_a_filter_prunes_the_tree():
    record(
        ("push", "step"), *kernel("force"), *kernel("move"), ("pop",), ("push", "output"), *kernel("write"), ("pop",)
    )
    assert first_cells("--format=tree", "--filter=force") == ["step", "force"]
    assert sorted(first_cells("--format=tree", "--kind=region")) == ["output", "step"]


@pytest.mark.parametrize(("top", "rest"), [(1, "4 more rows, with 70.0us"), (3, "2 more rows, with 30.0us")])
def test_the_rows_that_are_not_shown_have_their_gpu_time_once(top, rest):
    export = Export()
    export.range("step", 0, 1000, "region"), export.range("solve", 10, 500, "region")
    for launched, us in ((20, 40), (30, 20), (600, 10)):
        export.kernel(f"kernel{us}", launched, us * 1000)
    assert rest in cli("report", export.write(), "--top", top).stdout


def test_kernels_without_a_range_are_in_every_format():
    file = DATA / "cuda_libraries.sqlite"
    name = load(file).kernels[0].name
    assert as_json(file)["kernels"][0]["name"] == name
    for options in (
        ["--format=table", "--full-names"],
        ["--format=tree"],
        ["--format=html"],
        ["--format=csv", "--kind=gpu"],
    ):
        assert re.match(r"\w+", name)[0] in cli("report", file, *options).stdout


def test_the_columns_of_the_first_csv_keep_their_places():
    released = "name,kind,count,total_ns,self_ns,mean_ns,min_ns,max_ns,bytes,framework,full_name,"
    released += "gpu_ns,gpu_copy_ns,gpu_self_ns,"
    assert cli("report", DATA / "cupy.sqlite", "--format=csv").stdout.startswith(released)


def test_running_numbers_fold_and_other_numbers_do_not():
    others = [
        "stage1",
        "stage2",
        "Flux<0>",
        "Flux<1>",
        "Net.blocks.3.mlp",
        *(f"size {2**power}" for power in range(12)),
    ]
    labels = [f"{name}, op_id = {2 * index + odd}" for index in range(200) for odd, name in enumerate(("blur", "add"))]
    record(*(step for name in (*labels, *others) for step in kernel(name)))
    assert counts(load("out", fold=True)) == {"blur, op_id = #": 200, "add, op_id = #": 200, **dict.fromkeys(others, 1)}
    assert len(first_cells()) == len(as_json("out", "--fold")["ranges"]) == 2 + len(others)
    assert len(first_cells("--no-fold")) == len(as_json("out")["ranges"]) == len(load("out").rows) == 400 + len(others)


def test_diff_folds_both_runs_alike():
    for folder, first in (("old", 0), ("new", 1000)):
        record(
            *(step for index in range(50) for step in (("push", f"blur {first + index}"), ("sleep_ms", 5), ("pop",))),
            folder=folder,
        )
    assert "blur #" in cli("diff", "old", "new", "--fail-over=10").stdout
    cli("diff", "old", "new", "--fail-over=10", "--no-fold", status=1)


def merged(events, *options):
    record(("for", "k", 0), ("sleep_ms", 2), ("end_for", 0))
    Path("inner.json").write_text(events)
    done = cli("report", "out", "--format=trace", "--merge=inner.json", "--at=k", *options)
    return done, {event["name"]: event for event in json.loads(done.stdout)["traceEvents"]}


def test_a_merged_trace_in_nanoseconds():
    inner = '[{"name": "warp", "ph": "X", "ts": 0, "dur": 1900000}]'
    assert "--merge-unit ns" in merged(inner)[0].stderr
    done, events = merged(inner, "--merge-unit=ns")
    assert events["warp"]["dur"] == 1900 and "--merge-unit" not in done.stderr


def test_merged_times_since_1970_are_exact():
    inner = '[{"name": "a", "ts": 1790000000000000.001, "dur": "0.5"}, {"name": "b", "ts": 1790000000000000.061}]'
    _, events = merged(inner)
    assert events["b"]["ts"] - events["a"]["ts"] == pytest.approx(0.06, abs=1e-6) and events["a"]["dur"] == 0.5


def test_a_cut_timeline_is_marked_in_the_trace_and_on_the_page():
    steps = [("push", "main"), ("allocate", "Host", 10), ("repeat", "k", 5000), ("allocate", "Host", 990), ("pop",)]
    record(*steps, NVTXBRIDGE_LIMIT="16K", NVTXBRIDGE_EVENTS="all")
    names = [event["name"] for event in json.loads(cli("report", "out", "--format=trace").stdout)["traceEvents"]]
    assert "main" in names and any("cut here" in name for name in names)
    page = cli("report", "out", "--format=html").stdout
    assert re.search(r'"cut_ns":\d+,"peaks":{"memory Host":1000', page)


def test_unbuffered_html_on_a_full_disk():
    shell = f"trap '' XFSZ; ulimit -f 8; nvtxbridge report {DATA}/cupy.sqlite --format html > page.html"
    assert_one_line(run("sh", "-c", shell, env={"PYTHONUNBUFFERED": 1}, status=2), "File too large")


def test_no_advice_on_gpus_for_a_program_without_gpu_work(nsys):
    steps = "0\tinit\n0\trepeat\tk\t3\n"
    for launcher in (["record"], ["nsys", "-s", "none", "--cpuctxsw=none"]):
        table = cli(*launcher, *Host().command(), input=steps).stderr
        assert "A step takes" in table and "GPU" not in table
