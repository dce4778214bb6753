"""Several GPU kernels under one label, and the way from what a table shows back to one of them."""

import re
import tarfile
from pathlib import Path

import pytest

from nvtxbridge import _display, _instances
from support import DATA, as_json, cli

LAUNCH = "void Kokkos::Impl::cuda_parallel_launch_{}_memory<Kokkos::Impl::ParallelFor<{}, Bounds<256, 1> > >()"
LONG = "Kokkos::View<double****, Kokkos::LayoutRight, Kokkos::Cuda>"


def as_ncu_spells(symbol):
    symbol = re.sub(r"\{lambda(\(.*?\))#(\d+)\}", r"[lambda\1 (instance \2)]", symbol).replace(" >", ">")
    return (
        re.sub(r"(?:(?<=<)|(?<=, ))(\d+)(?=[,>])", r"(int)\1", symbol)
        .replace("true", "(bool)1")
        .replace("false", "(bool)0")
    )


@pytest.mark.parametrize(
    "expected",
    [
        {f"loop<Solver<P>::Hlld<{n}>(V&)::{{lambda(int)#1}}>": f"Hlld<{n}>" for n in (0, 1, 10)},
        {"Rhs<Physics, 0>": "Rhs<Physics, 0>", "Rhs<Physics, 1>": "Rhs<Physics, 1>"},
        {"Pair, TagA": "TagA", "Pair, TagAB": "TagAB"},
        {"F<true>": "F<true>", "F<false>": "F<false>"},
        {"F<float>": "F<float>", "F<double>": "F<double>"},
        {"step()::{lambda(int)#1}": "lambda#1", "step()::{lambda(int)#12}": "lambda#12"},
        {"Hll<0>": "Hll<0>", "Hll<1>": "Hll<1>", "Roe<0>": "Roe"},
        {f"Copy<{LONG}, {n}, int>": f"Copy<.., {n}, ..>" for n in (1, 2)},
    ],
)
def test_an_instance_is_named_by_what_differs_and_that_finds_it_alone(expected):
    symbols = {
        LAUNCH.format(("local", "constant")[n % 2], functor): name for n, (functor, name) in enumerate(expected.items())
    }
    assert _instances.tell_apart(symbols) == symbols
    names = {symbol: _instances.name_of("CalcRightHandSide", name) for symbol, name in symbols.items()}
    for width in (100, 30, 10):
        shown = _display.cut(names.values(), names.values(), width)
        for symbol, name in names.items():
            pattern = _instances.pattern(_instances.parts_of(shown[name])[1])
            assert [other for other in symbols if re.search(pattern, as_ncu_spells(other))] == [symbol]


def test_the_way_of_launching_is_no_instance():
    assert set(_instances.tell_apart([LAUNCH.format(how, "F") for how in ("local", "constant")]).values()) == {""}


def test_ncu_gets_the_label_and_the_symbol(ncu):
    command = cli("ncu", "--dry-run", "--kernel", "Flux {Hlld<1>}", "true").stdout
    assert "nvtxbridge@Flux]" in command and f"regex:{_instances.pattern('Hlld<1>')}" in command
    assert "label alone" in cli("ncu", "--dry-run", "--kernel", "Flux {A}", "-k", "x", "true", status=2).stderr
    assert "--kernel-name" not in cli("ncu", "--dry-run", "--kernel", _instances.as_plain_label("a {b}"), "true").stdout


def test_a_range_lists_the_gpus_kernels_and_a_filter_finds_them():
    profile = DATA / "cupy.sqlite"
    rows = [row for row in as_json(profile)["ranges"] if row["kind"] == "kernel" and row["gpu_self_ns"]]
    assert rows and all(sum(each["gpu_ns"] for each in row["gpu_kernels"]) == row["gpu_self_ns"] for row in rows)
    found = {row["name"] for row in as_json(profile, "--filter", "gemm")["ranges"]}
    assert found == {"cupy.matmul", "cupy.einsum", "cupyx.cusparse.spgemm"}
    assert re.search(r"gemm.*  cupy\.matmul", cli("report", profile, "--filter", "gemm").stdout)


@pytest.mark.parametrize("has_lines", [True, False])
def test_a_real_profile_has_a_row_for_each_symbol_under_a_label(has_lines):
    with tarfile.open(DATA / "stored/wrapped_launches.tar.xz") as stored:
        stored.extractall(filter="data")
    if not has_lines:
        Path("wrapped.nvtxsym").unlink()
    rows = {row["name"]: row for row in as_json("wrapped.sqlite")["ranges"]}
    instances = rows["flux"]["instances"]
    assert sorted(each["name"] for each in instances) == ["flux {flux<0>}", "flux {flux<1>}", "flux {flux<2>}"]
    assert sum(each["gpu_ns"] for each in instances) == rows["flux"]["gpu_ns"]
    assert {(each["gpu_count"], each["line"]) for each in instances} == {(12, 11 if has_lines else 0)}
    assert not any("instances" in row for name, row in rows.items() if name != "flux")
    assert "flux {flux<1>}" in cli("report", "wrapped.sqlite").stdout
