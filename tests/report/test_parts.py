"""The parts of a step, their findings, and the first screen."""

import re

import pytest

from support import DATA, as_json, cli
from support.exports import Export

US, MS = 1000, 1_000_000
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def loop(body, length=10 * MS, export=None):
    """Each of 20 steps begins with a kernel of 2 ms. `body` takes the export and the step's start."""
    export = export or Export()
    for now in range(0, 20 * length, length):
        export.range("step", now, now + length, "region")
        export.range("advance", now + 1, now + 5 * US, "kernel")
        export.kernel("k", now + 2, 2 * MS - 2)
        body(export, now)
    return export


def parts(export):
    """In ms, by part and name."""
    steps = as_json(export.write())["steps"]
    assert sum(part["ns"] for part in steps["parts"]) == steps["mean_ns"]
    return {(part["part"], part["name"]): ms for part in steps["parts"] if (ms := round(part["ns"] / MS, 1))}


def findings(export):
    return [(finding.code, finding.name, round(finding.saving, 1)) for finding in export.load().findings]


def test_each_cause_gets_just_the_time_in_which_the_gpu_is_idle():
    def body(export, now):
        export.range(LOADER, now + 1 * MS, now + 5 * MS, "region")
        export.range("aten::stack", now + 3 * MS, now + 4 * MS, "kernel")
        export.range("score", now + 5 * MS, now + 7 * MS, "region")
        export.range("compile f", now + 7 * MS, now + 8500 * US, "compile")
        export.call("cudaMalloc", now + 8500 * US, length=1 * MS)

    assert parts(loop(body)) == {
        ("compute", None): 2,
        ("input", LOADER): 3,
        ("host", "score"): 2,
        ("compile", "compile f"): 1.5,
        ("allocation", "step"): 1,
        ("host", "step"): 0.5,
    }
    assert findings(loop(body)) == [("input-bound", "DataLoader", 0.3), ("host-bound", "score", 0.2)]


def test_communication_and_copies_count_only_where_nothing_computes():
    def body(export, now):
        export.kernel("ncclDevKernel_AllReduce", now + 10 * US, 3 * MS, start=now + 1 * MS, stream=2)
        export.copy(now + 20 * US, 7 * MS, 100, direction=8, start=now + 3 * MS, stream=3)

    assert parts(loop(body)) == {("compute", None): 2, ("communication", None): 2, ("copy", "copy Device-to-Device"): 6}


def test_a_loader_that_the_gpu_hides_is_no_finding():
    export = loop(lambda export, now: export.range(LOADER, now + 10 * US, now + 1900 * US, "region"), 2 * MS)
    assert parts(export) == {("compute", None): 2} and findings(export) == []


@pytest.mark.parametrize(
    ("host_ms", "expected"),
    [(1, ("sync-in-loop", "read", 0.3)), (18, ("host-bound", "step", 0.9))],
    ids=["short", "long"],
)
def test_host_code_after_a_wait_is_the_waits_fault_only_if_the_kernels_would_hide_it(host_ms, expected):
    def body(export, now):
        export.range("read", now + 10 * US, now + 2 * MS + 2, "fence")
        export.call("cudaStreamSynchronize", now + 11 * US, length=2 * MS - 11 * US)

    assert findings(loop(body, (2 + host_ms) * MS)) == [expected]


@pytest.mark.parametrize(
    ("copies", "remedy"),
    [
        ([(1, True)], "pageable"),
        ([(2, True), (1, True)], "to the host and back"),
        ([(1, False)], "a stream of its own"),
    ],
)
def test_the_remedy_for_copies_fits_their_sort(copies, remedy):
    def body(export, now):
        for place, (direction, is_pageable) in enumerate(copies):
            start, ns = now + 2 * MS + place * 4 * MS, 8 * MS // len(copies)
            export.range("aten::to", start - 1, start + 5, "kernel")
            export.copy(start, ns, 80_000_000, direction, is_pageable=is_pageable)

    (finding,) = (report := loop(body).load()).findings
    assert (finding.code, finding.name, round(finding.saving, 2)) == ("copy-bound", "aten::to", 0.8)
    assert remedy in finding.text and report["aten::to"].bytes == 20 * len(copies) * 80_000_000
    assert re.search(r"aten::to .* (80.0|160)MB", cli("report", "made.sqlite").stdout)


