"""How far kernels are from the hardware's limit: on real profiles, and on made-up ones for the edge cases."""

import contextlib
import json
import lzma
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

import pytest

from nvtxbridge.report import load
from nvtxbridge.report.model.devices import Config, Device
from nvtxbridge.report.model.hardware import Kernel
from nvtxbridge.report.model.inside import Cost, Costs
from nvtxbridge.report.model.keys import Key, Site
from nvtxbridge.report.model.studies import Study, Traffic
from nvtxbridge.report.readers.ncu.counters import hottest_lines
from support import DATA, EXAMPLES, as_json, cli, need_module
from support.limits import BANDWIDTH, H100, MS, US, Gpu, check_jax, check_torch
from support.simulation import event, write_trace

LIMITS = DATA / "limits"
STEPS, STEP = 10, 10 * MS


def unpacked(name):
    Path(f"{name}.sqlite").write_bytes(lzma.decompress((LIMITS / f"{name}.sqlite.xz").read_bytes()))
    for lines in LIMITS.glob(f"{name}.nvtxsym"):
        shutil.copy(lines, ".")
    return f"{name}.sqlite"


def screen(*arguments):
    return " ".join(cli("report", *arguments).stdout.split())


def in_steps(play, gpu=H100):
    export = Gpu(gpu)
    for step in range(STEPS):
        export.range("step", (start := (1 + step) * STEP), start + STEP - 1, "region")
        play(export, start + 10)
    return export


def codes(report):
    return [finding.code for finding in report.findings if finding.code not in ("host-bound", "launch-bound")]


def test_pytorchs_kernels_agree_with_the_programs_own_timing():
    check_torch(load(unpacked("torch")), json.loads((LIMITS / "torch.json").read_text()))


def test_xlas_kernels_have_their_work():
    check_jax(load(unpacked("jax")))


def test_json_states_the_peaks_and_what_has_a_model():
    document = as_json(unpacked("torch"))
    peaks = {peak["limit"]: peak["per_second"] for peak in document["peaks"]}
    assert peaks == pytest.approx({"memory": 4.81e12, "bf16": 1070e12, "tf32": 535e12, "fp32": 66.9e12}, rel=0.01)
    assert document["limit_coverage"] == {"work": pytest.approx(0.98, abs=0.01)}  # Inductor tunes its kernel first


def test_samples_give_a_figure_and_the_command_for_more():
    row = load(unpacked("heat"))["heat::Diffuse"]
    assert (row.limited_by, row.limit_source, row.tensor_percent) == ("memory", "metrics", 0)
    assert row.bandwidth_percent == pytest.approx(34, abs=2)  # what ncu measured
    assert "run `nvtxbridge ncu --top 1 PROGRAM`" in screen("heat.sqlite")


def test_a_study_joins_the_run_row_by_row():
    need_module("ncu_report")
    alone, joined = load(unpacked("heat")), load("heat.sqlite", LIMITS / "heat.ncu-repz")
    assert [(row.name, row.count, row.gpu_ns) for row in joined.rows] == [
        (row.name, row.count, row.gpu_ns) for row in alone.rows
    ]
    (finding,) = joined.findings
    assert (finding.code, finding.name) == ("uncoalesced", "heat::Diffuse") and not alone.findings
    assert "to(i) =" in (EXAMPLES / "heat.cpp").read_text().splitlines()[finding.line - 1]
    text = screen(LIMITS / "heat.ncu-repz", "heat.sqlite")
    assert f"loses 75% of its time to uncoalesced accesses (heat.cpp:{finding.line})" in text and "--top 1" not in text


def test_a_study_of_another_variant_of_the_kernel_is_left_out_and_named():
    need_module("ncu_report")
    assert "left out." not in screen(LIMITS / "heat.ncu-repz", unpacked("heat")).partition("kernel")[2]
    with contextlib.closing(sqlite3.connect("heat.sqlite")) as database, database:
        database.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET registersPerThread = registersPerThread + 8")
    assert not load("heat.sqlite", LIMITS / "heat.ncu-repz")["heat::Diffuse"].studies
    assert "Under ncu, heat::Diffuse ran with another block" in screen(LIMITS / "heat.ncu-repz", "heat.sqlite")


