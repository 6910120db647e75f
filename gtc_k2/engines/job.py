"""What an engine is asked to compute."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from gtc_k2.graphs.core.ragged import RaggedArcs

Totals = TypeVar("Totals", np.ndarray, torch.Tensor)


@dataclass
class Job:
    """A checked batch, and how its losses are combined.

    An item's *total* is the log of its summed path weights. It is -inf, with a zero gradient, where the
    graph has no path. It is NaN, and so is its gradient, where an arc or any frame of one of the graph's
    classes scores NaN or +inf. Padding frames never count.

    The reduction is part of the job because for a small batch each extra autograd node costs as much as a
    tenth of the loss.
    """

    graphs: RaggedArcs
    lengths: np.ndarray
    factors: np.ndarray  # an item's loss is its total times this, which is negative
    summed: bool = False
    zero_infinity: bool = False
    from_logits: bool = False
    time_major: bool = False

    def losses(self, totals: Totals) -> Totals:
        """The reduced losses for float64 totals, given as an array or as a tensor."""
        if self.zero_infinity:
            totals = totals.copy() if isinstance(totals, np.ndarray) else totals.clone()
            totals[totals == -np.inf] = 0.0
        factors = self.factors if isinstance(totals, np.ndarray) else totals.new_tensor(self.factors)
        return totals.dot(factors) if self.summed else totals * factors


def result_type(dtype: torch.dtype) -> torch.dtype:
    """The type of the loss for scores of type ``dtype``: float32 at least, since a loss can overflow half precision."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def rounding_per_step(dtype: torch.dtype) -> float:
    """The most that rounding adds to a total of about 0, for each frame and once more for the final arc.

    A transcript that a model is sure of has a probability within rounding of 1, on either side, and a loss below 0
    breaks a caller's ``log`` or ``sqrt``. So every engine returns 0 for a total that is above 0 by no more than this,
    and keeps its gradient. Larger totals are real: weights, wildcards and unnormalised scores can all give them.
    """
    return 2.0**-36 if dtype == torch.float64 else 2.0**-21


Engine = Callable[[torch.Tensor, Job], torch.Tensor]
"""Returns `Job.losses` in the `result_type`, differentiable to the scores and to the graphs' scores."""

PathFinder = Callable[[torch.Tensor, RaggedArcs, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""Takes batch-first scores, graphs and lengths.

Returns each item's best score, which is -inf or NaN as a total is, and its frames' arcs, end to end.
"""
