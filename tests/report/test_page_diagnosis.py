"""The page opens with what the terminal's first screen says, and draws the steps, the ranks and the roofline."""

# ruff: noqa: F811 (a fixture is imported, and then named as an argument)

import re
import sys
from pathlib import Path

import pytest

from support import DATA, cli, script
from support.exports import Export
from support.jobs import training
from support.limits import BANDWIDTH, MS, US, Gpu
from support.native import Host, busy, pause, region, scripted_clock
from support.page import PHONE, cells, open_page, profile, record  # noqa: F401


def on_one_line(text):
    return " ".join(text.split())


def terminal(*arguments):
    return on_one_line(cli("report", *arguments, "--top", 20).stdout)


def parts(page, selector):
    """As the terminal has them."""
    rows = cells(page.locator(f"{selector} .parts"))
    return " ".join(cell for row in rows for cell in row if cell and not cell.startswith("Show the"))


def test_a_loader_bound_run_opens_with_its_loader(open_page):
    page = open_page(profile("torch_no_workers"), viewport={"width": 1280, "height": 720})
    assert page.text_content(".headline").startswith("A step takes 68.8ms")
    assert "it waits for the data loader 53.4ms 78% torch_no_workers.py:38" in parts(page, "#parts")
    finding = page.locator("#findings li").first
    assert re.match(r"input-bound, up to 72% of a step: DataLoader.*:38.*Set num_workers", finding.text_content())
    assert finding.bounding_box()["y"] + finding.bounding_box()["height"] < 720
    for link in ("#findings .where", "#parts button:has-text('torch_no_workers.py:38')"):
        page.click(link)
        page.locator("#details").get_by_role("button", name="torch_no_workers.py:38").click()
        assert page.text_content("#source :focus .number") == "38"


@pytest.mark.parametrize("name", ["torch_checkpoint", "kokkos_output", "mpi_late", "cupy_round_trip", "jax_shapes"])
def test_the_figures_and_words_are_those_of_the_terminal(open_page, name):
    page, screen = open_page(profile(name)), terminal(f"{name}.sqlite")
    assert screen.startswith(on_one_line(f"{page.text_content('#opening')} {parts(page, '#parts')}"))
    found = page.locator("#findings li").all()
    assert found and f" {len(found) + 1}. " not in screen
    for number, item in enumerate(found, 1):
        assert f"{number}. {item.locator('b').text_content()}" in screen and item.locator("p").text_content() in screen
    assert re.search(" .*?".join(map(re.escape, cells(page.locator("#costliest"))[0][:3])), screen)


@pytest.mark.parametrize("name", ["nccl_ddp_late", "mpi_late", "mpi_work", "gloo_ddp_loader"])
def test_a_straggler_run_points_at_the_late_rank_and_no_other(open_page, name):
    page = open_page(profile(name))
    (late,) = re.findall(r"Rank (\d) is late", terminal(f"{name}.sqlite"))
    assert f"Rank {late} is late" in page.text_content("#findings li") and late == "1"
    assert page.locator(".ranks td:has(.tag)").all_text_contents() == [f"rank {late}late"]
    assert page.text_content("#rank h3") == f"The step of rank {late}" and len(cells(page.locator(".ranks"))) == 2
    panels = " ".join(page.evaluate("names.map((entry) => (announce('choose', entry), byId('details').innerText))"))
    assert set(re.findall(r"(?:Slowest rank\s+|Rank )(\d+)", panels)) == {late}
    page = open_page(f"{name}.sqlite", "--steps", "all")
    assert page.locator(".ranks td:has(.tag) button").all_text_contents() == [f"rank {late}"]


@pytest.mark.parametrize("name", ["gloo_ddp_moving", "mpi_late.fixed"])
def test_no_rank_is_named_if_the_terminal_names_none(open_page, name):
    page = open_page(profile(name))
    assert page.is_visible(".ranks") and not page.locator(".tag, .ranks .chosen").count()
    page.check("#all-columns")
    page.locator("#table td button").first.click()
    assert not re.search(r"Slowest|Rank \d", page.inner_text("#table") + page.inner_text("#details"))


def test_each_rank_can_be_chosen_and_its_bar_has_its_parts(open_page):
    page = open_page(profile("nccl_ddp_late"))
    widths = [
        page.locator(f".ranks tr:nth-child({row}) [title*='another rank']").bounding_box()["width"] for row in (1, 2)
    ]
    assert widths[0] / page.locator(".ranks .stack").first.bounding_box()["width"] == pytest.approx(
        39.8 / 75.7, abs=0.02
    )
    assert widths[1] < widths[0] / 20 and "write_log (torch_ranks.py:42)" in parts(page, "#rank")
    page.locator(".ranks button").last.press("ArrowUp")
    page.keyboard.press("Enter")
    assert page.text_content("#rank h3") == "The step of rank 0" and "another rank 39.8ms" in parts(page, "#rank")


