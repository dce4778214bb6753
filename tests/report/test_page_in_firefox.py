from pathlib import Path

import pytest

from support import DATA, cli, need_module, need_program
from support.page import profile


@pytest.fixture
def firefox():
    need_module("marionette_driver")
    from marionette_driver.marionette import Marionette

    program = need_program("firefox-esr")
    offline = {"network.dns.disabled": True}
    driver = Marionette(bin=program, headless=True, port=0, gecko_log="firefox.log", prefs=offline, startup_timeout=300)
    try:
        driver.start_session()
        driver.timeout.implicit = 60
        yield driver
    finally:
        driver.cleanup()
        driver.instance.runner = None


def test_a_tour(firefox):
    from marionette_driver import Wait
    from marionette_driver.keys import Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    cli("report", DATA / "peclet.sqlite", "-o", "page.html")
    firefox.set_window_rect(width=1400, height=900)
    firefox.navigate(Path("page.html").absolute().as_uri())
    find("#costliest td button").click()
    assert find("#details h2").text == "peclet::dem::solve_position_gs" and find("#details .bars").rect["height"] > 50

    find("#search").send_keys("TreeTraversal::spatial ")
    assert find("#matches").text.startswith("1 of") and find("#flame .found")
    find("#table td button").click()
    find("#details .copyable > button").click()
    Wait(firefox, 60).until(lambda _: find("#details .copyable > button").text == "Copied")

    for leave in (
        lambda: find("#flame :focus").send_keys(Keys.ESCAPE),
        lambda: firefox.execute_script("history.back()"),
    ):
        find("#flame [aria-label='dem::solve::pos']").click()
        assert find("#flame :focus").rect["width"] == pytest.approx(find("#flame").rect["width"], abs=1)
        leave()
        assert find("#flame [aria-label='dem::solve::prep']")

    find("#over-time .bars").send_keys(Keys.HOME)
    assert find("#over-time .bars").get_attribute("aria-valuetext") == find("#over-time .readout").text
    is_dark = "dark" in (find("html").get_attribute("class") or "")
    find("#theme").click()
    firefox.refresh()
    assert ("dark" in (find("html").get_attribute("class") or "")) != is_dark

    firefox.set_window_rect(width=500, height=900)
    assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def test_it_names_the_loader_and_the_late_rank(firefox):
    from marionette_driver.keys import Keys

    def find(selector):
        return firefox.find_element("css selector", selector)

    def show(name):
        cli("report", profile(name), "-o", f"{name}.html")
        firefox.navigate(Path(f"{name}.html").absolute().as_uri())

    firefox.set_window_rect(width=1280, height=900)
    show("torch_no_workers")
    assert find(".headline").text.startswith("A step takes 68.8ms")
    assert "it waits for the data loader 53.4ms 78% torch_no_workers.py:38" in " ".join(find("#parts").text.split())
    assert find("#findings li").text.startswith("input-bound, up to 72% of a step: DataLoader")
    find("#findings .where").click()
    find("#details p .link").click()
    assert find("#source :focus .number").text == "38"

    show("nccl_ddp_late")
    assert "Rank 1 is late in every step" in find("#findings li").text
    assert find(".ranks td:has(.tag)").text.split() == ["rank", "1late"] and "write_log" in find("#rank").text
    find("#steps .bars").send_keys(Keys.HOME, Keys.ARROW_RIGHT)
    assert find("#step code").text == "nvtxbridge report RUN --steps 5:5"

    show("torch_float32")
    find("#roofline td button").send_keys(Keys.ARROW_DOWN)
    assert find("#roofline .readout").text.startswith("aten::linear: ") and find("#roofline .roof").rect["width"] > 100
    for name in ("torch_float32", "nccl_ddp_late"):
        firefox.set_window_rect(width=500, height=900)
        firefox.navigate(Path(f"{name}.html").absolute().as_uri())
        assert firefox.execute_script("return document.documentElement.scrollWidth <= innerWidth")
