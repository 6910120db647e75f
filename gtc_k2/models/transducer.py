"""A transducer: any acoustic model as its encoder, a stateless predictor, and a joiner."""

import math

import torch
from torch import nn

from gtc_k2.models.config import TransducerConfig

_EMBEDDING_SCALE = 0.3


class Transducer(nn.Module):
    """A transducer that emits one token or the blank, which is class 0, at each frame.

    ``auxiliary`` scores the classes from the encoder alone. Only training uses it.
    """

    def __init__(self, encoder: nn.Module, config: TransducerConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.config = config
        self.subsampling = encoder.subsampling
        self.encoder = encoder
        self.predictor = _Predictor(classes, config, dropout)
        self.output = nn.Linear(config.width, classes)
        self.auxiliary = nn.Linear(config.width, classes)
        with torch.no_grad():  # most frames are blank, so the model starts there
            self.output.bias[0] = self.auxiliary.bias[0] = math.log(classes) + 1.5

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Padded ``[batch, frames, filters]`` to the encoder's ``[batch, fewer frames, width]`` and their lengths."""
        encoded, lengths, *_ = self.encoder(features, lengths)
        return encoded, lengths

    def join(self, encoded: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        """The logits for outputs of the encoder and the predictor, which are broadcast against each other."""
        return self.output((encoded + predicted).relu_())


class _Predictor(nn.Module):
    """Maps ``[..., context]`` tokens to ``[..., width]``, as the sum of an embedding for each token and position."""

    def __init__(self, classes: int, config: TransducerConfig, dropout: float) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList(nn.Embedding(classes, config.width) for _ in range(config.context))
        self.dropout = nn.Dropout(dropout)
        for weight in self.parameters():
            nn.init.normal_(weight, std=_EMBEDDING_SCALE)

    def forward(self, contexts: torch.Tensor) -> torch.Tensor:
        first, *others = (table(tokens) for table, tokens in zip(self.embeddings, contexts.unbind(-1), strict=True))
        return self.dropout(sum(others, first))