def test_the_saving_of_slow_steps_is_without_the_profilers_own_time():
    export, now = Export(), 0
    for step in range(21):
        export.range("step", now, now + 2 * MS, "region")
        export.kernel("k", now + 1, 2 * MS - 1)
        now += 2 * MS
        if step % 5 == 2:
            export.range("validate", now, now + 10 * MS, "region")
            for start in range(now + 1, now + 10 * MS, 5 * US):
                export.kernel("tiny", start, 1 * US)
            now += 10 * MS
    found = {finding.code: finding.saving for finding in export.load().findings}
    # Half of each validation is the profiler's, which leaves 20 ms of it beside 40 ms of steps.
    assert found["slow-steps"] == pytest.approx(1 / 3, abs=0.02)


def launches(export, now, layers=10):
    for layer in range(layers):
        start = now + 2 * MS + layer * 800 * US
        export.range(f"Net.layers.{layer}", start, start + 790 * US, "region")
        for place in range(40):
            export.range(
                f"op{'abcdefghij'[place % 10]}", start + 20 * US * place + 1, start + (20 * place + 9) * US, "kernel"
            )
            export.kernel("tiny", start + 20 * US * place + 2, 2 * US)


def test_launch_bound_names_the_layers_and_leaves_out_the_profilers_own_time():
    document = as_json(loop(launches).write())
    (finding,), steps = document["findings"], document["steps"]
    assert (finding["code"], finding["name"]) == ("launch-bound", "Net.layers.*")
    assert steps["profiler_ns"] == pytest.approx(400 * 4 * US, rel=0.02)  # for a range and a call in each of 400 gaps
    idle_ns = 8 * MS - 400 * 2 * US + 400 * 1.5 * US  # and an empty kernel's time
    assert finding["saving"] == pytest.approx(
        (idle_ns - steps["profiler_ns"]) / (10 * MS - steps["profiler_ns"]), abs=0.01
    )
    assert "About 1.6" in cli("report", "made.sqlite").stdout


@pytest.mark.parametrize("waits", [False, True])
def test_the_profiler_costs_the_host_its_lead_over_the_gpu(waits):
    """What it adds while a long kernel runs shows only in later gaps, unless the host waits before those."""

    def body(export, now):
        for place in range(200):
            export.call("cudaGetDevice", now + (10 + 5 * place) * US, length=1 * US)
        if waits:
            export.call("cudaStreamSynchronize", now + 1900 * US, length=100 * US)
        for place in range(10):
            export.kernel("tiny", now + 2 * MS + place * 100 * US, 2 * US)

    profiler_ns = as_json(loop(body, 3 * MS).write())["steps"]["profiler_ns"]
    assert profiler_ns == pytest.approx(30 * US if waits else 530 * US, abs=15 * US)


def test_a_wait_inside_a_launch_is_waiting():
    export = Export()
    export.range("flux", 0, 100 * MS, "for")
    export.call("cudaEventSynchronize", 1 * MS, length=90 * MS)
    export.kernel("k", 99 * MS, 1)
    assert "launches 10.0%, waiting for the GPU 90.0%" in cli("report", export.write()).stdout


