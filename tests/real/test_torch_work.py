"""The FLOP and the bytes of real PyTorch's operators, on the CPU."""

import json
import re
import sys

import pytest

from nvtxbridge._operators import FAMILIES
from nvtxbridge.report import load
from nvtxbridge.report.trace import shapes
from support import PROGRAMS, as_json, cli, complaints, counts, need_module, python, run, script

MODELS = [sys.executable, PROGRAMS / "counted_models.py"]


@pytest.fixture(autouse=True)
def _torch():
    need_module("torch")


def recorded(source, *options, **reading):
    done = cli("record", "-o", "out", *options, sys.executable, script(source))
    assert "raised" not in done.stderr
    return load("out", **reading)


def by_shape(path, name):
    return {row.part["shape"]: row for row in load(path, by="shape").rows if row.name == name}


def additions_of_biases():
    """One for each element of the result of a linear layer that has a bias. PyTorch's counter leaves them out."""
    found = 0
    for shape, row in by_shape("out", "aten::linear").items():
        if shape.startswith("addmm"):
            (columns,), (rows, _), _ = (json.loads(sizes) for sizes in re.findall(r"\[.*?\]", shape))
            found += row.count * rows * columns
    return found


@pytest.mark.parametrize("model", ["llama", "resnet", "vit", "vit autocast"])
def test_the_flop_are_those_of_pytorchs_own_counter(model):
    need_module("transformers")
    theirs = json.loads(run(*MODELS, *model.split(), "count").stdout)
    cli("record", "-o", "out", *MODELS, *model.split())
    biases = additions_of_biases()
    assert bool(biases) == (model != "llama")
    assert load("out")["step"].flops == sum(theirs.values()) + biases
    if "autocast" in model:
        assert not any("f32" in shape for shape in by_shape("out", "aten::linear"))


def test_a_recording_nsys_and_pytorchs_profiler_agree(profiled):
    source = """
        import sys, torch
        from torch import nn
        net = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.ConvTranspose2d(8, 4, 2), nn.Flatten())
        head, x = nn.Linear(4 * 8 * 8, 5), torch.ones(2, 3, 15, 15)
        def step():
            with torch.profiler.record_function("step"):
                head(net(x)).square().sum().backward()
        if sys.argv[1:]:
            with torch.profiler.profile(record_shapes=True) as profiler:
                step()
            profiler.export_chrome_trace("trace.json")
        else:
            step()
    """
    run(sys.executable, script(source), "trace")
    reports = [profiled(sys.executable, script(source))[1], recorded(source), load("trace.json")]
    reports.append(load("out", by="thread"))
    (figures,) = {(report["step"].flops, report["step"].moved_bytes) for report in reports}
    first, transposed, linear = 2 * 2 * 7 * 7 * 8 * 27, 2 * 2 * 7 * 7 * 8 * 16, 2 * 2 * 256 * 5
    assert figures[0] == 2 * first + 3 * transposed + 3 * linear + 2 * 5  # the image needs no gradient
    assert not [row.name for report in reports for row in report.rows if row.kind == "work"]


def test_the_bytes_are_those_of_the_inputs_and_the_results():
    """Each operator runs in a region that is named after the size of its real tensors."""
    report = recorded("""
        import torch, nvtxbridge
        from torch.nn import functional as F
        a, row, half = torch.ones(64, 32), torch.ones(32), torch.ones(64, 32, dtype=torch.bfloat16)
        index, six = torch.arange(8), torch.ones(2, 2, 2, 2, 2, 3)
        def check(function, *inputs):
            size = sum(each.nbytes for each in (*inputs, function(*inputs)))
            with nvtxbridge.region(f"{len(seen)} {size}"):
                seen.append(function(*inputs))
        seen = []
        check(torch.add, a, row)
        check(torch.mul, half, torch.tensor(2.5, dtype=torch.bfloat16))
        check(torch.gt, a, a.clone())
        check(torch.exp, six)
        check(lambda x: x.to(torch.float16), a)
        check(lambda x: x.expand(64, 32).contiguous(), row)
        check(lambda x, y: torch.cat([x, y]), a, a)
        check(lambda x: x.sum(0), a)
        check(lambda x: x.softmax(1), a)
        check(lambda x, y: x.add_(y), a, row)
        check(lambda x, y: torch.add(x, y, out=a), a.clone(), row)
        check(torch.mv, a, row)
        check(lambda x, i: F.embedding(i, a), a[:8], index)
    """)
    regions = [row for row in report.rows if row.kind == "region"]
    assert len(regions) == 13 and [row.moved_bytes for row in regions] == [int(row.name.split()[1]) for row in regions]


def test_attention_counts_only_what_its_mask_leaves():
    report = recorded("""
        import torch, nvtxbridge
        query, key = torch.ones(2, 4, 32, 16, requires_grad=True), torch.ones(2, 4, 32, 16, requires_grad=True)
        for is_causal in (False, True):
            with nvtxbridge.region(f"forward {is_causal}"):
                out = torch.nn.functional.scaled_dot_product_attention(query, key, key, is_causal=is_causal)
            with nvtxbridge.region(f"backward {is_causal}"):
                out.backward(query)
    """)
    product = 2 * 2 * 4 * 32 * 32 * 16
    found = [
        report[f"{direction} {mask}"].flops / product for direction in ("forward", "backward") for mask in (False, True)
    ]
    assert found == [2, 1, 5, 2.5]


