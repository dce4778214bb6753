"""Opens a report's page in Chromium, and reads it as a user would."""

import lzma
import re
import shutil
from pathlib import Path

import pytest

from support import ROOT, cli
from support.native import Host, scripted_clock

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def open_page(browser):
    """Afterwards it checks that nothing failed, no label ran, and nothing was fetched."""
    contexts, surprises = [], []

    def open_report(*arguments, **options):
        if options or not contexts:
            defaults = {
                "viewport": {"width": 1400, "height": 800},
                "permissions": ["clipboard-read", "clipboard-write"],
            }
            contexts.append(browser.new_context(**defaults | options))
        page = contexts[-1].new_page()
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: surprises.append(dialog.message))
        page.on("console", lambda message: surprises.append(message.text))
        page.on("request", lambda request: request.url.endswith("page.html") or surprises.append(request.url))
        cli("report", *arguments, "-o", file := Path(f"{len(contexts[-1].pages)}page.html").absolute())
        page.goto(file.as_uri())
        settle(page)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert surprises == []


def settle(page):
    page.evaluate("async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); }")


def record(*steps):
    Host().play(*steps, env={"NVTXBRIDGE_OUTPUT": "out"} | scripted_clock(), nvtx=False)
    return "out"


def profile(name):
    """One of the diagnosis benchmark's, which come from a GPU."""
    folder, export = ROOT / "benchmarks/diagnosis/profiles", Path(f"{name}.sqlite")
    for lines in folder.glob(f"{name}.nvtxsym"):
        shutil.copy(lines, ".")
    export.write_bytes(lzma.decompress((folder / f"{name}.sqlite.xz").read_bytes()))
    return export


def names(page):
    return page.locator("#table td:first-child").all_text_contents()


def box(page, name):
    return page.locator("#flame").get_by_role("button", name=name, exact=True)


def choose(page, name):
    page.fill("#search", name)
    page.locator("#table").get_by_role("button").filter(has_text=re.compile(f"^{re.escape(name)}$")).first.click()
    page.fill("#search", "")


def part(page, title):
    return page.locator(f"#details h3:text-is('{title}') + div")


def cells(table):
    return [row.locator("td").all_text_contents() for row in table.locator("tbody tr").all()]


def figures(page):
    return dict(zip(*(page.locator(f"#details {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def is_zoomed(page, name):
    return box(page, name).bounding_box()["width"] > page.locator("#flame").bounding_box()["width"] - 1
