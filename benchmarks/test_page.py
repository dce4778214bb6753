"""The page of 50,000 names in Chromium, against what a person would wait for."""

import statistics
import time
from pathlib import Path

from support import cli, run
from support.browser import browser  # noqa: F401
from support.native import Host, as_script, unfolding_label

PAINTED = "async () => { await new Promise(requestAnimationFrame); await new Promise(setTimeout); }"


def test_fifty_thousand_names(browser, measure, record_ratio):  # noqa: F811
    labels = [unfolding_label(index) for index in range(50_000)]
    steps = as_script([("init",), ("push", "step"), *(("repeat", label, 5) for label in labels), ("pop",)])
    run(*Host().command(), input=steps, env={"NVTXBRIDGE_OUTPUT": "out"})
    cli("report", "out", "-o", "page.html")
    openings, keys = [], []

    def timed(page, action, argument):
        start = time.perf_counter()
        action(argument)
        page.evaluate(PAINTED)
        return time.perf_counter() - start

    def visit():
        for _ in range(5):
            page = browser.new_page()
            openings.append(timed(page, page.goto, Path("page.html").absolute().as_uri()))
            page.focus("#search")
            keys.append(max(timed(page, page.keyboard.type, letter) for letter in "kernel bcde"))
            assert page.text_content("#matches") == "11 of 50,001 names"
            page.close()

    measure(visit)
    record_ratio("Page of 50,000 names, opening: against 3 s", statistics.median(openings), 3, "s", 1)
    record_ratio(
        "Page of 50,000 names, the slowest key of a search: against 0.15 s", statistics.median(keys), 0.15, "s", 1
    )
