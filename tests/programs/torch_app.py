"""Trains a small transformer. The tests and the benchmark share it."""

import argparse

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(width, heads), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Net(nn.Module):
    def __init__(self, depth, width, vocabulary=256):
        super().__init__()
        self.embedding, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
        self.blocks = nn.ModuleList(Block(width, 4) for _ in range(depth))

    def forward(self, tokens):
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def training_step(device, mode="eager", depth=2, width=16, batch=2, length=8):
    """A function that trains on one batch, and returns the loss."""
    torch.manual_seed(0)
    model = Net(depth, width).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), capturable=mode == "captured")
    tokens = torch.randint(256, (batch, length), device=device)
    if mode in ("default", "reduce-overhead"):
        model = torch.compile(model, fullgraph=True, mode=mode)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return captured(step) if mode == "captured" else step


def captured(step):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        step()
        torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        loss = step()

    def replay():
        graph.replay()
        return loss

    return replay


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("device")
    parser.add_argument("--mode", default="eager", choices=["eager", "default", "reduce-overhead", "captured"])
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--length", type=int, default=8)
    options = parser.parse_args()
    step = training_step(options.device, options.mode, width=options.width, length=options.length)
    print("losses:", *(step().item().hex() for _ in range(options.steps)))
