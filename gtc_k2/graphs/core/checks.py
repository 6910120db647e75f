"""Checks on the transcripts and scores that graphs are built from."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gtc_k2.graphs.core.labels import MAX_LABEL
from gtc_k2.graphs.core.weights import Numbers, Scores, as_array, as_numbers, as_weights, is_tensor

if TYPE_CHECKING:
    import torch

Tokens = Sequence[int] | Numbers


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
    listed = tokens.tolist() if isinstance(tokens, np.ndarray) or is_tensor(tokens) else tokens
    if isinstance(listed, (str, bytes)) or not isinstance(listed, Sequence):
        raise ValueError(f"{owner} must be a list of tokens, not the {type(listed).__name__} {listed!r:.40}")
    return listed


def log_weights(count: int, scores: Scores | None, scale: float) -> Numbers:
    """``log_softmax(scale * scores)`` for ``count`` transcripts, which weigh the same without scores."""
    if count == 0:
        raise ValueError("at least one transcript is needed; [[]] is the empty transcript")
    if not 0 <= scale < math.inf:
        raise ValueError(f"scale must be a finite number, 0 or more, not {scale}")
    if scores is None:
        return np.full(count, -math.log(count))
    values = as_weights(scores) if is_tensor(scale) else as_numbers(scores)
    if values.shape != (count,):
        raise ValueError(f"there are {count} transcripts, but the scores have shape {tuple(values.shape)}")
    detached = as_array(values)
    if not detached.max() < math.inf:
        index = int(np.argmin(detached < math.inf))
        raise ValueError(f"transcript {index} has the score {detached[index]}")
    if detached.max() == -math.inf:
        raise ValueError("every transcript has the score -inf")
    if isinstance(values, np.ndarray):
        shifted = (values - values.max()) * scale if scale else np.where(values == -math.inf, -math.inf, 0.0)
        return shifted - math.log(np.exp(shifted).sum())
    scaled = values * scale if scale else (values * 0).masked_fill(values == -math.inf, -math.inf)
    return scaled.log_softmax(0)


def checked_weights(weights: Scores, owner: Callable[[int], str]) -> "torch.Tensor":
    """`as_weights`, refusing NaN and +inf. ``owner`` names an entry in errors."""
    values = as_weights(weights)
    is_valid = values.detach().numpy() < math.inf
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ValueError(f"{owner(index)} has the log weight {values[index].item()}")
    return values
