"""An acoustic model of depthwise convolutions, for an open vocabulary and hours of speech on a CPU."""

import torch
from torch import nn

from gtc_k2.models.config import Shape

_STEM_CHANNELS = 32
_FRAME_MULTIPLE = 32  # few distinct shapes let the convolution library reuse its plans


class DepthwiseModel(nn.Module):
    """Convolutions over time and frequency that subsample, then a stack of the Conformer's convolution modules.

    Halfway up, the model predicts the classes once already, and the upper half reads that prediction (self-conditioned
    CTC; Nozaki and Komatsu, 2021). A loss on it helps the lower half to find the alignment.
    """

    def __init__(self, shape: Shape, filters: int, classes: int) -> None:
        super().__init__()
        self.subsampling = 2**shape.halvings
        self.stem = _Stem(filters, shape)
        self.blocks = nn.ModuleList(_Block(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)
        self.output = nn.Linear(shape.width, classes)
        self.conditioning = nn.Linear(classes, shape.width)

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights that mix channels, but for those of the output layer."""
        weights = (weight for weight in self.parameters() if weight is not self.output.weight)
        return [weight for weight in weights if weight.dim() > 1 and weight.shape[1] > 1]

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Zero-padded ``[batch, frames, filters]`` to ``[batch, fewer frames, classes]`` logits and lengths.

        In training, the logits of the middle layer follow.
        """
        frames = features.shape[1]
        hidden, lengths = self.stem(nn.functional.pad(features, (0, 0, 0, -frames % _FRAME_MULTIPLE)), lengths)
        mask = _mask(lengths, hidden.shape[1])[:, :, None]
        middle = len(self.blocks) // 2
        for block in self.blocks[:middle]:
            hidden = block(hidden, mask)
        intermediate = self.output(self.norm(hidden))
        hidden = hidden + self.conditioning(intermediate.softmax(2))
        for block in self.blocks[middle:]:
            hidden = block(hidden, mask)
        output_frames = -(-frames // self.subsampling)
        logits = self.output(self.norm(hidden[:, :output_frames]))
        return (logits, lengths, intermediate[:, :output_frames]) if self.training else (logits, lengths)


class _Stem(nn.Module):
    """3 by 3 convolutions, which share weights across frequencies and so across voices. Channels lie last in memory."""

    def __init__(self, filters: int, shape: Shape) -> None:
        super().__init__()
        # As a product with patches, the first layer is several times faster than a convolution of one channel.
        self.first = nn.Linear(9, _STEM_CHANNELS // 2)
        self._strides = [2 if number < shape.halvings else 1 for number in range(1, max(shape.halvings, 3))]
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(
                    _STEM_CHANNELS // (1 if index else 2), _STEM_CHANNELS, 3, (stride, 1 if index else 2), 1, bias=False
                ),
                nn.BatchNorm2d(_STEM_CHANNELS),
                nn.ReLU(inplace=True),
            )
            for index, stride in enumerate(self._strides)
        )
        self.projection = nn.Sequential(
            nn.Linear(_STEM_CHANNELS * -(-filters // 4), shape.width), nn.LayerNorm(shape.width)
        )

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        patches = nn.functional.pad(features, (1, 1, 1, 1)).unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        hidden = self.first(patches).relu().permute(0, 3, 1, 2)
        lengths = (lengths + 1) // 2
        for layer, stride in zip(self.layers, self._strides, strict=True):
            hidden = layer(hidden * _mask(lengths, hidden.shape[2])[:, None, :, None])
            lengths = (lengths + stride - 1) // stride
        linear, norm = self.projection
        projected = linear(hidden.permute(0, 2, 3, 1).flatten(2))
        return norm(projected.to(features.dtype)), lengths  # under autocast, norms want full precision


class _Block(nn.Module):
    """A residual convolution module: a gated linear unit, a depthwise convolution over time, and a linear layer."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        # In two dimensions with the channels last, this takes a fifth of Conv1d's time on a CPU.
        depthwise = nn.Conv2d(width, width, (shape.kernel, 1), padding=(shape.kernel // 2, 0), groups=width, bias=False)
        self.depthwise = nn.Sequential(depthwise, nn.BatchNorm2d(width), nn.SiLU())
        self.mix = nn.Sequential(nn.Linear(width, width), nn.Dropout(shape.dropout))

    def forward(self, hidden: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        gated = (self.gate(hidden) * mask)[:, :, None].permute(0, 3, 1, 2)
        return hidden + self.mix(self.depthwise(gated).permute(0, 2, 3, 1)[:, :, 0])


def _mask(lengths: torch.Tensor, frames: int) -> torch.Tensor:
    """``[batch, frames]``, 0 in the padding, so that an utterance decodes the same in any batch."""
    return (torch.arange(frames, device=lengths.device) < lengths[:, None]).float()
