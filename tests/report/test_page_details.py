"""What a reader of the page would stumble over: figures that mislead, things out of view, and keys that surprise."""

# ruff: noqa: F811 (a fixture is imported, and then named as an argument)

import re
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import DATA, cli
from support.exports import Export
from support.limits import MS, US
from support.native import busy, region, unfolding_label
from support.page import (  # noqa: F401
    PHONE,
    box,
    cells,
    choose,
    figures,
    is_zoomed,
    names,
    open_page,
    part,
    profile,
    record,
    settle,
)


def wide(pixels):
    return {"viewport": {"width": pixels, "height": 720}}


def is_in_view(locator):
    """Its middle and both ends are on the screen, with nothing over them."""
    return locator.evaluate("""(shown) => {
        const { left, right, top, bottom } = shown.getBoundingClientRect();
        return [left + 2, (left + right) / 2, right - 2].every((x) => shown.contains(document.elementFromPoint(x, (top + bottom) / 2)));
    }""")  # noqa: E501


@pytest.fixture
def loading():
    """Steps of 10 ms. The loader has 1.5 ms, a copy 1 ms, and a kernel 232 µs after a small copy of its own."""
    export = Export()
    for start in range(0, 200 * MS, 10 * MS):
        export.range("step", start, start + 10 * MS, "region")
        export.range("load", start, start + 1500 * US, "region")
        export.range("aten::to", start + 2 * MS, start + 3 * MS, "kernel"), export.copy(start + 2 * MS, MS, 6_000_000)
        export.range("solve", start + 4 * MS, start + 5 * MS, "kernel"), export.copy(start + 4 * MS, 20 * US, 64)
        export.kernel("first", start + 4100 * US, 200 * US), export.kernel("second", start + 4400 * US, 32 * US)
    return export.write()


def test_a_share_says_which_time_it_is_of(open_page, loading):
    on_gpu = open_page(loading)
    on_host = open_page(record(*region("step", region("load", [("sleep_ms", 3)]), busy("solve", 17)) * 20))
    for page in (on_gpu, on_host):
        choose(page, "load")
        assert figures(page)["Host share"] == "15.0%" and "Host share" in page.text_content("#table thead")
    assert figures(on_gpu)["GPU share"] == "0.0%" and "GPU share" not in figures(on_host)


def test_copies_are_apart_from_kernels_and_have_their_bytes(open_page, loading):
    page = open_page(loading)
    assert [row[0] for row in cells(page.locator("#costliest"))] == ["solve"]
    ((name, *copied),) = cells(page.locator("#copies"))
    assert name == "aten::to" and {"1.00ms", "6.00MB", "6.00GB/s"} <= set(copied)
    page.select_option("#kind", "copy")
    assert names(page) == ["aten::to"]
    page.select_option("#kind", "kernel")
    assert names(page) == ["solve"]


@pytest.mark.parametrize(("name", "time"), [("solve", "232us"), ("step", "232us"), ("aten::to", "1.00ms")])
def test_over_the_run_has_the_time_of_one_call(open_page, loading, name, time):
    page = open_page(loading)
    choose(page, name)
    assert part(page, "Over the run").locator(".readout").first.text_content().endswith(time)


def test_a_signature_is_short_until_it_is_asked_for(open_page):
    page = open_page(DATA / "peclet.sqlite", "--steps", "all")
    longest = """() => Math.max(...names.map((entry) => {
        announce('choose', entry);
        return Math.max(...byId('details').innerText.split(/[\\n\\t]/).filter((line) => line.includes('<')).map((line) => line.length), 0);
    }))"""  # noqa: E501
    assert page.evaluate(longest) < 200
    name, full = page.evaluate("names.map((entry) => [entry.shown, entry.full]).find(([, full]) => full.length > 1000)")
    choose(page, name)
    part(page, "Full name").get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == full not in page.inner_text("#details")
    part(page, "Full name").get_by_role("button", name="Show all").press("Enter")
    assert page.inner_text("#details").count(full) == 1 and page.text_content(":focus") == "Show less"


@pytest.mark.parametrize("pixels", [390, 700, 1000, 1150])
def test_labels_fit_and_are_cut_between_words(open_page, pixels):
    labels = ["Fargo::ShiftFluid", "Fargo::SubtractVelocity", "Fluid::CalcRightHandSide", "Fluid::ConvertConsToPrim"]
    labels += ["RiemannSolver::HLLD_MHD", "Boundary::ReconstructVcField", "net.layer1.conv_transpose", "宽" * 30]
    kernels = [busy(label, 3 + 2 * place) for place, label in enumerate(labels)]
    page = open_page(record(*region("TimeIntegrator::Cycle", *kernels)), **wide(pixels))
    words = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|宽")
    for _ in range(2):  # the panel takes some of the width
        boxes = page.eval_on_selector_all(
            "#flame button",
            "all => all.map(box => [box.ariaLabel, box.textContent, box.scrollWidth > box.clientWidth])",
        )
        for name, label, overflows in boxes:
            assert not overflows and set(words.findall(label)) <= set(words.findall(name)), (name, label)
        assert sum(bool(label) for _, label, _ in boxes) >= (len(boxes) - 2 if pixels > 700 else 4)
        box(page, "TimeIntegrator::Cycle").click()
        settle(page)


