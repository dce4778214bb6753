"""The line that an author would open when the launches come from inside an installed package."""

import re
import sys
from pathlib import Path

import pytest

from nvtxbridge.report import load
from support import as_json, by_line, cli, marked_lines, need_module, script


def test_an_installed_package_has_the_line_that_tells_rows_apart():
    Path("lib/site-packages").mkdir(parents=True)
    package = script(
        """
        import nvtxbridge

        def model(depth=6):
            if depth:
                return model(depth - 1)
            with nvtxbridge.region("layer"):  # site: first
                pass
            with nvtxbridge.region("layer"):  # site: second
                pass

        def helper():
            with nvtxbridge.region("helper"):  # site: helper
                pass
        """,
        "lib/site-packages/package.py",
    )
    app = script("""
        import package
        package.model()  # site: model
        package.helper()  # site: one
        package.helper()  # site: other
    """)
    cli("record", "-o", "out", sys.executable, app, env={"PYTHONPATH": package.parent})
    inner, own = marked_lines(package), marked_lines(app)
    assert by_line("out", "layer") == {inner["first"]: 1, inner["second"]: 1}
    assert by_line("out", "helper") == {own["one"]: 1, own["other"]: 1}
    rows = {row["name"]: row for row in as_json("out", "--by", "line")["ranges"]}
    assert rows["layer"]["callers"][-1] == {"file": str(app), "line": own["model"], "function": "<module>"}
    assert rows["helper"]["through"] == [{"file": str(package), "line": inner["helper"], "function": "helper"}]
    assert f"from app.py:{own['model']}" in cli("report", "out").stdout


def test_a_transformers_model_has_the_lines_of_its_forward():
    need_module("transformers")
    app = script("""
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2, vocab_size=50)
        model, tokens = LlamaForCausalLM(LlamaConfig(**sizes)), torch.ones(2, 8, dtype=torch.long)
        for step in range(5):
            model(tokens, labels=tokens).loss.backward()  # site: step
    """)
    cli("record", "-o", "out", sys.executable, app)
    rows = load("out", by="line").rows

    def texts(name):
        sites = [row.site for row in rows if row.name == name]
        assert {site.context.own.line for site in sites} == {marked_lines(app)["step"]}
        return " ".join(Path(site.file).read_text().splitlines()[site.line - 1] for site in sites)

    for layer in ("q_proj", "k_proj", "o_proj", "down_proj", "lm_head"):
        assert f"self.{layer}(" in texts("aten::linear") and f"self.{layer}(" in texts("MmBackward0")
    assert "decoder_layer(" in texts("LlamaForCausalLM.model.layers.1")  # and not its class's own __call__
    assert "rsqrt(" in texts("RsqrtBackward0")
    assert f"are reached from app.py:{marked_lines(app)['step']}." in " ".join(cli("report", "out").stdout.split())


@pytest.mark.parametrize("own_lines", [0, 8])
def test_a_steps_part_has_the_users_line_unless_that_stands_for_the_whole_program(own_lines):
    Path("lib/site-packages").mkdir(parents=True)
    package = script(
        """
        import time, nvtxbridge
        work = nvtxbridge.region("work")

        def run():
            with work: pass
            with work: pass
            with work: pass
            time.sleep(0.02)  # site: slow
        """,
        "lib/site-packages/package.py",
    )
    lines = ["import nvtxbridge, package", "for _ in range(12):", "  with nvtxbridge.region('step'):"]
    app = script("\n".join([*lines, "    package.run()", *["    with package.work: pass"] * own_lines]))
    cli("record", "-o", "out", sys.executable, app, env={"PYTHONPATH": package.parent})
    part = as_json("out")["steps"]["parts"][0]
    assert (part["file"], part["line"]) == (
        (str(app), 4) if own_lines else (str(package), marked_lines(package)["slow"])
    )


def test_a_row_tells_of_all_the_lines_that_lead_into_a_package():
    Path("lib/site-packages").mkdir(parents=True)
    lines = [f"    with nvtxbridge.region('layer {name}'): pass" for name in "abc"]
    package = script("\n".join(["import nvtxbridge", "def model():", *lines]), "lib/site-packages/package.py")
    app = script("import package\npackage.model()\npackage.model()\n")
    cli("record", "-o", "out", sys.executable, app, env={"PYTHONPATH": package.parent})
    table = cli("report", "out").stdout
    assert re.search(r"package.py:3, from app.py:[23] \+1", table) and re.search("from app.py:., app.py:.", table)
