"""`torch_transformer.py float32|vocabulary [fixed]` trains a small GPT. With `float32`, its products leave the tensor
cores idle. With `vocabulary`, it runs in bfloat16, and the size of its vocabulary is odd."""

import sys

import torch
from timing import FIXED, timed
from torch import nn
from torch.nn import functional

CAUSE = sys.argv[1]
WIDTH, HEADS, BATCH, LENGTH = 1024, 8, 16, 1024
VOCABULARY = 32_001 if CAUSE == "vocabulary" and not FIXED else 32_000


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm_1, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.norm_2, self.up, self.down = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norm_1(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm_2(x))))


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.layers = nn.Sequential(Layer(), Layer(), Layer())

    def forward(self, tokens):
        return self.head(self.layers(self.embed(tokens)))


if FIXED:
    torch.set_float32_matmul_precision("high")
with torch.device("cuda"):
    model = GPT().to(torch.float32 if CAUSE == "float32" else torch.bfloat16)
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)

for _ in timed(10, torch.cuda.synchronize):
    optimizer.zero_grad()
    functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
    optimizer.step()
