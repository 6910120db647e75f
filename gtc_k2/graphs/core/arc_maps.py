"""Values that follow an arc map, in which -1 stands for an arc that copies none."""

import numpy as np
import torch

from gtc_k2.graphs.core.ragged import take


def follow(labels: np.ndarray, arc_map: np.ndarray, missing: int) -> np.ndarray:
    """``labels[arc_map]``, with ``missing`` for -1."""
    if len(labels) == 0:
        return np.full(len(arc_map), missing, labels.dtype)
    followed = labels[arc_map]
    followed[arc_map < 0] = missing
    return followed


def take_or_zero(scores: torch.Tensor, arc_map: np.ndarray) -> torch.Tensor:
    """``scores[arc_map]``, with 0 for -1."""
    if scores.requires_grad:
        return take(torch.nn.functional.pad(scores, (0, 1)), arc_map)
    return torch.from_numpy(follow(scores.numpy(), arc_map, 0))