@pytest.mark.parametrize(("local_sectors", "wastes"), [(7e6, []), (70e6, ["register-spills"])])
def test_a_little_waste_does_not_explain_a_kernel_that_leaves_all_units_idle(local_sectors, wastes):
    """The first figures are those of a Riemann solver whose occupancy is the cause."""
    kernel = Kernel("k", "k", Device(H100, (9, 0), 132, 64, 65536, 233472).completed(), Config(128, 172, 0))
    busy, traffic = {"memory": 0.1, "L2 cache": 0.31, "issue": 0.18}, Traffic(15e6, 12e6, local_sectors)
    assert list(Study(Key("k", "for"), kernel, 6000, 293_000, busy, traffic, {}).wastes) == wastes


@pytest.mark.parametrize(
    ("launch", "fill", "cause"),
    [
        ({}, 1, None),
        ({"blocks": 33, "threads": 1024}, 0.125, "grid"),
        ({"threads": 128, "registers": 168}, 12 / 64, "registers"),
        ({"threads": 128, "registers": 172}, 8 / 64, "registers"),
        ({"shared": 100 << 10}, 0.25, "shared memory"),
        ({"threads": 32}, 0.5, "block size"),
    ],
)
def test_how_much_of_the_gpu_a_launch_can_fill(launch, fill, cause):
    report = in_steps(lambda export, now: export.named("k", "k", now, 10 * US, **launch)).load()
    assert (report["k"].gpu_fill, report["k"].fill_limited_by, report["k"].of_limit) == (fill, cause, None)


@pytest.mark.parametrize(("name", "remedy"), [("cupy.sum", "without axis="), ("own", "Launch more blocks")])
def test_the_caller_of_a_library_is_not_told_to_choose_its_grid(name, remedy):
    (finding,) = in_steps(lambda export, now: export.named(name, "k", now, 9 * MS, blocks=1)).load().findings
    assert finding.code == "small-grid" and remedy in finding.text


def test_a_line_of_the_framework_is_not_given_as_the_one_to_change():
    def costs(*stalls):
        return [
            Costs(Key("k", "for"), Site(file, 7, ""), "", (), Cost(stalls=Counter(barrier=count)), "k")
            for file, count in stalls
        ]

    own, kokkos = "/app/solver.cpp", "/opt/kokkos/include/Cuda/Kokkos_Cuda_KernelLaunch.hpp"
    assert hottest_lines(costs((own, 9), (kokkos, 1))) == ({"stalls": Site(own, 7, "")}, "barrier")
    assert hottest_lines(costs((own, 1), (kokkos, 9))) == ({}, "barrier")


@pytest.mark.parametrize("has_company", [False, True])
def test_a_small_grid_matters_unless_another_stream_fills_the_gpu(has_company):
    def play(export, now):
        export.named("few", "few", now, 9 * MS, blocks=4)
        if has_company:
            export.named("many", "many", now + 20, 9 * MS, stream=2)

    assert codes(in_steps(play).load()) == ([] if has_company else ["small-grid"])


@pytest.mark.parametrize(
    ("symbol", "memory", "is_found"), [("k", None, False), ("k", 20, True), ("k", 90, False), ("nvjet_tst", 20, False)]
)
def test_a_low_occupancy_needs_evidence_that_it_matters(symbol, memory, is_found):
    export = in_steps(lambda export, now: export.named("k", symbol, now, 9 * MS, threads=128, registers=172))
    if memory:
        export.sample((STEPS + 1) * STEP, memory)
    report = export.load()
    assert codes(report) == ["low-occupancy"] * is_found
    assert not is_found or "With 168, one more would fit" in report.findings[0].text


def test_a_sample_covers_the_period_after_its_time():
    """Otherwise a kernel that is little longer than a period gets the figures of whatever runs behind it."""
    export = in_steps(lambda export, now: export.named("k", "k", now + MS - 10 * US, 240 * US))
    export.sample((STEPS + 1) * STEP, 0)
    rows = export.rows["GPU_METRICS"]
    rows[:] = [(*row[:3], 70 * (row[0] % STEP == MS and row[2] == 0)) for row in rows]
    assert export.load()["k"].bandwidth_percent == 70