def test_a_large_job_shows_few_ranks_with_the_late_one_among_them(open_page):
    page = open_page(*training(130, steps=10, late=77).write())
    assert page.locator(".ranks td:has(.tag) button").text_content().startswith("rank 77")
    assert len(cells(page.locator(".ranks"))) <= 16 and "of 130 ranks" in page.text_content("#balance")
    assert re.fullmatch(r"Rank 77: (19|20)\.\dms", page.text_content("#balance .readout"))
    assert page.evaluate("Math.max(...names.map((entry) => entry.ranks?.values.length ?? 0))") == 44


def test_a_slow_step_is_marked_and_shows_what_its_own_report_would(open_page):
    page = open_page(profile("torch_checkpoint"))
    marked = page.eval_on_selector_all("#steps .bars div", "bars => bars.map(bar => bar.matches('.marked'))")
    assert [number for number, is_slow in enumerate(marked, 2) if is_slow] == [9, 17, 25, 33, 41]
    assert page.text_content("#step h3") == "Step 9 takes 53.4ms, and is slow."
    for move, number in (("PageDown", 17), ("ArrowRight", 18)):
        page.press("#steps .bars", move)
        page.locator("#step").get_by_role("button", name="Copy: The report").click()
        assert page.evaluate("navigator.clipboard.readText()") == f"nvtxbridge report RUN --steps {number}:{number}"
        screen = terminal("torch_checkpoint.sqlite", f"--steps={number}:{number}")
        time = re.match(r"A step takes (\S+)\.", screen)[1]
        assert page.text_content("#step h3").startswith(f"Step {number} takes {time}")
        assert all(" ".join(row[:3]) in screen for row in cells(page.locator("#step"))[:2])
        assert ("save_checkpoint" in parts(page, "#step")) == (number == 17)
    page.hover("#steps .bars", position={"x": 3, "y": 50})
    assert page.text_content("#step h3").startswith("Step 18 ")


def test_a_step_of_a_job_does_not_pass_waiting_off_as_communication(open_page):
    assert "communication and waiting for another rank" in parts(open_page(profile("mpi_late")), "#step")


def test_a_step_has_no_parts_if_its_wait_for_a_rank_would_look_like_something_else(open_page):
    export, delays = Export(), [(8 + 7 * number % 5) * MS for number in range(20)]
    for rank in range(2):  # without GPU times, the wait for NCCL is in the next fence
        export.as_process(100 + rank, rank, 2)
        now = 0
        for delay in delays:
            arrival, end = now + MS + delay * rank, now + 3 * MS + delay
            export.range("step", now, end, "region"), export.range("prepare", now + 1, arrival, "region")
            export.range("aten::mm", arrival + 1, arrival + 50 * US, "kernel")
            export.range("c10d::allreduce_", arrival + 51 * US, arrival + 90 * US, "kernel")
            export.range("aten::item", arrival + 91 * US, end - 1, "fence")
            now = end + 1
    page = open_page(export.write())
    assert "waiting for another rank" in parts(page, "#parts") and parts(page, "#step") == ""
    assert "takes 15.0ms" in page.text_content("#step h3") and "--steps" in page.text_content("#step code")


def test_a_finger_finds_the_slow_step_of_a_long_run(open_page):
    steps = [region("step", busy("force", 1), pause(50 * (number == 1500))) for number in range(1, 3001)]
    page = open_page(record(*(command for step in steps for command in step)), **PHONE)
    bars = page.locator("#steps .bars")
    assert bars.locator("div").count() <= 256 and page.evaluate("document.documentElement.scrollWidth") == 390
    bars.tap(position={"x": 2, "y": 50})
    assert "slow." not in page.text_content("#step h3")
    bars.tap(position={"x": bars.bounding_box()["width"] / 2 + 8, "y": 50})
    assert re.match(
        r"Step 1,500 takes 51.0ms. It is the slowest of steps .* 1 of them is slow", page.inner_text("#step")
    )
    page.get_by_role("button", name="Later").tap()
    assert "1,500 takes" not in page.inner_text("#step")
    page.get_by_role("button", name="Next slow step").tap()
    assert "--steps 1500:1500" in page.inner_text("#step") and "host code 50.0ms" in parts(page, "#step")


def test_steps_that_come_from_totals_are_not_drawn(open_page):
    environment = {"NVTXBRIDGE_OUTPUT": "out", "NVTXBRIDGE_LIMIT": "64K"} | scripted_clock()
    Host().play(*region("step", busy("force", 1)) * 5000, env=environment, nvtx=False)
    page = open_page("out")
    assert "kernels 1.00ms 100%" in parts(page, "#parts") and "totals" in page.inner_text("#steps-section")
    assert page.locator("#steps .bars").count() == 0


