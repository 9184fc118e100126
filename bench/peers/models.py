"""troupe's built-in models, written for PyTorch layer by layer."""

import math
from configparser import SectionProxy

import torch
from torch import nn
from torch.nn import functional


def mlp(sizes: SectionProxy) -> nn.Module:
    hidden = int(sizes["hidden"])
    return nn.Sequential(nn.Flatten(), nn.Linear(784, hidden), nn.ReLU(), nn.Linear(hidden, 10))


def cnn(sizes: SectionProxy) -> nn.Module:
    channels, hidden = int(sizes["channels"]), int(sizes["hidden"])
    layers: list[nn.Module] = []
    for before, after in ((1, channels), (channels, 2 * channels)):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU()]
    layers += [nn.Flatten(), nn.Linear(2 * channels * 7 * 7, hidden), nn.ReLU()]
    layers += [nn.Dropout(float(sizes["dropout"])), nn.Linear(hidden, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def projection(before: int, after: int, spread: float = 0.02) -> nn.Module:
    layer = nn.Linear(before, after, bias=False)
    nn.init.normal_(layer.weight, std=spread)
    return layer


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, layers: int) -> None:
        super().__init__()
        spread = 0.02 / math.sqrt(2 * layers)
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.inputs = nn.ModuleList(projection(width, width) for _ in range(3))
        self.output = projection(width, width, spread)
        self.up, self.down = projection(width, 4 * width), projection(4 * width, width, spread)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(states)
        heads = (
            each(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for each in self.inputs
        )
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        states = states + self.output(mixed.transpose(1, 2).flatten(2))
        return states + self.down(functional.gelu(self.up(self.norm2(states))))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self, sizes: SectionProxy) -> None:
        super().__init__()
        width, layers = int(sizes["width"]), int(sizes["layers"])
        self.tokens = nn.Embedding(int(sizes.get("vocabulary", "256")), width)
        self.positions = nn.Embedding(int(sizes["context"]), width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.blocks = nn.Sequential(
            *(Block(width, int(sizes["heads"]), layers) for _ in range(layers))
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The logits of each next token, as [samples * length, vocabulary]."""
        states = self.blocks(self.tokens(tokens) + self.positions.weight)
        return functional.linear(self.norm(states), self.tokens.weight).flatten(0, 1)


MODELS = {"mlp": mlp, "cnn": cnn, "gpt": Gpt}
