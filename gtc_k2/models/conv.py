"""A small convolutional acoustic model that trains in minutes on a CPU."""

import torch
from torch import nn

from gtc_k2.models.config import Shape

_FRAME_MULTIPLE = 16


class ConvModel(nn.Module):
    """A convolutional acoustic model: ``halvings`` subsampling layers, then residual ones, all with batch norm."""

    def __init__(self, shape: Shape, filters: int, classes: int) -> None:
        super().__init__()
        self.subsampling = 2**shape.halvings
        self._spacing = shape.kernel // 2
        widths = [filters] + [shape.width] * (shape.halvings - 1)
        self.stem = nn.ModuleList(_layer(inputs, shape, stride=2) for inputs in widths)
        self.body = nn.ModuleList(_layer(shape.width, shape, stride=1) for _ in range(shape.layers))
        self.dropout = nn.Dropout(shape.dropout)
        self.output = nn.Linear(shape.width, classes)

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Padded ``[batch, frames, filters]`` to ``[batch, fewer frames, classes]`` logits and lengths.

        The utterances pass through end to end, since padding would be a third of the work. Zeros between them
        keep them apart, so that an utterance decodes the same in any batch.
        """
        output_lengths = (lengths + self.subsampling - 1) // self.subsampling
        ends = (output_lengths + self._spacing).cumsum(0)
        starts = ends - output_lengths - self._spacing
        # Few distinct shapes let the convolution library reuse its plans.
        total_frames = -(-int(ends[-1]) // _FRAME_MULTIPLE) * _FRAME_MULTIPLE * self.subsampling
        items, frames = (torch.arange(features.shape[1], device=lengths.device) < lengths[:, None]).nonzero().unbind(1)
        positions = starts[items] * self.subsampling + frames
        packed = features.new_zeros(total_frames, features.shape[2]).index_copy(0, positions, features[items, frames])
        hidden = packed.T[None]
        mask = features.new_zeros(total_frames).index_fill(0, positions, 1)
        for layer in self.stem:
            mask = mask[::2].contiguous()
            hidden = layer(hidden.contiguous()) * mask
        for layer in self.body:
            hidden = torch.addcmul(hidden, self.dropout(layer(hidden)), mask)
        logits = nn.functional.conv1d(hidden, self.output.weight[:, :, None], self.output.bias)[0].T
        output_frames = torch.arange(-(-features.shape[1] // self.subsampling), device=lengths.device)
        output_positions = starts[:, None] + output_frames
        padded_logits = logits.index_select(0, output_positions.clamp(max=len(logits) - 1).ravel())
        return padded_logits.view(*output_positions.shape, -1), output_lengths


def _layer(inputs: int, shape: Shape, stride: int) -> nn.Module:
    convolution = nn.Conv1d(inputs, shape.width, shape.kernel, stride, shape.kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(shape.width), nn.ReLU(inplace=True))
