"""Checks on the transcripts and scores that graphs are built from."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gtc_k2.graphs.core.labels import MAX_LABEL

Weight = float | torch.Tensor
Scores = Sequence[Weight] | torch.Tensor | np.ndarray  # one number for each transcript, arc or candidate
Tokens = Sequence[int] | torch.Tensor | np.ndarray


def token_id(token: Any, owner: str) -> int:
    """One token as an integer id. ``owner`` names its transcript or arc in errors."""
    try:
        value = operator.index(token)
    except TypeError:
        raise ValueError(f"{owner} has the token {token!r}; graphs need integer token ids") from None
    if not 0 <= value <= MAX_LABEL:
        raise ValueError(f"{owner} has label {value}; token ids go from 0 to {MAX_LABEL}")
    return value


def token_ids(tokens: object, owner: str) -> np.ndarray:
    """A transcript as int64 ids. ``owner`` names it in errors."""
    listed = as_list(tokens, owner)
    try:
        ids = np.fromiter(map(operator.index, listed), np.int64, len(listed))
        if ids.view(np.uint64).max(initial=0) <= MAX_LABEL:
            return ids
    except (TypeError, OverflowError):
        pass  # the slow route below names the token
    return np.array([token_id(token, owner) for token in listed], np.int64)


def as_list(tokens: object, owner: str) -> Sequence[Any]:
    """A list, tuple, array or tensor of tokens as a sequence. A string is refused, since it is not yet split."""
    listed = tokens.tolist() if isinstance(tokens, (torch.Tensor, np.ndarray)) else tokens
    if isinstance(listed, (str, bytes)) or not isinstance(listed, Sequence):
        raise ValueError(f"{owner} must be a list of tokens, not the {type(listed).__name__} {listed!r:.40}")
    return listed


def log_weights(count: int, scores: Scores | None, scale: float) -> torch.Tensor:
    """``log_softmax(scale * scores)`` for ``count`` transcripts, which weigh the same without scores."""
    if count == 0:
        raise ValueError("at least one transcript is needed; [[]] is the empty transcript")
    if not 0 <= scale < math.inf:
        raise ValueError(f"scale must be a finite number, 0 or more, not {scale}")
    if scores is None:
        return torch.from_numpy(np.full(count, -math.log(count)))
    values = as_weights(scores)
    if values.shape != (count,):
        raise ValueError(f"there are {count} transcripts, but the scores have shape {tuple(values.shape)}")
    detached = values.numpy(force=True)
    if not detached.max() < math.inf:
        index = int(np.argmin(detached < math.inf))
        raise ValueError(f"transcript {index} has the score {detached[index]}")
    if detached.max() == -math.inf:
        raise ValueError("every transcript has the score -inf")
    scaled = values * scale if scale else (values * 0).masked_fill(values == -math.inf, -math.inf)
    return scaled.log_softmax(0)


def checked_weights(weights: Scores, owner: Callable[[int], str]) -> torch.Tensor:
    """`as_weights`, refusing NaN and +inf. ``owner`` names an entry in errors."""
    values = as_weights(weights)
    is_valid = values.detach().numpy() < math.inf
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(f"{owner(index)} has the log weight {values[index].item()}")
    return values


def as_weights(weights: Scores) -> torch.Tensor:
    """Numbers, tensors or a mixture as one float64 tensor, through which gradients flow."""
    if isinstance(weights, torch.Tensor):
        return weights.to("cpu", torch.float64)
    if any(isinstance(weight, torch.Tensor) for weight in weights):
        return torch.stack([torch.as_tensor(w, dtype=torch.float64, device="cpu").reshape(()) for w in weights])
    return torch.from_numpy(np.array(weights, np.float64))
