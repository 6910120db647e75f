"""Sequences drawn from one trimmed graph in proportion to their weights. ``k2.random_paths`` refuses cycles."""

import numpy as np
import torch

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.queries.path_sums import normalized_scores
from gtc_k2.native.jit import kernel

MAX_SAMPLED_ARCS = 50_000_000


def sample_sequences(graph: RaggedArcs, count: int, generator: torch.Generator | None) -> list[np.ndarray]:
    """The labels of ``count`` independent paths, without their epsilons."""
    with torch.no_grad():
        probabilities = np.exp(normalized_scores(graph).numpy())
    cumulative = np.append(0.0, probabilities.cumsum())
    seed = int(torch.randint(2**31, (), generator=generator))
    labels, ends = _walks(*graph.structure()[1:], cumulative, min(count, MAX_SAMPLED_ARCS + 1), seed)
    if len(ends) < count:
        raise ValueError(f"{count:,} samples take more than {MAX_SAMPLED_ARCS:,} arcs; ask for fewer")
    return np.split(labels, ends)[:-1]


@kernel
def _walks(
    splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray, cumulative: np.ndarray, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The labels of the walks end to end, and where each ends. Arc ``k`` spans ``cumulative[k]`` to the next."""
    np.random.seed(seed)  # Numba's own generator, not NumPy's
    tokens = [0][:0]
    ends = [0][:0]
    state = steps = 0
    while len(ends) < count and steps < MAX_SAMPLED_ARCS:
        low, high = splits[state], splits[state + 1]
        draw = cumulative[low] + np.random.random() * (cumulative[high] - cumulative[low])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if cumulative[middle] <= draw else (low, middle)
        steps += 1
        state = 0 if labels[low] == FINAL else destinations[low]
        if labels[low] == FINAL:
            ends.append(len(tokens))
        elif labels[low] >= 0:
            tokens.append(labels[low])
    return np.array(tokens), np.array(ends)
