"""What searches take and return."""

from dataclasses import dataclass

import numpy as np
import torch

from gtc_k2.engines.inputs import Lengths, check_blank, frame_counts


@dataclass(frozen=True)
class Hypothesis:
    """A token sequence and its log probability. Under a `Grammar`, also its words and their part of the score.

    From `transducer_search`, ``frames`` has the frame at which each token was emitted.
    """

    tokens: list[int]
    score: float
    words: list[str] | None = None
    grammar_score: float = 0.0
    frames: list[int] | None = None


def search_inputs(
    log_probs: torch.Tensor, input_lengths: Lengths | None, blank: int | None
) -> tuple[torch.Tensor, np.ndarray]:
    """Checked scores in at least single precision, and the lengths."""
    lengths = frame_counts(log_probs, input_lengths)
    check_blank(blank, log_probs.shape[2])
    return log_probs.detach().to(torch.promote_types(log_probs.dtype, torch.float32)), lengths


def invalid_score(item: int) -> ValueError:
    """The error for an item whose scores cannot be searched."""
    return ValueError(f"item {item} has a score of NaN or +inf")
