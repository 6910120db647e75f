"""A batch of acceptors in k2's ragged layout, held without k2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.splits import sizes_of as sizes_of
from gtc_k2.graphs.core.splits import splits_of as splits_of
from gtc_k2.graphs.core.splits import spread as spread
from gtc_k2.native.jit import kernel

MAX_BATCH_ARCS = 2**28

Structure = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def take(scores: torch.Tensor, indexes: np.ndarray) -> torch.Tensor:
    """``scores[indexes]``, at a fraction of torch's overhead when no gradient is needed."""
    if scores.requires_grad or not scores.is_cpu:
        return scores[torch.from_numpy(indexes).long()]
    return torch.from_numpy(scores.numpy().take(indexes))


@dataclass(eq=False)
class RaggedArcs:
    """A batch of weighted acceptors, as flat arrays of arcs.

    Each graph starts in its state 0 and ends in its last state, which only `FINAL` arcs enter.

    Attributes:
        state_splits: ``[graphs + 1]``, where each graph's states begin.
        arc_splits: ``[states + 1]``, where each state's leaving arcs begin.
        destinations: ``[arcs]``, numbered within the arc's graph.
        labels: ``[arcs]``. These four are int32 arrays.
        scores: ``[arcs]``, a tensor of log weights, which may require a gradient.
    """

    state_splits: np.ndarray
    arc_splits: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    scores: torch.Tensor

    def __len__(self) -> int:
        return len(self.state_splits) - 1

    def __getstate__(self) -> dict[str, Any]:
        self.check_detached("pickled or copied")
        return self.__dict__

    @property
    def num_arcs(self) -> int:
        """The number of arcs in all graphs."""
        return len(self.labels)

    def weights(self) -> np.ndarray:
        """The scores' values, the way kernels take them."""
        return np.ascontiguousarray(self.scores.numpy(force=True), np.float64)

    def check_detached(self, action: str) -> None:
        """Refuse an ``action`` that would lose the scores' gradient."""
        if self.scores.requires_grad:
            raise ValueError(
                f"a graph whose weights require a gradient cannot be {action}, which would cut it off from them"
            )

    def structure(self) -> Structure:
        """The four arrays, the way kernels take them."""
        return self.state_splits, self.arc_splits, self.destinations, self.labels

    def check_layout(self) -> None:
        """Refuse arrays that are no valid batch. Kernels trust them, so those from outside must pass this first."""
        typed = all(getattr(array, "dtype", None) == np.int32 and array.ndim == 1 for array in self.structure())
        if not (typed and self.scores.shape == self.labels.shape and _is_well_formed(*self.structure())):
            raise ValueError("the graphs' arrays are not a valid ragged layout; make them with GraphBatch.build")

    def sources(self) -> np.ndarray:
        """Each arc's source state, numbered within its graph."""
        states = np.arange(self.state_splits[-1]) - self.state_splits[:-1].repeat(sizes_of(self.state_splits))
        return states.repeat(sizes_of(self.arc_splits))

    def arc_counts(self) -> np.ndarray:
        """Each graph's number of arcs."""
        return sizes_of(self.arc_splits[self.state_splits])

    def arc_graphs(self) -> np.ndarray:
        """Each arc's graph."""
        return np.repeat(np.arange(len(self)), self.arc_counts())

    def rows(self) -> list[tuple[int, int, int, float]]:
        """Each arc's source, destination, label and score."""
        columns = self.sources(), self.destinations, self.labels, self.scores
        return list(zip(*(column.tolist() for column in columns), strict=True))

    def select(self, graphs: np.ndarray) -> "RaggedArcs":
        """The listed graphs, in that order."""
        sizes = sizes_of(self.state_splits)[graphs]
        _, states = spread(self.state_splits[graphs], sizes)
        degrees = sizes_of(self.arc_splits)[states]
        _, arcs = spread(self.arc_splits[states], degrees)
        return RaggedArcs(
            splits_of(sizes), splits_of(degrees), self.destinations[arcs], self.labels[arcs], take(self.scores, arcs)
        )


