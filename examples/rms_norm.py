"""Trains a small model whose normalization is a pair of Triton kernels. It needs a GPU, and does not import nvtxbridge.

The argument is the number of rows that each block of the backward kernel sums. With 1, it has the fault that
docs/tutorial.md finds.
"""

import sys
import time

import torch
import triton
import triton.language as tl
from torch import nn

ROWS, WIDTH, STEPS = 1 << 17, 256, 20
ROWS_PER_BLOCK = int(sys.argv[1]) if len(sys.argv) > 1 else 1


@triton.jit
def norm_forward(xs, weights, ys, width: tl.constexpr):
    places = tl.program_id(0) * width + tl.arange(0, width)
    x = tl.load(xs + places)
    scale = tl.rsqrt(tl.sum(x * x) / width + 1e-6)
    tl.store(ys + places, x * scale * tl.load(weights + tl.arange(0, width)))


@triton.jit
def norm_backward(xs, weights, dys, dxs, dweights, width: tl.constexpr, rows: tl.constexpr):
    columns = tl.arange(0, width)
    weight, dweight = tl.load(weights + columns), tl.zeros([width], tl.float32)
    for row in range(rows):
        places = (tl.program_id(0) * rows + row) * width + columns
        x, dy = tl.load(xs + places), tl.load(dys + places)
        scale = tl.rsqrt(tl.sum(x * x) / width + 1e-6)
        normed = x * scale
        tl.store(dxs + places, scale * (dy * weight - normed * tl.sum(dy * weight * normed) / width))
        dweight += dy * normed
    tl.atomic_add(dweights + columns, dweight)


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x, weight)
        y = torch.empty_like(x)
        norm_forward[(ROWS,)](x, weight, y, WIDTH)
        return y

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, dy: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, weight = context.saved_tensors
        dx, dweight = torch.empty_like(x), torch.zeros_like(weight)
        norm_backward[(ROWS // ROWS_PER_BLOCK,)](x, weight, dy.contiguous(), dx, dweight, WIDTH, ROWS_PER_BLOCK)
        return dx, dweight


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight, self.linear = nn.Parameter(torch.ones(WIDTH)), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.linear(Normalize.apply(x, self.weight))


torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
model = nn.Sequential(*(Block() for _ in range(4))).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
inputs = torch.randn(ROWS, WIDTH, device="cuda")
targets = inputs.roll(1, dims=1)

for step in range(1 + STEPS):
    if step == 1:  # the first step compiles the kernels
        torch.cuda.synchronize()
        start = time.perf_counter()
    with torch.profiler.record_function("step"):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
torch.cuda.synchronize()
print(f"{(time.perf_counter() - start) / STEPS * 1e3:.2f} ms a step, and a loss of {loss.item():.4f}")
