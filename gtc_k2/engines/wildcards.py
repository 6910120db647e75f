"""Columns of scores for wildcards, derived from the classes so that a wildcard is one arc."""

import math

import numpy as np
import torch

from gtc_k2.engines.inputs import check_blank, to_device_of, without_padding
from gtc_k2.graphs.core.labels import ANY_FRAME, ANY_FRAME_EXCEPT, GARBAGE, PAUSE, RESERVED, WILDCARD
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.semiring import log_add, log_sum


def has_wildcards(graphs: RaggedArcs) -> bool:
    """Whether any arc has a reserved label, which reads a derived column."""
    return bool(graphs.labels.max(initial=0) >= RESERVED)


def with_derived_columns(
    scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray, blank: int | None, from_logits: bool
) -> tuple[torch.Tensor, np.ndarray]:
    """Log probabilities with each item's derived columns behind the classes, and labels that read them."""
    batch, _, classes = scores.shape
    check_blank(blank, classes)
    arcs = np.flatnonzero(graphs.labels >= RESERVED)
    keys, pairs = np.unique(graphs.arc_graphs()[arcs] << 32 | graphs.labels[arcs], return_inverse=True)
    items = keys >> 32
    columns = np.arange(len(keys)) - np.searchsorted(items, items)
    wanted = np.full((batch, columns.max() + 1), WILDCARD)
    wanted[items, columns] = keys & 0xFFFFFFFF
    labels = graphs.labels.copy()
    labels[arcs] = classes + columns[pairs]

    values = without_padding(scores.to(torch.promote_types(scores.dtype, torch.float32)), lengths)
    values = values.log_softmax(2) if from_logits else values
    # A NaN in a class that no graph reads must not reach other items' gradients through these columns.
    idle = ~np.isin(np.arange(batch), items)
    read = values.masked_fill(to_device_of(values, idle)[:, None, None], 0.0) if idle.any() else values
    return torch.cat([values, _derived(read, wanted, blank)], 2), labels


def _derived(scores: torch.Tensor, reserved: np.ndarray, blank: int | None) -> torch.Tensor:
    """``[batch, frames, columns]`` for the ``[batch, columns]`` labels ``reserved``."""
    wanted = to_device_of(scores, reserved)[:, None, :]
    tokens = scores
    blank_score = torch.full_like(scores[:, :, :1], -math.inf)
    if blank is not None:
        tokens = scores.index_fill(2, to_device_of(scores, np.array([blank], np.int64)), -math.inf)
        blank_score = scores[:, :, blank, None]
    non_blank = log_sum(tokens)[:, :, None]
    derived = torch.where(wanted == ANY_FRAME, non_blank, log_add(non_blank, blank_score))
    derived = torch.where(wanted == PAUSE, blank_score, derived)
    token_count = max(scores.shape[2] - (blank is not None), 1)
    derived = torch.where(wanted == GARBAGE, non_blank - math.log(token_count), derived)
    if reserved.max() < ANY_FRAME_EXCEPT:
        return derived
    # Taking a token from the sum cancels when that token holds nearly all of it, so the best is left out instead.
    left_out = (wanted - ANY_FRAME_EXCEPT).clamp(min=0).expand_as(derived)
    best = tokens.argmax(2, keepdim=True)
    without_best = log_sum(tokens.scatter(2, best, -math.inf))[:, :, None]
    shares = tokens.gather(2, left_out) - non_blank
    shares = shares.masked_fill((left_out == best) | (non_blank == -math.inf), -math.inf)
    without = torch.where(left_out == best, without_best, non_blank + torch.log1p(-shares.exp()))
    return torch.where(wanted >= ANY_FRAME_EXCEPT, without, derived)
