"""Which labels fold into one row."""

import random

import pytest

from support import as_json, cli
from support.exports import Export

SIZES = random.Random(1).sample(range(1, 4000), 30)


def rows_of(labels, kind=None, calls=1):
    export = Export()
    for place, label in enumerate(labels * calls):
        export.range(label, 10 * place, 10 * place + 5, kind)
    return {row.name: row.count for row in export.load(fold=True)}


@pytest.mark.parametrize(
    "shape", ["[[{}, 1024]]", "({}, 1024)", "{}x1024", "[[64], [{}]]", "({},)", "torch.Size([{}])"]
)
@pytest.mark.parametrize("calls", [1, 5])
def test_shapes_fold_and_layers_stay_apart(shape, calls):
    def label(layer, size):
        return f"{{'Module': 'model.layers.{layer}.mlp', 'Inputs': {shape.format(size)}}}"

    labels = [label(layer, size) for size in SIZES for layer in range(4)]
    assert rows_of(labels, calls=calls) == {label(layer, "#"): 30 * calls for layer in range(4)}


def test_a_counter_and_a_shape_in_one_label():
    labels = [f"aten::mm, op_id = {number}, sizes = [[{size}, 64], [64, 8]]" for number, size in enumerate(SIZES)]
    assert rows_of(labels) == {"aten::mm, op_id = #, sizes = [[#, 64], [64, 8]]": 30}


@pytest.mark.parametrize(
    "labels",
    [
        [f"gemm [{1 << power}, {1 << power}]" for power in range(12)],
        [f"tile ({row}, {column})" for row in range(9) for column in range(9)],
        [f"conv {size}x{size}" for size in (1, 3, 5, 7)],
        [f"gemm {size}x{size}" for size in range(100, 1100, 100)],
    ],
    ids=["sizes that double", "coordinates", "a few sizes", "a sweep"],
)
def test_other_lists_of_numbers_stay_apart(labels):
    assert set(rows_of(labels, calls=3)) == set(labels)


@pytest.mark.parametrize("name", ["triton_red_fused_add_mean_{}", "cpp_fused_add_{}", "compile triton_poi_fused_{}"])
def test_inductors_kernels_stay_apart(name):
    labels = [name.format(number) for number in range(40)]
    assert set(rows_of(labels, "kernel")) == set(labels)


def test_a_counter_after_one_of_inductors_kernels_folds():
    labels = [f"triton_red_fused_sum_{number % 2 * 6 + 2}, op_id = {number}" for number in range(40)]
    assert rows_of(labels) == {f"triton_red_fused_sum_{number}, op_id = #": 20 for number in (2, 8)}


def test_from_takes_a_folded_name():
    assert rows_of([f"step {number}" for number in range(20)], "region") == {"step #": 20}
    assert [row["name"] for row in as_json("made.sqlite", "--from", "step #:19")["ranges"]] == ["step 18", "step 19"]
    assert "has only 20 of step #" in cli("report", "made.sqlite", "--from", "step #:21", status=2).stderr
