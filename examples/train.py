"""Trains a small model, on the GPU if there is one. It does not import nvtxbridge:

nvtxbridge record -o train -- python examples/train.py

With the argument `unfused` it has the fault that docs/tutorial.md finds.
"""

import sys
import time

import torch
from torch import nn


class UnfusedGelu(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return 0.5 * x * (1 + torch.erf(x / 2**0.5))


class Net(nn.Module):
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        gelu = UnfusedGelu if "unfused" in sys.argv else nn.GELU
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(width, width), gelu()) for _ in range(2))
        self.head = nn.Linear(width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


device = "cuda" if torch.cuda.is_available() else "cpu"
model = Net().to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, labels = torch.randn(512, 256, device=device), torch.randint(10, (512,), device=device)

start = time.perf_counter()
for _ in range(20):
    with torch.profiler.record_function("step"):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
print(f"loss {loss.item():.2f} after 20 steps in {time.perf_counter() - start:.3f} s")
