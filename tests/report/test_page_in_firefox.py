from pathlib import Path

import pytest

from support import DATA, cli, need_module, need_program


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
    assert find("#details h2").text == "peclet::dem::solve_position_gs" and find("#details .bars").rect["height"] > 50

    find("#search").send_keys("TreeTraversal::spatial ")
    assert find("#matches").text.startswith("1 of") and find("#flame .found")
    find("#table td button").click()
    find("#details .heading:not(:first-child) button").click()
    Wait(firefox, 60).until(lambda _: find("#details .heading:not(:first-child) button").text == "Copied")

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