def from_arc_list(
    states: int, sources: np.ndarray, destinations: np.ndarray, labels: np.ndarray, scores: torch.Tensor
) -> RaggedArcs:
    """One graph from arcs in any order. ``states`` leaves out the final state, which `FINAL` arcs are led to."""
    destinations = np.where(labels == FINAL, states, destinations)
    if (sources[1:] < sources[:-1]).any():
        order = np.argsort(sources, kind="stable")
        destinations, labels, scores = destinations[order], labels[order], take(scores, order)
    arc_splits = splits_of(np.bincount(sources, minlength=states + 1))
    return RaggedArcs(
        np.array([0, states + 1], np.int32), arc_splits, destinations.astype(np.int32), labels.astype(np.int32), scores
    )


def chains(tokens: np.ndarray, lengths: np.ndarray, stride: int = 0, classes: int = 2**31) -> RaggedArcs:
    """A linear graph for each transcript. The int64 ``tokens`` lie end to end, or ``stride`` apart."""
    *structure, scores, item, label = _chains(tokens, lengths, stride, classes)
    if item >= 0:
        raise ValueError(f"item {item} has label {label}, but the classes go from 0 to {classes - 1}")
    state_splits, arc_splits, destinations, labels = structure
    return RaggedArcs(state_splits, arc_splits, destinations, labels, torch.from_numpy(scores))


def concatenate(batches: Sequence[RaggedArcs]) -> RaggedArcs:
    """The graphs of several batches as one batch."""
    if len(batches) == 1:
        return batches[0]
    if not batches:
        return chains(np.zeros(0, np.int64), np.zeros(0, np.int64))
    check_batch_size(sum(batch.num_arcs for batch in batches))
    return RaggedArcs(
        splits_of(np.concatenate([sizes_of(batch.state_splits) for batch in batches])),
        splits_of(np.concatenate([sizes_of(batch.arc_splits) for batch in batches])),
        np.concatenate([batch.destinations for batch in batches]),
        np.concatenate([batch.labels for batch in batches]),
        torch.cat([batch.scores.to("cpu", torch.float64) for batch in batches]),
    )


def check_batch_size(arcs: int) -> None:
    """Refuse a batch of more than `MAX_BATCH_ARCS` arcs."""
    if arcs > MAX_BATCH_ARCS:
        raise ValueError(f"the batch needs {arcs:,} arcs, and the limit is {MAX_BATCH_ARCS:,}; use smaller batches")


@kernel
def _chains(
    tokens: np.ndarray, lengths: np.ndarray, stride: int, classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int]:
    """The structure and the scores, then an item with a label that is no class (or -1), and that label."""
    graphs = arcs = len(lengths)
    for length in lengths:
        arcs += length
    state_splits, arc_splits = np.empty(graphs + 1, np.int32), np.empty(arcs + graphs + 1, np.int32)
    destinations, labels = np.empty(arcs, np.int32), np.empty(arcs, np.int32)
    arc = 0
    bad_item = -1
    bad_label = 0
    for graph in range(graphs):
        state_splits[graph] = arc + graph
        first = graph * stride if stride else arc - graph
        for position in range(lengths[graph] + 1):
            label = FINAL
            if position < lengths[graph]:
                label = tokens[first + position]
                if bad_item < 0 and not 0 <= label < classes:
                    bad_item, bad_label = graph, label
            arc_splits[arc + graph], destinations[arc], labels[arc] = arc, position + 1, label
            arc += 1
        arc_splits[arc + graph] = arc
    state_splits[graphs], arc_splits[arcs + graphs] = arcs + graphs, arcs
    return state_splits, arc_splits, destinations, labels, np.zeros(arcs), bad_item, bad_label


@kernel
def _is_well_formed(
    state_splits: np.ndarray, arc_splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray
) -> bool:
    if len(destinations) != len(labels) or len(arc_splits) == 0 or len(state_splits) == 0:
        return False
    for splits, total in ((state_splits, len(arc_splits) - 1), (arc_splits, len(labels))):
        if splits[0] != 0 or splits[-1] != total:
            return False
        for row in range(len(splits) - 1):
            if splits[row] > splits[row + 1]:
                return False
    faults = 0
    for graph in range(len(state_splits) - 1):
        start, end = state_splits[graph], state_splits[graph + 1]
        final = end - start - 1
        arcs = slice(arc_splits[start], arc_splits[end])
        graph_destinations, graph_labels = destinations[arcs], labels[arcs]
        for arc in range(len(graph_labels)):
            state = graph_destinations[arc]
            faults += (state < 0) | (state > final) | ((state == final) != (graph_labels[arc] == FINAL))
        faults += end > start and arc_splits[end - 1] != arc_splits[end]
    return faults == 0