@pytest.mark.parametrize("pixels", [1000, 1280])
def test_all_columns_and_the_matching_rows_are_in_view(open_page, pixels):
    page = open_page(profile("torch_float32"), **wide(pixels))
    fits = "all => all.every(table => table.scrollWidth <= table.clientWidth)"
    for _ in range(2):
        assert page.eval_on_selector_all("main .scroll:not(:has(.listing))", fits)
        assert page.evaluate("document.documentElement.scrollWidth") == pixels
        page.locator("#search").evaluate("search => search.scrollIntoView({ block: 'end' })")
        page.fill("#search", ""), page.type("#search", "norm")
        assert is_in_view(page.locator("#table tbody td").first) and is_in_view(page.locator("#search"))
        page.locator("#table td button").first.click()
        settle(page)


def test_the_names_stay_while_a_phone_sorts_by_count(open_page):
    page = open_page(DATA / "peclet.sqlite", **PHONE)
    page.check("#all-columns")
    page.locator("#table").get_by_role("button", name="Count").tap()
    for all_columns in (True, False):
        page.set_checked("#all-columns", all_columns)
        page.locator("#table [aria-sort]").evaluate("cell => cell.scrollIntoView({ block: 'center', inline: 'end' })")
        assert is_in_view(page.locator("#table [aria-sort]")) and is_in_view(page.locator("#table td").first)


def test_a_box_that_differs_from_its_row_says_why(open_page):
    page = open_page(DATA / "cupy_graph.sqlite", "--steps", "all")
    box(page, "heavy").first.hover()
    assert re.search(r"11.4ms.*row has 12.0ms.*1 other place", page.text_content("#hint"))
    assert "replays" in page.text_content("#hint")
    box(page, "build").hover()
    assert "row has" not in page.text_content("#hint")
    page = open_page(profile("nccl_ddp_late"))
    page.select_option("#clock", "gpu")
    choose(page, "c10d::allreduce_")
    assert "NCCL" in page.text_content("#details .unlike")


def test_a_group_opens_as_its_members(open_page):
    page = open_page(DATA / "peclet.sqlite", "--steps", "all")
    page.select_option("#kind", "region")
    group = page.locator("#costliest").get_by_role("button", name="View initializations")
    count = re.search(r"\d+", group.text_content())[0]
    group.click()
    assert page.text_content("#matches").startswith(f"{count} of") and is_in_view(page.locator("#table td").first)
    assert all(name.startswith("Kokkos::View::initialization") for name in names(page))


def test_back_after_escape_does_not_zoom_in(open_page):
    page = open_page(record(*region("outer", region("inner", busy("a", 5)), busy("b", 5)), *busy("c", 5)))
    box(page, "outer").click(), box(page, "inner").click()
    page.keyboard.press("Escape")
    page.wait_for_function("() => history.state === 1")
    assert is_zoomed(page, "outer") and not is_zoomed(page, "inner")
    page.go_back()
    box(page, "c").wait_for()
    box(page, "a").click()
    page.click("#reset")
    page.wait_for_function("() => !history.state")
    page.go_back()
    assert page.url == "about:blank"


def test_the_hint_follows_the_clock(open_page, loading):
    page = open_page(loading)
    box(page, "solve").hover()
    assert "GPU time" in page.text_content("#hint")
    page.select_option("#clock", "host")
    assert page.text_content("#hint").startswith("solve: Host time 19.0ms")


def test_only_the_last_copy_says_so(open_page, loading):
    page = open_page(loading)
    choose(page, "solve")
    for title in ("Full name", "Study it with Nsight Compute"):
        part(page, title).get_by_role("button", name="Copy").click()
        part(page, title).get_by_text("Copied").wait_for()
    assert page.get_by_text("Copied", exact=True).and_(page.locator("button")).count() == 1


@pytest.mark.parametrize("name", ["next", "previous"])
def test_the_last_turn_of_the_page_keeps_the_focus(open_page, name):
    page = open_page(record(*(step for index in range(40) for step in busy(unfolding_label(index), 1))))
    page.click("#next") if name == "previous" else None
    page.focus(f"#{name}")
    for _ in range(2):
        page.keyboard.press("Enter")
        settle(page)
        assert page.evaluate("document.activeElement.id") == name
        assert page.input_value("#page") == ("2" if name == "next" else "1")


@pytest.mark.parametrize(("coding", "word"), [("latin-1", "größe"), ("shift_jis", "表示")])
def test_a_python_file_is_read_in_its_own_encoding(open_page, coding, word):
    text = f"# coding: {coding}\nimport nvtxbridge\nwith nvtxbridge.region('step'):  # {word}\n    pass\n"
    Path("app.py").write_bytes(text.encode(coding))
    cli("record", "-o", "out", sys.executable, "app.py")
    assert load("out")["step"].site.line == 3 and f"# {word}" in open_page("out").text_content("#line-3")
