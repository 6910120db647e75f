"""Keeps a teacher's tokens about as frequent as they are in the transcripts.

A model that learns from its own output hears common tokens ever more often, and rare ones ever less.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch

from gtc_k2.experiment.process_group import process_group

_WINDOW = 40  # recent tokens that are counted, for each class
_PRIOR_COUNT = 6  # added to both counts, so that chance in a rare token's moves nothing
_MOST_SHARE = 0.2  # of the window, that one step replaces


class PriorCorrection(torch.nn.Module):
    """A module, so that checkpoints hold its counts."""

    wanted: torch.Tensor
    heard: torch.Tensor

    def __init__(self, transcripts: Iterable[Sequence[int]], classes: int, strength: float) -> None:
        super().__init__()
        self._classes, self._window, self._fresh = classes, _WINDOW * classes, np.zeros(classes)
        counts = torch.from_numpy(self._counted(transcripts))
        self._strength = strength if counts.any() else 0.0
        self.register_buffer("wanted", counts * self._window / counts.sum().clamp(min=1))
        self.register_buffer("heard", self.wanted.clone())

    def bias(self) -> torch.Tensor:
        """``[classes]``, to add to log probabilities. The blank's is 0."""
        return (self._strength * ((self.wanted + _PRIOR_COUNT) / (self.heard + _PRIOR_COUNT)).log()).float()

    def count(self, hypotheses: Iterable[Sequence[int]]) -> None:
        self._fresh += self._counted(hypotheses)

    def update(self) -> None:
        """Take in what all processes have counted since the last call."""
        fresh = torch.tensor(process_group().all_reduce(self._fresh.tolist()), dtype=torch.float64)
        self._fresh[:] = 0
        if total := float(fresh.sum()):
            self.heard.lerp_(fresh * self._window / total, min(total / self._window, _MOST_SHARE))

    def _counted(self, transcripts: Iterable[Sequence[int]]) -> np.ndarray:
        return np.bincount(np.fromiter(chain.from_iterable(transcripts), int), minlength=self._classes).astype(float)
