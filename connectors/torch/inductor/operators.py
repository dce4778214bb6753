"""How much an operator says about the kernel that it is fused into. The names are those of `torch` and of ATen."""

import functools
import re

VIEW, COPY, POINTWISE, REDUCTION, PRODUCT = range(5)

_RANKS = {
    VIEW: "view|unsafe_view|view_as|reshape|reshape_as|t|getattr|getitem|transpose|permute|movedim|expand|expand_as"
    "|squeeze|unsqueeze|flatten|unflatten|slice|select|narrow|split|split_with_sizes|chunk|unbind|alias|detach"
    "|as_strided|size|sym_size",
    COPY: "to|to_copy|type|type_as|float|half|bfloat16|double|convert_element_type|clone|contiguous|copy",
    REDUCTION: r"sum|mean|var|std|var_mean|prod|a?max|a?min|argmax|argmin|any|all|cumsum|logsumexp|\w*norm|normalize"
    r"|\w*softmax\w*|cross_entropy|\w+_loss",
    PRODUCT: r"linear|bilinear|matmul|einsum|tensordot|mv|\w*mm|conv\w*d|\w*convolution\w*|\w*attention\w*",
}


@functools.cache
def rank(operator: str) -> int:
    name = operator.strip("_")
    return next((rank for rank, names in _RANKS.items() if re.fullmatch(names, name)), POINTWISE)