@pytest.mark.parametrize("content", ["a region", "a kernel", "nothing known"])
def test_slow_steps_are_a_finding_only_with_what_they_alone_contain(content):
    export, now = Export(), 0
    for step in range(1, 41):
        is_slow = step % 10 == 0
        export.range("step", now, now + (13 if is_slow else 2) * MS, "region")
        export.range("advance", now + 1, now + 9, "kernel")
        export.kernel("k", now + 2, (13 if is_slow and content == "nothing known" else 2) * MS - 2)
        if is_slow and content == "a region":
            export.range("extra", now + 2 * MS, now + 13 * MS - 1, "region")
        elif is_slow and content == "a kernel":
            export.range("extra", now + 10, now + 20, "kernel")
            export.kernel("rebuild", now + 11, 11 * MS, start=now + 2 * MS)
        now += (13 if is_slow else 2) * MS
    assert findings(export) == [("slow-steps", "extra", 0.4)] * (content != "nothing known")
    assert all(
        "One step in 10 (10, 20, 30, 40) takes 13.0ms instead of 2.00ms" in f.text for f in export.load().findings
    )


@pytest.mark.parametrize("content", ["a region", "a kernel", "host code"])
def test_a_step_that_is_slow_for_another_reason_is_no_part_of_the_finding(content):
    export, now = Export(), 0
    for step in range(1, 41):
        usual_ns, extra_ns = (10 if step == 24 else 2) * MS, 11 * MS * (step % 10 == 0)
        export.range("step", now, now + usual_ns + extra_ns, "region")
        export.range("advance", now + 1, now + 9, "kernel")
        export.kernel("k", now + 2, usual_ns - 2)
        if extra_ns and content == "a region":
            export.range("extra", now + usual_ns, now + usual_ns + extra_ns - 1, "region")
        elif extra_ns and content == "a kernel":
            export.range("extra", now + 10, now + 20, "kernel")
            export.kernel("rebuild", now + 11, extra_ns, start=now + usual_ns)
        now += usual_ns + extra_ns
    (finding,) = export.load().findings
    assert "One step in 10 (10, 20, 30, 40) takes 13.0ms instead of 2.00ms" in finding.text
    assert finding.saving == pytest.approx(44 / 130, abs=0.01)


def test_a_loaders_rare_waits_stay_apart_from_the_slow_steps_of_another_cause():
    export, now, loader = Export(), 0, LOADER.replace("SingleProcess", "MultiProcessing")
    for step in range(1, 41):
        wait_ns, extra_ns = 10 * MS if step % 10 == 5 else 10 * US, 20 * MS * (step % 10 == 0)
        end = now + wait_ns + 2 * MS + extra_ns
        export.range("step", now, end, "region")
        export.range(loader, now + 1, now + wait_ns, "region")
        export.kernel("k", now + wait_ns + 1, 2 * MS - 1)
        if extra_ns:
            export.range("extra", end - extra_ns, end - 1, "region")
        now = end
    texts = {finding.code: finding.text for finding in export.load().findings}
    assert "One step in 10 (10, 20, 30, 40) takes 22.0ms" in texts["slow-steps"]
    assert "A few steps wait long" in texts["input-bound"]


def test_a_region_around_the_whole_loop_is_no_row_of_a_step():
    export = Export()
    export.range("solve", 0, 41 * MS, "region")
    for now in range(MS, 41 * MS, 2 * MS):
        for place, name in enumerate(("flux", "update")):
            export.range(name, now + place * MS, now + place * MS + 9, "kernel")
            export.kernel(name, now + place * MS + 1, MS - 1)
    assert "\nsolve" not in cli("report", export.write()).stdout


def test_host_code_on_one_rank_is_that_ranks_fault():
    export = Export()
    export.as_process(10, rank=0, ranks=2)
    loop(
        lambda export, now: export.kernel("ncclDevKernel_AllReduce", now + 10 * US, 8 * MS, start=now + 2 * MS),
        export=export,
    )
    export.as_process(11, rank=1, ranks=2)
    loop(lambda export, now: export.range("prepare", now + 2 * MS, now + 10 * MS - 1, "region"), export=export)
    assert [(each.code, each.name, each.rank, round(each.saving, 1)) for each in export.load().findings] == [
        ("host-bound", "prepare", 1, 0.8)
    ]
    assert "Slowest" not in cli("report", "made.sqlite").stdout


