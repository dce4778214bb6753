"""Operators that launch nothing by themselves. One of them gets a range only when it calls an operator that does
work, as `reshape` does when it has to copy. Those that only read a value are fences."""

import functools

from . import _callbacks

VIEWS = """_autocast_to_full_precision _autocast_to_reduced_precision _conj _fw_primal _indices _make_dual _neg_view
    _nested_get_values _nested_view_from_buffer _nested_view_from_jagged _reshape_alias _sparse_broadcast_to
    _unpack_dual _unsafe_view _values adjoint alias align_to as_strided as_strided_ atleast_1d atleast_2d atleast_3d
    broadcast_tensors broadcast_to ccol_indices chunk coalesce col_indices conj contiguous crow_indices detach detach_
    diagonal dsplit expand expand_as flatten hsplit imag indices lift_fresh linalg_diagonal mH mT matrix_H meshgrid
    moveaxis movedim narrow numpy_T permute pin_memory positive ravel real refine_names rename reshape reshape_as
    resolve_conj resolve_neg row_indices select slice slice_inverse split split_with_sizes squeeze squeeze_ swapaxes
    swapdims t t_ tensor_split to transpose transpose_ type_as unbind unflatten unfold unsafe_chunk unsafe_split
    unsafe_split_with_sizes unsqueeze unsqueeze_ values view view_as view_as_complex view_as_real vsplit""".split()
# Allocations, questions about a tensor, and dropout, which does nothing in evaluation.
OTHERS = """_has_compatible_shallow_copy_type dropout dropout_ empty empty_like empty_permuted empty_strided is_pinned
    is_same_size new_empty new_empty_strided record_stream result_type set_""".split()
READS = ("_local_scalar_dense", "is_nonzero", "item")
NODES = """AliasBackward0 PermuteBackward0 ReshapeAliasBackward0 SqueezeBackward0 SqueezeBackward1 SqueezeBackward2
    TBackward0 TransposeBackward0 UnsafeViewBackward0 UnsqueezeBackward0 ViewBackward0""".split()


@functools.cache
def define() -> None:
    for name in (f"aten::{operator}".encode() for operator in VIEWS + OTHERS):
        _callbacks.define(_callbacks.FUNCTIONS, name, _callbacks.VIEW, name)
    for name in (f"aten::{operator}".encode() for operator in READS):
        _callbacks.define(_callbacks.FUNCTIONS, name, _callbacks.FENCE, name)
    for name in (node.encode() for node in NODES):
        _callbacks.define(_callbacks.NODES, name, _callbacks.VIEW, name)
    # It takes over a parameter's first gradient, and adds only the later ones.
    _callbacks.define(_callbacks.NODES, b"torch::autograd::AccumulateGrad", _callbacks.VIEW, b"AccumulateGrad")