def test_samples_count_only_inside_one_kernel():
    def play(export, now):
        export.named("short", "short", now, 150 * US)
        export.named("alone", "alone", now + MS, 2 * MS)
        export.named("shared", "shared", now + 4 * MS, 2 * MS)
        export.named("other", "other", now + 4 * MS + 20, 2 * MS, stream=2)

    export = in_steps(play)
    export.sample((STEPS + 1) * STEP, 60, issue=30, tensor=10)
    found = {row.name: (row.bandwidth_percent, row.issue_percent, row.tensor_percent) for row in export.load().rows}
    assert found["alone"] == (60, 30, 10) and found["short"] == found["shared"] == found["other"] == (None,) * 3


def test_without_evidence_there_is_a_command_and_no_figure():
    text = screen(in_steps(lambda export, now: export.named("k", "k", now, 9 * MS)).write())
    assert "of limit" not in text and "run `nvtxbridge nsys --metrics PROGRAM`" in text


@pytest.mark.parametrize(
    ("gpu", "product", "copy"), [(H100, 0.5, 0.9), ("NVIDIA X9000", None, 0.9), (f"{H100} MIG 1g.10gb", None, None)]
)
def test_an_unknown_gpu_gets_no_guessed_peak(gpu, product, copy):
    flops, size = 132 * 4096 * 1_980_000 * 2, BANDWIDTH * 45 // 10_000

    def play(export, now):
        export.named("product", "p", now, 4 * MS, work=f"flops={flops} precision=bf16")
        export.named("copy", "c", now + 4 * MS + 20, 5 * MS, work=f"bytes={size} precision=fp32")

    export = in_steps(play, gpu)
    report = export.load()
    assert (report["product"].of_limit, report["copy"].of_limit, report["product"].flops) == (product, copy, 10 * flops)
    assert ("At their limit, so that only less work would help: copy." in screen(export.write())) == bool(copy)


def test_a_model_that_the_hardware_contradicts_gives_no_figure():
    export = in_steps(lambda export, now: export.named("k", "k", now, MS, work=f"bytes={BANDWIDTH} precision=fp32"))
    assert export.load()["k"].of_limit is None


@pytest.mark.parametrize(
    "work",
    [
        "mm f32[2",
        "newer_operator f32[4]",
        "flops=x precision=fp32",
        "mm f32[] f32[]",
        "=",
        f"bytes={10**310} precision=fp32",
    ],
)
def test_work_that_cannot_be_read_costs_only_its_figure(work):
    report = in_steps(lambda export, now: export.named("k", "k", now, MS, work=work)).load()
    assert (report["k"].count, report["k"].flops, report["k"].of_limit) == (STEPS, None, None)


@pytest.mark.parametrize(
    ("name", "dims", "scalars", "flops", "size"),
    [
        ("addmm", [[512], [141, 512], [512, 512]], ["1", "1"], 73_996_800, 814_080),
        ("addmm", [[30522], [141, 512], [512, 30522]], ["1", "1"], 4_411_192_050, 40_067_160),
        ("_scaled_dot_product_flash_attention", [[1, 8, 141, 64]] * 3, ["0.", "False", "False"], 40_716_288, 577_536),
    ],
)
def test_the_shapes_of_pytorchs_profiler(name, dims, scalars, flops, size):
    """The expected figures are those of AMD's TraceLens for the same calls in its trace of BERT."""
    inputs = {
        "Input Dims": dims + [[]] * len(scalars),
        "Input type": ["c10::BFloat16"] * 3 + ["Scalar"] * len(scalars),
        "Concrete Inputs": [""] * 3 + scalars,
    }
    events = [
        event("cpu_op", f"aten::{name}", 0, 9000, **inputs),
        event("cuda_runtime", "cudaLaunchKernel", 1000, 2000, correlation=1),
        event("kernel", "k", 3000, 3000 + 100 * US, 7, 0, correlation=1, device=0, stream=7),
    ]
    limits = {"numSms": 132, "maxThreadsPerMultiprocessor": 2048, "regsPerMultiprocessor": 65536}
    gpu = {"id": 0, "name": H100, "computeMajor": 9, "computeMinor": 0, "sharedMemPerMultiprocessor": 233472} | limits
    row = load(write_trace("trace.json", events, deviceProperties=[gpu]))[f"aten::{name}"]
    assert (row.flops, row.moved_bytes, row.limited_by) == (flops, size, "memory")
    assert row.of_limit == pytest.approx(size / BANDWIDTH / 100e-6, abs=1e-4)
