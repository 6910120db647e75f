"""A Conformer encoder (Gulati et al., 2020), for corpora of a hundred hours and more."""

import torch
from torch import nn

from gtc_k2.models.config import Shape


class Conformer(nn.Module):
    """A Conformer acoustic model, whose ``halvings`` strided convolutions do the subsampling.

    Sinusoidal positions are added once. Layer norm stands in for batch norm, so that padding changes nothing.
    """

    def __init__(self, shape: Shape, filters: int, classes: int) -> None:
        super().__init__()
        if shape.width % (2 * shape.heads):
            raise ValueError(f"model.width ({shape.width}) must be a multiple of twice model.heads ({shape.heads})")
        self.subsampling = 2**shape.halvings
        width = shape.width
        self.stem = nn.ModuleList(nn.Conv2d(width if index else 1, width, 3, 2, 1) for index in range(shape.halvings))
        self.projection = nn.Linear(width * -(-filters // self.subsampling), width)
        self.dropout = nn.Dropout(shape.dropout)
        self.blocks = nn.ModuleList(_Block(shape) for _ in range(shape.layers))
        self.output = nn.Linear(width, classes)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Zero-padded ``[batch, frames, filters]`` to ``[batch, fewer frames, classes]`` logits and lengths."""
        hidden = features[:, None]
        for layer in self.stem:
            hidden, lengths = layer(hidden).relu(), (lengths + 1) // 2
            frames = torch.arange(hidden.shape[2], device=hidden.device)
            padding = frames >= lengths[:, None]
            hidden = hidden.masked_fill(padding[:, None, :, None], 0.0)
        hidden = self.projection(hidden.transpose(1, 2).flatten(2))
        width = hidden.shape[2]
        angles = frames[:, None] * 1e4 ** (-torch.arange(0, width, 2, device=hidden.device) / width)
        hidden = self.dropout(hidden * width**0.5 + torch.cat([angles.sin(), angles.cos()], 1))
        for block in self.blocks:
            hidden = block(hidden, padding)
        return self.output(hidden), lengths


class _Block(nn.Module):
    """A Conformer block: half a feed-forward module, self-attention, a convolution module, and the other half."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.before = _feed_forward(shape)
        self.after = _feed_forward(shape)
        self.attention_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, shape.heads, shape.dropout, batch_first=True)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv1d(width, width, shape.kernel, padding=shape.kernel // 2, groups=width)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.dropout = nn.Dropout(shape.dropout)

    def forward(self, hidden: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
        hidden = hidden + self.dropout(self.before(hidden)) / 2
        normed = self.attention_norm(hidden)
        hidden = hidden + self.dropout(self.attention(normed, normed, normed, padding, need_weights=False)[0])
        gated = self.gate(hidden).masked_fill(padding[:, :, None], 0.0)
        local = self.depthwise(gated.transpose(1, 2)).transpose(1, 2).to(hidden.dtype)  # norms want full precision
        hidden = hidden + self.dropout(self.mix(local))
        return self.norm(hidden + self.dropout(self.after(hidden)) / 2)


def _feed_forward(shape: Shape) -> nn.Module:
    width = shape.width
    inner_width = 4 * shape.width
    layers = nn.Linear(width, inner_width), nn.SiLU(), nn.Dropout(shape.dropout), nn.Linear(inner_width, width)
    return nn.Sequential(nn.LayerNorm(width), *layers)
