"""The page as its users meet it, in Chromium. test_page_in_firefox.py takes a shorter tour."""

# ruff: noqa: F811 (a fixture is imported, and then named as an argument)

import re
import shlex
import sys
from pathlib import Path

import pytest

from nvtxbridge._messages import printable
from nvtxbridge.report import load
from support import DATA, EXAMPLES, PROGRAMS, cli, marked_lines, need_module, need_program, run, script
from support.device import INCLUDE, ON, ncu_sample
from support.native import busy, unfolding_label
from support.page import PHONE, box, cells, choose, figures, is_zoomed, names, open_page, part, record  # noqa: F401


@pytest.fixture
def crowd():
    """A region with 2,000 equal children."""
    labels = [unfolding_label(f"{index:04}") for index in range(2000)]
    return record(("push", "step"), *(step for label in labels for step in busy(label, 1)), ("pop",), *busy("big", 500))


def choose_first(page):
    page.locator("#costliest td button, #table td button").first.click()
    return page


def test_without_steps_it_opens_with_the_wall_time_and_the_kernels(open_page):
    page = open_page(DATA / "peclet.sqlite", "--steps", "all")
    costliest = page.locator("#costliest td:first-child").all_text_contents()
    assert page.locator("#costliest").bounding_box()["y"] < 700 and page.is_hidden("#steps-section")
    assert costliest[0] == choose_first(page).text_content("#details h2") == "peclet::dem::solve_position_gs"
    assert "View initializations" in costliest[-1] and page.text_content("#opening").startswith("Wall time")


def test_losses_and_findings_come_first(open_page):
    page = open_page(record(*[("push", "never popped")] * 300))
    assert "never popped" in page.text_content("#losses")
    need_module("numba")
    app = script("""
        import numba

        for _ in range(12):
            numba.njit(lambda x: x + 1)(1)
    """)
    cli("record", "-o", "compiles", sys.executable, app)
    page = open_page("compiles")
    assert re.search(r"compil.*app.py:5", page.text_content("#findings")) and page.title().endswith(
        "app.py · nvtxbridge report"
    )


def test_one_place_has_everything_about_a_name(open_page, hostile):
    page = open_page(hostile)
    box(page, "main::lambda#2 ~ul87w5").click()
    assert figures(page).items() >= {"Count": "2", "Host time": "48.0ms", "Slowest rank": "1"}.items()
    assert cells(part(page, "Callers")) == [["solve", "2", "48.0ms"]]
    assert "Rank 1: 44.0ms" in part(page, "Ranks").text_content()
    assert "driver.c" in part(page, "Source lines").text_content()
    assert "44.0ms" in part(page, "Over the run").locator(".readout").text_content()
    heights = part(page, "Distribution").locator(".bars div").evaluate_all("bars => bars.map(bar => bar.offsetHeight)")
    assert heights[0] == heights[-1] > 0 == sum(heights[1:-1])
    part(page, "Full name").get_by_role("button").click()
    assert page.evaluate("navigator.clipboard.readText()") == "main::{lambda(int)#2}"
    part(page, "Callers").get_by_role("button").click()
    box(page, "solve").click()
    assert [row[1:] for row in cells(part(page, "Inside it"))[:2]] == [["2", "48.0ms"], ["2", "12.0ms"]]


@pytest.mark.parametrize("name", ["it's $(here) `too`", "-dash", "step #", "a\x1bb"])
def test_the_copied_command_chooses_that_kernel(open_page, ncu, name):
    labels = [f"step {number}" for number in range(20)] if name == "step #" else [name]
    page = choose_first(open_page(record(*(step for label in labels for step in busy(label, 1)))))
    part(page, "Study it with Nsight Compute").get_by_role("button").click()
    command = page.evaluate("navigator.clipboard.readText()")
    planned = run("bash", "-c", command.replace("-- PROGRAM", "--dry-run true")).stdout
    wanted = shlex.split(cli("ncu", f"--kernel={labels[0]}", "--dry-run", "true").stdout)
    assert command.isprintable() and wanted[wanted.index("--nvtx-include") + 1] in shlex.split(planned)


