"""Models that several programs use."""

from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class TextClassifier(nn.Module):
    def __init__(self, depth, width=1024):
        super().__init__()
        self.embed = nn.Embedding(8000, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.head = nn.Linear(width, 8)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)).mean(1))


def mlp(*sizes):
    layers = []
    for a, b in (sizes[i : i + 2] for i in range(len(sizes) - 1)):
        layers += [nn.Linear(a, b), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers[:-1])