def test_the_table_has_the_operators_of_this_pytorch():
    source = f"import torch; print([name for name in {list(FAMILIES)} if not hasattr(torch.ops.aten, name)])"
    missing = eval(python(source).stdout)
    assert [name for name in missing if not (name.endswith("_") and name[:-1] in FAMILIES)] == []


def test_unusual_tensors_have_no_model_and_come_to_no_harm():
    source = """
        import warnings, torch, nvtxbridge
        from torch.testing._internal.two_tensor import TwoTensor
        warnings.simplefilter("ignore")
        a = torch.eye(8)
        for name, x in {
            "sparse": a.to_sparse(), "csr": a.to_sparse_csr(), "meta": a.to("meta"), "mkldnn": a.to_mkldnn(),
            "nested": torch.nested.nested_tensor([a, a[:3]]), "subclass": TwoTensor(a, a), "empty": a[:0],
        }.items():
            with nvtxbridge.region(name):
                x * x
        with nvtxbridge.region("vmap"):
            torch.vmap(torch.mm)(a.expand(3, 8, 8), a.expand(3, 8, 8))
        with nvtxbridge.region("complex"):
            a.cfloat() @ a.cfloat()
        with nvtxbridge.region("fails"):
            try:
                a @ a[:3]
            except RuntimeError:
                print("caught")
    """
    done = cli("record", "-o", "out", sys.executable, script(source))
    assert done.stdout == "caught\n" and "Exception" not in done.stderr
    report = load("out")
    assert [report[name].moved_bytes for name in ("meta", "mkldnn", "empty", "fails")] == [None] * 4
    assert report["subclass"].moved_bytes == 2 * 3 * 256 and report["vmap"].flops == 3 * 2 * 8**3
    assert report["complex"].flops is None


CHANGING = """
    import torch
    a = torch.ones(9000, 2)
    for rows in range(1, 9001):
        torch.mm(a[:rows], a[:2])
    torch.exp(a[:1])
"""


def test_shapes_that_keep_changing_stay_within_their_limits(profiled):
    _, report = profiled(sys.executable, script(CHANGING))
    assert report["aten::mm"].flops == 8 * sum(range(9001)) and report["aten::exp"].moved_bytes == 16
    rows = by_shape("out.sqlite", "aten::mm")
    assert len(rows) == shapes.MOST + 1 and rows["(other shapes)"].count == 9000 - shapes.MOST
    assert rows["mm f32[9000,2] f32[2,2]"].flops == 8 * 9000
    assert sum(row.flops for row in rows.values()) == report["aten::mm"].flops


def test_a_recording_without_room_for_the_shapes_gives_no_wrong_sum():
    report = recorded(CHANGING)
    assert (report["aten::mm"].count, report["aten::mm"].flops) == (9000, None) and not report.losses
    assert any("shapes keep changing" in note for note in report.notes)


def test_the_shapes_in_the_table_and_in_json():
    recorded("import torch\nfor n in (4, 4, 6): torch.ones(n, 8) @ torch.ones(8, 2)")
    table = cli("report", "out", "--by", "shape", "--steps", "all").stdout
    assert re.search(r"aten::matmul +kernel +2 .* 128 +224B +mm f32\[4,8\] f32\[8,2\]", table)
    rows = [row for row in as_json("out", "--by", "shape")["ranges"] if row["name"] == "aten::matmul"]
    assert {(row["shape"], row["flops"]) for row in rows} == {
        ("mm f32[4,8] f32[8,2]", 256),
        ("mm f32[6,8] f32[8,2]", 192),
    }
    assert not any("of_limit" in row for row in rows)


def test_the_setting_turns_the_shapes_off():
    report = recorded("import torch; torch.ones(4, 4) @ torch.ones(4, 4)", "--events", "kernel,region")
    assert report["aten::matmul"].flops is None


def test_a_pytorch_with_another_layout_loses_only_the_shapes():
    source = """
        import torch, nvtxbridge
        real = torch.empty
        torch.empty = lambda *sizes, **options: real(*sizes[::-1], **options)  # the probe finds other fields
        nvtxbridge.install("torch")
        with nvtxbridge.profile() as block:
            torch.nn.Linear(4, 4)(torch.ones(2, 4)).sum().backward()
        print([(row.name, row.count, row.flops) for row in block.report if "mm" in row.name or "linear" in row.name])
    """
    done = python(source)
    assert sorted(eval(done.stdout)) == [("AddmmBackward0", 1, None), ("aten::linear", 1, None)]
    (complaint,) = complaints(done.stderr)
    assert "lays out its tensors" in complaint


def test_compiled_code_has_the_flop_of_its_products(tmp_path):
    source = """
        import torch, nvtxbridge
        f, a = torch.compile(lambda a: (a @ a).relu()), torch.ones(32, 32)
        f(a)
        with nvtxbridge.region("again"):
            f(a)
    """
    cli("record", "-o", "out", sys.executable, script(source), env={"TORCHINDUCTOR_CACHE_DIR": tmp_path / "cache"})
    report = load("out")
    assert report["again"].flops == 2 * 32**3 and counts(report)["aten::mm"] == 2
