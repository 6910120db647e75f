"""Prior correction, which keeps a teacher's tokens about as frequent as they are in the transcripts.

Without it, a model that learns from its own output emits common tokens ever more often, and rare ones ever less.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch

from gtc_k2.experiment.process_group import process_group

_WINDOW = 40  # recent tokens that are counted, for each class
_PRIOR_COUNT = 6  # added to both counts, so that the chance count of a rare token has little effect
_MAX_UPDATE_SHARE = 0.2  # the largest share of the window that one step replaces


class PriorCorrection(torch.nn.Module):
    """A bias on each token: ``strength`` times the log ratio of its counts in transcripts and in hypotheses."""

    # Token counts per window, in the transcripts and in the teacher's recent output. Checkpoints store these names.
    wanted: torch.Tensor
    heard: torch.Tensor

    def __init__(self, transcripts: Iterable[Sequence[int]], classes: int, strength: float) -> None:
        super().__init__()
        self._classes = classes
        self._window = _WINDOW * classes
        self._new_counts = np.zeros(classes)
        counts = torch.from_numpy(self._token_counts(transcripts))
        self._strength = strength if counts.any() else 0.0
        self.register_buffer("wanted", counts * self._window / counts.sum().clamp(min=1))
        self.register_buffer("heard", self.wanted.clone())

    def bias(self) -> torch.Tensor:
        """The ``[classes]`` values to add to log probabilities. The blank's is 0."""
        return (self._strength * ((self.wanted + _PRIOR_COUNT) / (self.heard + _PRIOR_COUNT)).log()).float()

    def count(self, hypotheses: Iterable[Sequence[int]]) -> None:
        """Count the tokens of the teacher's best hypotheses, for the next `update`."""
        self._new_counts += self._token_counts(hypotheses)

    def update(self) -> None:
        """Move the window towards what all ranks have counted since the last call."""
        new_counts = torch.tensor(process_group().all_reduce(self._new_counts.tolist()), dtype=torch.float64)
        self._new_counts[:] = 0
        if total := float(new_counts.sum()):
            self.heard.lerp_(new_counts * self._window / total, min(total / self._window, _MAX_UPDATE_SHARE))

    def _token_counts(self, transcripts: Iterable[Sequence[int]]) -> np.ndarray:
        return np.bincount(np.fromiter(chain.from_iterable(transcripts), int), minlength=self._classes).astype(float)