@pytest.mark.parametrize("slow_layer", [None, 7])
def test_layers_fold_unless_one_stands_out_and_a_region_must_add_something(slow_layer):
    def body(export, now):
        export.range("Net", now + 10 * US, now + 900 * US, "region")
        export.range("Net.layers", now + 11 * US, now + 899 * US, "region")
        for layer in range(10):
            start = now + (20 + 80 * layer) * US
            export.range(f"Net.layers.{layer}", start, start + 70 * US, "region")
            for place, name in enumerate(("mix", "scale")):
                export.range(name, start + place * 10 + 1, start + place * 10 + 9, "kernel")
                export.kernel(name, start + place * 10 + 2, (900 if layer == slow_layer else 300) * US)

    regions = cli("report", loop(body).write()).stdout.partition("\nregion")[2].split("\n\n")[0].splitlines()[1:]
    expected = {"step", "Net.layers.*", *(["Net.layers", "Net.layers.7"] if slow_layer else [])}
    assert {line.split()[0] for line in regions} == expected


@pytest.mark.parametrize("name", ["kokkos", "peclet", "rms_norm", "torch_plain", "launch_bound", "upstream"])
def test_the_first_screen_fits_100_columns_and_40_lines(name):
    lines = cli("report", DATA / f"{name}.sqlite").stdout.splitlines()
    assert lines[0].startswith("A step takes") and len(lines) <= 38 and max(map(len, lines)) <= 100


def test_a_comparison_names_the_part_and_only_the_rows_that_explain_the_change():
    def program(slower, file):
        def body(export, now):
            start = now + 2 * MS
            for layer in range(30):
                name, ns = (
                    f"kernel {'abcdefghijklmnopqrstuvwxyzABCD'[layer]}",
                    (600 if layer in slower else 100) * US + layer,
                )
                export.range(f"around {name}", now + (10 + layer) * US, now + (11 + layer) * US - 1, "region")
                export.range(name, now + (10 + layer) * US + 1, now + (10 + layer) * US + 9, "kernel")
                export.kernel("k", now + (10 + layer) * US + 2, ns, start=start)
                start += ns

        return loop(body, 5 * MS + 435 + 500 * US * len(slower)).write(file)

    output = cli(
        "diff", program([], "old.sqlite"), program([1, 2, 3], "new.sqlite"), "--fail-over", 10, status=1
    ).stdout
    head, table, _ = output.split("\n\n")
    assert re.fullmatch(r"A step takes 6.50ms instead of 5.00ms \(\+30.0%\).\n.*\n  the GPU computes .* \+1.50ms", head)
    assert [line.split("  ")[0] for line in table.splitlines()[1:]] == ["(step)", "kernel b", "kernel c", "kernel d"]


@pytest.mark.parametrize(
    ("caller", "copier", "put_ns"),
    [(1, 1, 5 * MS), (1, 2, 5 * MS), (1, 2, 50 * US), (2, 2, 5 * MS)],
    ids=["it copies", "it waits for the staging", "the next call waits", "a thread prefetches"],
)
@pytest.mark.parametrize("every", [1, 2])
def test_a_range_around_jaxs_upload_keeps_the_marker_and_the_finding(caller, copier, put_ns, every):
    def made(has_range):
        export = Export()
        for step, now in enumerate(range(0, 600 * MS, 10 * MS)):
            if step % every == 0:
                if has_range:
                    export.range("jax.device_put", now, now + put_ns, "copy", thread=caller)
                export.copy(now + 5 * MS - US, 3 * MS, 1 << 27, thread=copier, start=now + 5 * MS)
            export.range("train_step", now + US + put_ns * (caller == 1), now + 8100 * US, "kernel")
            export.kernel("k", now + 8 * MS, 1900 * US)
        report = export.load()
        saving = sum(finding.saving for finding in report.findings if finding.code == "copy-bound")
        return report.steady.steps.marker, report.steady.steps.count, saving

    (*steps_before, before), (*steps_after, after) = made(False), made(True)
    assert steps_after == steps_before == ["train_step", 60]
    assert after >= before - 0.001 and (after > 0.25 or every > 1)
