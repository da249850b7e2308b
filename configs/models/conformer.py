"""A Conformer encoder (Gulati et al., 2020) at the size of Conformer-CTC Small. TorchScript can compile it."""

import math
import os
from pathlib import Path

import torch
from torch import nn

from .untrained import settled


class RelativeAttention(nn.Module):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads, self.head_width = heads, width // heads
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(0.1 * torch.randn(heads, 1, self.head_width))
        self.position_bias = nn.Parameter(0.1 * torch.randn(heads, 1, self.head_width))

    def forward(self, x, distances, padding):
        batch, time = x.shape[0], x.shape[1]
        q, k, v = (
            self.qkv(self.norm(x)).view(batch, time, 3, self.heads, self.head_width).permute(2, 0, 3, 1, 4).unbind()
        )
        positions = self.position(distances).view(-1, self.heads, self.head_width).permute(1, 2, 0)
        by_distance = (q + self.position_bias) @ positions
        # Padding and reshaping shifts each row by its index, which turns distances into positions.
        shifted = nn.functional.pad(by_distance, [1, 0]).view(batch, self.heads, 2 * time, time)[:, :, 1:]
        by_position = shifted.reshape(batch, self.heads, time, 2 * time - 1)[:, :, :, :time]
        scores = ((q + self.content_bias) @ k.transpose(2, 3) + by_position) / math.sqrt(self.head_width)
        weights = scores.masked_fill(padding[:, None, None, :], -10000.0).softmax(dim=-1)
        return self.out((weights @ v).transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, width: int, kernel: int):
        super().__init__()
        self.norm, self.expand = nn.LayerNorm(width), nn.Conv1d(width, 2 * width, 1)
        depthwise = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mix = nn.Sequential(depthwise, nn.BatchNorm1d(width), nn.SiLU(), nn.Conv1d(width, width, 1))

    def forward(self, x, padding):
        gated = nn.functional.glu(self.expand(self.norm(x).transpose(1, 2)), dim=1)
        return self.mix(gated.masked_fill(padding[:, None], 0.0)).transpose(1, 2)


def feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int):
        super().__init__()
        self.before, self.after = feed_forward(width), feed_forward(width)
        self.attention, self.convolution = RelativeAttention(width, heads), Convolution(width, kernel)
        self.norm = nn.LayerNorm(width)

    def forward(self, x, distances, padding):
        x = x + 0.5 * self.before(x)
        x = x + self.attention(x, distances, padding)
        x = x + self.convolution(x, padding)
        return self.norm(x + 0.5 * self.after(x))


class Conformer(nn.Module):
    def __init__(self, layers: int, features: int = 80, width: int = 176, heads: int = 4, kernel: int = 31):
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2d(1, width, 3, 2, 1), nn.ReLU(), nn.Conv2d(width, width, 3, 2, 1), nn.ReLU()
        )
        self.project, self.scale = nn.Linear(width * features // 4, width), math.sqrt(width)
        self.blocks = nn.ModuleList(Block(width, heads, kernel) for _ in range(layers))
        self.register_buffer("frequencies", 10000 ** (-torch.arange(0, width, 2) / width))

    def forward(self, audio_signal, length):
        """Takes log-mel features, [batch, features, frames], and the number of valid frames in each."""
        x = self.subsample(audio_signal.transpose(1, 2).unsqueeze(1))
        x = self.project(x.transpose(1, 2).flatten(2)) * self.scale
        time, length = x.shape[1], torch.div(length + 3, 4, rounding_mode="floor")
        padding = torch.arange(time)[None] >= length[:, None]
        angles = torch.arange(time - 1, -time, -1)[:, None].float() * self.frequencies
        distances = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        for block in self.blocks:
            x = block(x, distances, padding)
        return x.transpose(1, 2), length


def conformer(layers: int) -> nn.Module:
    torch.manual_seed(0)
    return settled(Conformer(layers), 2 * torch.randn(4, 80, 200), torch.tensor([200, 200, 160, 120]))


def torchscript_file(layers: int) -> Path:
    """Stands in for a file that someone hands you: scripts the encoder, saves it, and returns the path."""
    path = Path(__file__).parents[1] / "build" / f"conformer_{layers}.ts"
    path.parent.mkdir(exist_ok=True)
    torch.jit.script(conformer(layers)).save(unfinished := path.with_suffix(f".{os.getpid()}"))
    return unfinished.replace(path)
