"""Runs a transducer's predictor and joiner for a search, and checks what they return before a kernel reads it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.engines.inputs import check_blank

Predictor = Callable[[torch.Tensor], torch.Tensor]
Joiner = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass
class Scorer:
    """A transducer on one batch. The fields are the arguments of `transducer_search`."""

    encoded: torch.Tensor
    predictor: Predictor
    joiner: Joiner
    blank: int
    grammar: Grammar | None
    classes: int | None = None  # known after the first call

    def __post_init__(self) -> None:
        self._frames = self.encoded.flatten(0, 1)

    def predict(self, contexts: np.ndarray, rows: np.ndarray | None = None) -> torch.Tensor:
        """The predictor's output for ``[contexts, context]``, or these ``rows`` of it."""
        predicted = self.predictor(self._tensor(contexts))
        return predicted if rows is None else predicted.index_select(0, self._tensor(rows))

    def __call__(self, frames: np.ndarray, predicted: torch.Tensor) -> np.ndarray:
        """The ``[rows, classes]`` log probabilities at ``frames``, which are numbered through the padded batch."""
        logits = self.joiner(self._frames.index_select(0, self._tensor(frames)), predicted)
        if self.classes is None:
            self.classes = logits.shape[-1]
            check_blank(self.blank, self.classes)
            if self.grammar is not None:
                self.grammar.check_tokens(self.classes, self.blank)
        if logits.shape != (len(frames), self.classes):
            raise ValueError(f"the joiner must return [{len(frames)}, classes] logits, not {list(logits.shape)}")
        return logits.log_softmax(1, dtype=torch.float32).cpu().contiguous().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.encoded.device)
