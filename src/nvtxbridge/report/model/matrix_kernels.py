"""What the symbols of cuBLAS, cuDNN and CUTLASS say about the units that a kernel runs on."""

import functools
import re
from typing import NamedTuple

_PLAIN = re.compile(r"_simt_sgemm|_f32f32_f32f32_f32_.*_ffma_|(maxwell|volta|turing|ampere)_s(gemm|cudnn)")
_OTHER_PLAIN = re.compile(r"gemmSN|gemv|magma_sgemm|implicit_convolve_sgemm|[dw]grad_(alg\d_)?engine")
_TENSOR = re.compile(r"tf32|tensorop|nvjet|wmma|xmma|fmha|flash|_[sh]\d{3,5}(gemm|cudnn)")
_TF32 = re.compile(r"tf32|tensorop_s\d+(x\d+x\d+)?(gemm|[dw]grad|fprop)_(?!b?f16)|nvjet_(sm\d+_)?sss")
_MISALIGNED = re.compile(r"tensorop_\w*gemm\w*?_align([12])(?!\d)")
_CONVOLUTION = re.compile(r"fprop|[dw]grad|cudnn|convolve")


class Units(NamedTuple):
    is_matrix_kernel: bool
    uses_tensor_cores: bool
    could_use_them: bool
    """It multiplies whole matrices in float32 without them."""
    is_tf32: bool
    is_misaligned: bool
    is_convolution: bool


@functools.lru_cache(maxsize=1 << 12)
def units_of(symbol: str) -> Units:
    is_plain = bool(_PLAIN.search(symbol))
    is_tensor = not is_plain and "_ffma_" not in symbol and bool(_TENSOR.search(symbol))
    is_matrix_kernel = is_plain or is_tensor or bool(_OTHER_PLAIN.search(symbol))
    others = (bool(pattern.search(symbol)) for pattern in (_TF32, _MISALIGNED, _CONVOLUTION))
    return Units(is_matrix_kernel, is_tensor, is_plain, *others)
