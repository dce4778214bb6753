"""PyTorch's operators whose work follows from their inputs, by the way in which it does.

The connector notes the inputs of these operators, and report/model/operators.py has the formulas."""

_POINTWISE = {
    "unary": """abs bitwise_not ceil cos elu erf exp floor gelu hardsigmoid hardswish leaky_relu log log1p mish neg
        reciprocal round rsqrt sgn sigmoid sign silu sin softplus sqrt tanh tril triu clamp_min clamp_max""",
    "binary": """add bitwise_and bitwise_or div maximum minimum mul pow remainder sub masked_fill gelu_backward
        hardsigmoid_backward hardswish_backward hardtanh_backward leaky_relu_backward mish_backward
        native_dropout_backward sigmoid_backward silu_backward softplus_backward tanh_backward threshold_backward""",
    "ternary": "addcdiv addcmul clamp lerp where",
    "comparison": "eq ge gt le lt ne logical_and logical_or",
}
_LISTS = "add addcdiv addcmul div lerp maximum mul neg pow reciprocal sqrt sub"
_ATTENTION = "flash_attention efficient_attention cudnn_attention flash_attention_for_cpu"
_OTHERS = {
    "product": "mm bmm mv dot _int_mm _scaled_mm",
    "product with sum": "addmm addmm_ _addmm_activation baddbmm baddbmm_ addmv addmv_",
    "convolution": "convolution",
    "convolution backward": "convolution_backward",
    "attention": " ".join(f"_scaled_dot_product_{name}" for name in _ATTENTION.split()),
    "attention backward": " ".join(f"_scaled_dot_product_{name}_backward" for name in _ATTENTION.split()),
    "fill": "fill_ zero_ normal_ uniform_ _foreach_zero_",
    "copy": "copy_",
    "concatenation": "cat",
    "reduction": "sum mean amax amin argmax argmin all any prod var var_mean",
    "norm": "linalg_vector_norm _foreach_norm",
    "like the first": """_softmax_backward_data _log_softmax_backward_data native_layer_norm native_layer_norm_backward
        _fused_rms_norm _fused_rms_norm_backward native_group_norm native_group_norm_backward native_batch_norm
        native_batch_norm_backward cudnn_batch_norm cudnn_batch_norm_backward cumsum flip""",
    "softmax": "_softmax _log_softmax",
    "dropout": "native_dropout",
    "pooling": "max_pool2d_with_indices",
    "pooling backward": "max_pool2d_with_indices_backward",
    "selection": "index_select gather",
    "adam": "_fused_adam_ _fused_adamw_",
    "lists": " ".join(f"_foreach_{name}{suffix}" for name in _LISTS.split() for suffix in ("", "_")),
}
FAMILIES = {
    **{name + suffix: family for family, names in _POINTWISE.items() for name in names.split() for suffix in ("", "_")},
    **{name: family for family, names in _OTHERS.items() for name in names.split()},
}

# As in c/hosts/torch/shapes.h.
HAS_MODEL, NEEDS_NUMBERS, IS_COPY, COPIES_ITSELF = 1, 2, 4, 8
_WITH_NUMBERS = ("convolution", "attention", "reduction", "norm", "softmax", "pooling", "selection")
_COPYING = {"copy": IS_COPY, "concatenation": COPIES_ITSELF}
MODELS = {
    name: HAS_MODEL | _COPYING.get(family, NEEDS_NUMBERS if family.startswith(_WITH_NUMBERS) else 0)
    for name, family in FAMILIES.items()
}