def test_the_roofline_places_a_kernel_under_its_limit(open_page):
    export = Gpu()  # one takes twice as long as its bytes need, and the other four times as long as its FLOP
    export.named("stream", "k", 0, 2 * MS, work=f"flops={BANDWIDTH // 1000} bytes={BANDWIDTH // 1000} precision=fp32")
    export.named("dense", "k", 5 * MS, 4 * MS, work=f"flops={132 * 256 * 1_980_000} bytes=1000000 precision=fp32")
    export.named("unknown", "k", 10 * MS, 9 * MS)
    page = open_page(export.write())
    assert cells(page.locator("#roofline")) == [["dense", "25% fp32"], ["stream", "50% memory"]]

    def middle(mark):
        found = mark.bounding_box()
        return found["x"] + found["width"] / 2, found["y"] + found["height"] / 2

    dense, stream = map(middle, page.locator("#roofline .dot").all())
    roof = middle(page.locator("#roofline .roof").last)[1]
    assert (dense[1] - roof) / (stream[1] - dense[1]) == pytest.approx(0.602, abs=0.02)  # 4 and 10 times, in logarithms
    ticks = {float(tick.text_content()): middle(tick)[0] for tick in page.locator("#roofline .tick").all()}
    assert stream[0] == pytest.approx((ticks[0.1] + ticks[10]) / 2, abs=2)
    page.mouse.click(stream[0] + 5, stream[1])
    assert page.text_content("#details h2") == "stream" and "at 1 FLOP a byte" in page.inner_text("#roofline .readout")
    page.keyboard.press("ArrowUp"), page.keyboard.press("Enter")
    assert page.text_content("#details h2") == "dense" and "16.7 TFLOP/s" in page.inner_text("#roofline .readout")


def test_there_is_no_roofline_without_the_work_or_the_peaks(open_page):
    export = Gpu("An unknown GPU")
    export.named("dense", "k", 0, MS, work="flops=1000000000 bytes=1000000 precision=fp32")
    for source in (export.write(), DATA / "peclet.sqlite"):
        page = open_page(source)
        assert page.is_visible("#costliest") and page.is_hidden("#roofline-section")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_pictures_fit_a_phone_and_have_colours(open_page, theme):
    for name, marks in (("torch_float32", ".dot"), ("nccl_ddp_late", ".ranks .stack span")):
        page = open_page(profile(name), color_scheme=theme, **PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.eval_on_selector_all(
            ".scroll:not(:has(.listing))", "all => all.every(e => e.scrollWidth <= e.clientWidth)"
        )
        colours = page.eval_on_selector_all(
            f"{marks}, .swatch, #steps .bars div", "all => all.map(mark => getComputedStyle(mark).backgroundColor)"
        )
        assert {"rgba(0, 0, 0, 0)", page.evaluate("getComputedStyle(document.body).backgroundColor")}.isdisjoint(
            colours
        )
    page.locator(".ranks .stack").first.tap()
    assert page.text_content("#rank h3") == "The step of rank 0"


HOST_BOUND = """
    import sys, time, nvtxbridge

    sys.path.insert(0, sys.argv[1])
    from scoring import score

    bridge = nvtxbridge.Bridge("solver")
    for _ in range(40):
        with nvtxbridge.region("<img src=x onerror=alert(1)>"):
            kernel = bridge.begin("solve")
            time.sleep(0.002)
            bridge.end(kernel)
            score()
"""


def test_host_code_leads_to_a_line_that_began_no_range(open_page, tmp_path):
    for folder in ("project/app", "elsewhere/library"):
        Path(folder).mkdir(parents=True)
    script("import time\n\ndef score():\n    time.sleep(0.03)  # <b>a secret</b>", "elsewhere/library/scoring.py")
    app = script(HOST_BOUND, "project/app/train.py")
    cli("record", "-o", "out", sys.executable, app, tmp_path / "elsewhere/library")
    page = open_page("out")
    assert "# <b>a secret</b>" in page.text_content("#findings .site") and not page.locator("img, .code b").count()
    page.locator("#parts").get_by_role("button", name="score (scoring.py:4)").press("Enter")
    assert "a secret" in page.text_content("#details .site")
    page.locator("#details").get_by_role("button", name="scoring.py:4").click()
    assert "a secret" in page.text_content("#source :focus")
    page = open_page("out", "--no-source")
    page.click("#findings .where")
    assert "scoring.py:4" in page.text_content("#details") and "--no-source" in page.text_content("#details")
    assert "a secret" not in page.content() and tmp_path.name not in page.content()


def test_computing_leads_to_the_lines_of_the_kernels(open_page):
    page = open_page(profile("kokkos_output"))
    page.locator("#parts").get_by_role("button", name="the GPU computes").click()
    assert on_one_line(page.inner_text("#details")).count("update 1.04ms kokkos_cases.cpp:24 flux 775us") == 1
    page.keyboard.press("Escape")
    assert page.text_content(":focus") == "Show the kernels"


def test_allocations_outside_any_range_lead_to_the_line_of_their_finding(open_page):
    page = open_page(profile("kokkos_scratch"))
    page.locator("#parts").get_by_role("button", name="it waits for allocations").click()
    assert page.text_content("#findings .where") in page.locator("#details p .link").all_text_contents()