def test_the_command_for_what_the_bridge_did_not_name(open_page, ncu):
    page = choose_first(open_page(DATA / "cuda_libraries.sqlite"))
    command = part(page, "Study it with Nsight Compute").locator("code").text_content()
    (word,) = re.findall(r"regex:(\w+)", run("bash", "-c", command.replace("-- PROGRAM", "--dry-run true")).stdout)
    assert word in page.text_content("#details h2") and "also selects other kernels" in page.text_content("#details")
    page, report = open_page(DATA / "own_ranges.sqlite"), load(DATA / "own_ranges.sqlite")
    key, domain = next(entry for entry in report.names.domains.items() if entry[0].kind == "region")
    choose(page, key.name)
    assert f"--domain {domain} --region {shlex.quote(key.name)}" in page.text_content("#details")


def test_the_source_view(open_page, kokkos_34):
    cli("record", "-o", "out", "--events", "all", kokkos_34 / "heat")
    lines, page = (EXAMPLES / "heat.cpp").read_text().splitlines(), open_page("out")
    choose(page, "heat::Diffuse")
    number = load("out")["heat::Diffuse"].site.line
    assert lines[number - 1].strip() in part(page, "Source lines").text_content()
    part(page, "Source lines").get_by_role("button").click()
    assert page.locator(":focus td").all_text_contents() == [
        figures(page)["Host time"],
        str(number),
        f"{lines[number - 1]}heat::Diffuse",
    ]
    assert "contains lines of the program's source" in page.text_content("#notes") and "#include" not in page.content()
    assert sorted(row[0].split()[0] for row in cells(page.locator("#memory"))[:2]) == ["next", "now"]
    page = open_page("out", "--no-source")
    assert "Diffuse{" not in page.content() and "contains lines" not in page.text_content("#notes")
    assert "--no-source" in page.text_content("#file-note") and page.locator(f"#line-{number}").count() == 1


def test_the_inside_of_a_kernel(open_page, ncu):
    sample = ncu_sample("transposeCoalesced")
    page = choose_first(open_page(sample))
    assert re.search(r"tile\[.*mostly waits for .*shared.memory", cells(part(page, "Lines inside the kernel"))[0][0])
    assert "contains lines" in page.text_content("#notes") and "tile[" not in open_page(sample, "--no-source").content()
    Path("app.cpp").write_text('#include <nvtxbridge/device.h>\nint main() { NVTXBRIDGE_DEVICE_REGION("<a>"); }')
    run(need_program("g++"), INCLUDE, ON, "app.cpp", "-o", "app")
    cli("record", "-o", "out", "./app")
    ((name, count, _, share),) = cells(part(choose_first(open_page("out")), "Regions inside the kernel"))
    assert (name, count, share) == ("<a>", "1", "100.0%")


def test_on_a_phone_each_name_is_beside_its_time(open_page, hostile):
    for source in (hostile, DATA / "peclet.sqlite"):
        page = open_page(source, **PHONE)
        time = page.locator("#table td:nth-child(2)").first.bounding_box()
        assert time["x"] + time["width"] <= 390 and page.is_hidden("#details")
        page.locator("#table td button").first.tap()
        assert page.is_visible("#details") and page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.eval_on_selector("#details", "panel => panel.scrollWidth <= panel.clientWidth")
        page.get_by_role("button", name="Close").tap()
        assert page.is_hidden("#details")


def test_gpu_time_means_the_same_everywhere(open_page):
    page, row = open_page(DATA / "cupy.sqlite"), load(DATA / "cupy.sqlite")["cupy.fft.fft"]
    choose(page, row.name)
    part(page, "Callers").get_by_role("button").click()
    shown = figures(page)
    assert row.gpu_copy_ns and shown["GPU time"] != shown["GPU kernels"]
    assert all(f"{what} {shown[what]}" in page.text_content("#hint") for what in ("GPU time", "GPU kernels"))
    assert page.locator("#table th").nth(1).text_content() == "GPU time"
    assert [line[1] for line in cells(page.locator("#table")) if line[0] == row.name] == [shown["GPU time"]]


