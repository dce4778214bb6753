"""Runs the docs' examples, a page at a time and in order. After its language, a block may say `gpu` (it runs only
on one) or `skip` (it installs, or needs a cluster or a GUI)."""

import re
import shutil
import sys

import pytest

from nvtxbridge import _native
from nvtxbridge.nsight import agent
from support import EXAMPLES, PROGRAMS, ROOT, cli, need_module, need_path, run, script

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
PLANTED = "benchmarks/diagnosis/programs"


def blocks(page):
    return re.findall(r"^```(sh|python)( \w+)?\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(mark):
    return [pytest.param(page, id=page.name) for page in PAGES if any(block[1] == mark for block in blocks(page))]


def for_a_shared_machine(code):
    """ncu leaves the GPU's clocks alone, and a gate on times fails for a new name but never for noise."""
    code = re.sub(r"\bncu (?=-)", "ncu --clock-control none ", code)
    return re.sub(r"--fail-over \d+", "--fail-over 1e15", code)


def run_page(page, mark, heat):
    shutil.copy(heat, "heat")
    shutil.copy(PROGRAMS / "numba_app.py", "numba_app.py")
    shutil.copytree(EXAMPLES, "examples")
    shutil.copytree(ROOT / PLANTED, PLANTED)
    for language, _, code in (block for block in blocks(page) if block[1] == mark):
        if language == "python":
            done = run(sys.executable, script(code, "example.py"), env={"PYTHONPATH": "examples/connector_plugin"})
        else:
            done = run("bash", "-ec", for_a_shared_machine(code))
        said = done.stderr.replace(f"nvtxbridge: {agent.RESTARTING}", "")
        assert not re.search("nvtxbridge: (?!more with|studying the|Host times only|the trace has only)", said), (
            done.stderr
        )


@pytest.mark.parametrize("page", pages_with(""))
def test_examples(page, nsys, ncu, kokkos_34, mpirun, monkeypatch):
    need_module("numba")
    if "train.py" in page.read_text():
        need_module("torch")
    for name, value in (("rmaps_base_oversubscribe", "1"), ("oob_tcp_if_include", "lo")):
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    run_page(page, "", kokkos_34 / "heat")


@pytest.mark.gpu
@pytest.mark.parametrize("page", pages_with(" gpu"))
def test_gpu_examples(page, gpu, nsys, ncu):
    if PLANTED in page.read_text():
        need_module("torchvision")
    run_page(page, " gpu", need_path("NVTXBRIDGE_TEST_KOKKOS_CUDA") / "heat")


def test_the_names_in_the_docs_are_the_real_ones():
    text = (ROOT / "README.md").read_text() + (ROOT / "docs/names.md").read_text()
    pairs = [pair for pair in re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|", text, re.MULTILINE) if "…" not in pair[0]]
    assert len(pairs) > 10 and cli("demangle", *dict(pairs)).stdout.splitlines() == list(dict(pairs).values())


def test_every_setting_is_documented():
    documented = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text().partition("## Kinds")[0], re.MULTILINE
    )
    assert documented == [setting.name for setting in _native.settings()]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
