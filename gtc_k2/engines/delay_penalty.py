"""The delay penalty of streaming models, as columns of scores that the arcs which start a token read."""

import numpy as np
import torch

from gtc_k2.engines.inputs import to_device_of, without_padding
from gtc_k2.engines.job import result_type
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs


def with_delay_penalty(
    scores: torch.Tensor, graphs: RaggedArcs, starts: np.ndarray, lengths: np.ndarray, penalty: float, from_logits: bool
) -> tuple[torch.Tensor, np.ndarray]:
    """Each item's columns of log probabilities, and the labels that read them. For an item of ``T`` frames::

        an arc that continues a token, or is blank, scores  y[t, label]
        an arc that ``starts`` a token scores               y[t, label] + penalty * (T // 2 - t)

    An item gets only the columns that its graph reads, which for a transcript are few of a large vocabulary's.
    """
    batch, frames, classes = scores.shape
    arcs = np.flatnonzero(graphs.labels != FINAL)
    items = graphs.arc_graphs()[arcs]
    keys = 2 * graphs.labels[arcs] + starts[arcs]
    is_read = np.zeros((batch, 2 * classes), bool)
    is_read[items, keys] = True
    labels = graphs.labels.copy()
    labels[arcs] = is_read.cumsum(1)[items, keys] - 1
    columns = np.argsort(~is_read, axis=1, kind="stable")[:, : is_read.sum(1).max(initial=1)]

    dtype = result_type(scores.dtype)
    values = without_padding(scores.to(dtype), lengths).log_softmax(2) if from_logits else scores
    values = values.gather(2, to_device_of(scores, columns // 2)[:, None, :].expand(-1, frames, -1)).to(dtype)
    earliness = to_device_of(scores, lengths[:, None] // 2 - np.arange(frames)).to(dtype)
    is_start = to_device_of(scores, columns % 2).to(dtype)
    return torch.addcmul(values, earliness[:, :, None], is_start[:, None, :], value=penalty), labels