def test_replays_are_not_added_to_calls(open_page):
    page = open_page(DATA / "cupy_graph.sqlite", "--steps", "all")
    choose(page, "build")
    assert cells(part(page, "Inside it"))[0][:3] == ["physics", "1", "20"]
    assert "GPU runs" in page.text_content("#table thead") and "(outside any range)" not in names(page)


def test_the_flame_graph_stays_in_view_above_a_phones_panel(open_page):
    page = open_page(DATA / "peclet.sqlite", **PHONE)
    box(page, "dem::solve::pos").evaluate("box => box.scrollIntoView({ block: 'end' })")
    box(page, "dem::solve::pos").tap()
    assert 0 < box(page, "dem::solve::pos").bounding_box()["y"] < page.locator("#details").bounding_box()["y"] - 48


def test_the_filter_by_kind_has_the_legends_words(open_page):
    page = open_page(DATA / "kokkos.sqlite")
    assert set(page.locator("#legend span").all_text_contents()) <= set(
        page.locator("#kind option").all_text_contents()
    )
    page.select_option("#kind", "kernel")
    assert {"for", "reduce"} <= {line[3] for line in cells(page.locator("#table"))} <= {"for", "reduce", "scan", "gpu"}


def test_a_narrow_box_shows_what_tells_it_apart(open_page):
    words = ["Lennard", "Coulomb", "Morse", "Yukawa"]
    labels = [f"LAMMPS_NS::PairComputeFunctor::with{word}Potential" for word in words] + ["other::scope::Integrate"]
    page = open_page(record(*busy("wide", 50), *(step for label in labels for step in busy(label, 7))))
    assert all(
        word[:4] in box(page, label).text_content() for word, label in zip([*words, "Integr"], labels, strict=True)
    )
    assert page.eval_on_selector_all("#flame button", "boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)")


def test_search_leads_through_the_others_to_a_small_name(open_page, crowd):
    page = open_page(crowd)
    box(page, "step").click()
    assert is_zoomed(page, "2,000 others")
    page.fill("#search", "kernel bcde")
    for _ in range(3):
        if page.locator("#flame .found").count() == 0:
            page.locator("#flame .holds").last.click()
    assert page.locator("#flame .found").get_attribute("aria-label") == "kernel bcde"
    page.fill("#search", "big")
    assert "faded" not in (box(page, "step").get_attribute("class") or "")
    assert page.eval_on_selector_all("#flame button", "boxes => boxes.every(box => getComputedStyle(box).opacity == 1)")


def test_all_matches_can_be_reached_and_a_new_order_starts_at_the_top(open_page, crowd):
    page = open_page(crowd)
    page.fill("#search", "KERNEL  ")
    assert page.text_content("#matches") == "2,000 of 2,002 names"
    for change in (
        lambda: page.get_by_role("button", name="Name", exact=True).dispatch_event("click"),
        lambda: page.fill("#search", "kernel"),
    ):
        page.fill("#page", "9999")
        page.press("#page", "Enter")
        page.locator("#pager").scroll_into_view_if_needed()
        last = names(page)[-1]
        change()
        assert names(page)[0] == "kernel aaaa" and page.locator("#table").bounding_box()["y"] > 0
    assert last == "kernel bjjj"


def test_sorting_and_full_names(open_page, hostile):
    page = open_page(hostile)
    assert names(page)[0] == "solve"
    page.get_by_role("button", name="Count").click()
    assert names(page)[0] == "宽" * 60
    page.get_by_role("button", name="Count").click()
    assert names(page)[-1] == "宽" * 60
    page.fill("#search", "LAMBDA(int)")
    page.check("#full")
    page.check("#all-columns")
    assert names(page) == ["main::{lambda(int)#2}"] and "Host p99" in page.text_content("#table thead")


