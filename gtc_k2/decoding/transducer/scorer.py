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

    def __call__(
        self, items: np.ndarray, frames: np.ndarray | int, contexts: np.ndarray, repeats: int = 1
    ) -> np.ndarray:
        """The ``[rows, classes]`` log probabilities at these items' frames. Each context serves ``repeats`` rows."""
        predicted = self.predictor(self._tensor(contexts))
        if isinstance(frames, int):
            encoded = self.encoded[:, frames].index_select(0, self._tensor(items))
        else:
            encoded = self.encoded[self._tensor(items), self._tensor(frames)]
        logits = self.joiner(encoded, predicted.repeat_interleave(repeats, 0) if repeats > 1 else predicted)
        if self.classes is None:
            self.classes = logits.shape[-1]
            check_blank(self.blank, self.classes)
            if self.grammar is not None:
                self.grammar.check_tokens(self.classes, self.blank)
        if logits.shape != (len(items), self.classes):
            raise ValueError(f"the joiner must return [{len(items)}, classes] logits, not {list(logits.shape)}")
        return logits.log_softmax(1, dtype=torch.float32).cpu().contiguous().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.encoded.device)
