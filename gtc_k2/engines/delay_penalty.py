"""The delay penalty of streaming models, as a job that any engine takes.

In an utterance of ``T`` frames, a path whose tokens start at the frames ``t_i`` gains

    penalty * sum over i of (T // 2 - t_i)
"""

from dataclasses import replace

import numpy as np
import torch

from gtc_k2.engines.inputs import to_device_of, without_padding
from gtc_k2.engines.job import Job, result_type
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import Structure
from gtc_k2.native.jit import kernel


def with_delay_penalty(scores: torch.Tensor, job: Job, starts: np.ndarray, penalty: float) -> tuple[torch.Tensor, Job]:
    """The batch-first scores and the job with the penalty. ``starts`` tells which arcs start a token."""
    gains, has_counts = _arc_gains(job.graphs.structure(), starts, job.lengths)
    if not has_counts:
        return _with_penalised_columns(scores, job, starts, penalty)
    weights = job.graphs.scores.cpu() + torch.from_numpy(penalty * gains)
    return scores, replace(job, graphs=replace(job.graphs, scores=weights))


@kernel
def _arc_gains(graphs: Structure, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, bool]:
    """The sum as fixed weights on arcs, which cost the engines nothing, and whether the graphs allow that.

    They do if all paths into a state have the same count of tokens, as those of a transcript do. A token is counted
    in each of the ``T - t_i`` frames from its start, so::

        gain(arc) = count(its destination) - (T - T // 2 if it starts a token)
    """
    state_splits, arc_splits, destinations, labels = graphs
    gains = np.zeros(len(labels))
    counts = np.full(len(arc_splits), -1)
    for item in range(len(lengths)):
        first = state_splits[item]
        counts[first] = 0
        for state in range(first, state_splits[item + 1]):
            for arc in range(arc_splits[state], arc_splits[state + 1]):
                if labels[arc] == FINAL:
                    continue
                destination = first + destinations[arc]
                count = counts[state] + starts[arc]
                if counts[state] < 0 or 0 <= counts[destination] != count:
                    return gains, False
                counts[destination] = count
                gains[arc] = count - starts[arc] * (lengths[item] - lengths[item] // 2)
    return gains, True


def _with_penalised_columns(
    scores: torch.Tensor, job: Job, starts: np.ndarray, penalty: float
) -> tuple[torch.Tensor, Job]:
    """For any graph: an arc that starts a token reads a copy of its class's column, plus ``penalty * (T // 2 - t)``.

    An item gets only the columns that its graph reads, which are few of a large vocabulary's.
    """
    graphs = job.graphs
    batch, frames, classes = scores.shape
    arcs = np.flatnonzero(graphs.labels != FINAL)
    items = graphs.arc_graphs()[arcs]
    keys = 2 * graphs.labels[arcs] + starts[arcs]
    is_read = np.zeros((batch, 2 * classes), bool)
    is_read[items, keys] = True
    labels = graphs.labels.copy()
    labels[arcs] = is_read.cumsum(1)[items, keys] - 1
    columns = np.argsort(~is_read, axis=1, kind="stable")[:, : is_read.sum(1).max()]

    dtype = result_type(scores.dtype)
    values = without_padding(scores.to(dtype), job.lengths).log_softmax(2) if job.from_logits else scores
    values = values.gather(2, to_device_of(scores, columns // 2)[:, None, :].expand(-1, frames, -1)).to(dtype)
    earliness = to_device_of(scores, job.lengths[:, None] // 2 - np.arange(frames)).to(dtype)
    is_start = to_device_of(scores, columns % 2).to(dtype)
    penalised = torch.addcmul(values, earliness[:, :, None], is_start[:, None, :], value=penalty)
    return penalised, replace(job, graphs=replace(graphs, labels=labels), from_logits=False)