def test_zoom_by_keyboard(open_page, hostile):
    page = open_page(hostile)
    box(page, "all").focus()
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert is_zoomed(page, "output") and page.get_attribute(":focus", "aria-label") == "output"
    page.keyboard.press("Escape")
    assert box(page, "solve").count() == 1 and page.get_attribute(":focus", "aria-label") == "all"
    box(page, "output").click()
    page.go_back()
    box(page, "solve").wait_for()
    page.focus("#kind")
    for key in ("Tab", "Tab", "Tab", "Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.text_content("#details h2") == names(page)[1] and page.get_attribute(":focus", "id") == "details"
    page.keyboard.press("Escape")
    assert page.text_content(":focus") == names(page)[1]


def test_the_copies_chart_by_touch_and_keyboard(open_page):
    page = open_page(DATA / "peclet.sqlite", **PHONE)
    chart = page.locator("#over-time figure", has_text="Host-to-Device")
    bars, readout = chart.locator(".bars"), chart.locator(".readout")
    assert bars.locator("div").first.bounding_box()["width"] >= 4 and chart.locator(".tick, .level").count() >= 5
    bars.tap(position={"x": 2, "y": 10})
    earliest = readout.text_content()
    assert re.fullmatch(r"From -[\d.]+ms to -[\d.]+ms: [\d.]+k?B", earliest)
    bars.press("ArrowRight")
    assert readout.text_content() != earliest


def test_the_title_names_the_program_and_the_theme_is_remembered(open_page, hostile):
    def background(page):
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page = open_page(hostile, color_scheme="dark")
    dark = background(page)
    page.click("#theme")
    other = open_page(DATA / "kokkos.sqlite")
    assert background(other) == "rgb(255, 255, 255)" != dark and page.title().startswith("driver") != other.title()
    on_gpu = other.locator("#flame button").all_text_contents()
    other.select_option("#clock", "host")
    assert other.locator("#flame button").all_text_contents() != on_gpu and other.is_hidden("#balance-section")


def test_labels_stay_text(open_page, hostile, hostile_labels):
    page = open_page(hostile)
    for label in (row.name for row in load(hostile).rows):
        choose(page, printable(label))
        assert page.text_content("#details h2") == printable(label)
    page.locator("#flame button[aria-label*=onerror]").hover()
    assert hostile_labels[0] in page.text_content("#hint") and page.locator("img").count() == 0
    assert "\u202e" not in page.text_content("main")


def test_ranks_copies_and_memory(open_page, hostile):
    page = open_page(hostile)
    assert "rank 1" in page.text_content("#balance") and page.locator("#balance .bars div").count() == 2
    copies, memory = page.locator("#over-time figcaption").all_text_contents()
    assert "deep copies, under all names: 1.60kB" in copies and memory.endswith("4.10kB")


@pytest.mark.parametrize(
    "file", sorted(file.name for file in DATA.iterdir() if file.suffix != ".py" and file.is_file())
)
def test_every_name_of_every_fixture_can_be_chosen(open_page, ncu, file):
    page = open_page(DATA / file)
    texts = page.evaluate("names.map((entry) => (announce('choose', entry), byId('details').innerHTML))")
    assert texts and not re.search(r"NaN|undefined|null|Infinity", "".join(texts) + page.inner_html("main"))


def test_a_search_finds_a_range_by_its_gpu_kernels(open_page):
    page = open_page(DATA / "cupy.sqlite")
    page.fill("#search", "gemm")
    page.locator("#table button.name", has_text="cupy.einsum").click()
    assert "gemm" in page.locator("#details h3:text('GPU kernels') + div").inner_text()
    assert page.locator("#table button.name", has_text="cupy_add").count() == 0


def test_it_shows_callers_wrappers_and_instances(open_page, kokkos_34):
    source = PROGRAMS / "wrapped_launches.cpp"
    run(
        need_program("g++"), "-std=c++14", "-g", "-I/usr/include/trilinos", source, "-o", "app", "-ltrilinos_kokkoscore"
    )
    cli("record", "-o", "out", "./app")
    page, lines = choose_first(open_page("out")), marked_lines(source)
    called = page.locator("#details h3:text('Called from') + div").inner_text()
    stack = " \u203a ".join(f"{source.name}:{lines[mark]}" for mark in ("step", "first flux", "flux"))
    assert stack in called and "through own_wrappers.h:" in called
    assert "--kernel 'flux {flux<2>}'" in page.locator("#details h3:text('Instances') + div").inner_text()
