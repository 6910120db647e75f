"""A batch in the form that the kernels take: its graphs, its scores, and the plan of the work."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.engines.transcripts import Transcripts
from gtc_k2.graphs.algorithms.topology import ctc_topology, expand_arcs
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.traversal import full, group_by, one_graph
from gtc_k2.native.full_width import LANES
from gtc_k2.native.jit import helper, kernel

_COST_RANKS = 64
_EXPANDED = -1
_ARCS_PER_TOKEN = 5  # in the CTC topology


class GraphArrays(NamedTuple):
    """`RaggedArcs` with its scores as a float64 array. `Transcripts` also have a topology's blank and rules."""

    state_splits: np.ndarray
    arc_splits: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    blank: int  # _EXPANDED for frame graphs
    rules: np.ndarray


class FrameGraph(NamedTuple):
    """One item's graph, with its states and arcs counted from 0."""

    arc_splits: np.ndarray
    destinations: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class Scores(NamedTuple):
    """A batch's scores. Class ``k`` of frame ``t`` is ``values[item * item_stride + t * frame_stride + k]``."""

    values: np.ndarray
    item_stride: int
    frame_stride: int
    classes: int


class Frames(NamedTuple):
    """One item's scores. Class ``k`` of frame ``t`` is ``scores[first + t * stride + k]``."""

    scores: np.ndarray
    first: int
    stride: int
    length: int


class Plan(NamedTuple):
    """Which classes each item reads, and where its posteriors go. A *column* is an index into an item's classes."""

    lengths: np.ndarray
    classes: np.ndarray  # each graph's distinct labels, padded to whole vectors with copies of the first
    class_splits: np.ndarray  # by item
    posterior_splits: np.ndarray  # by item; an item's posteriors are [frames, columns]


def unnamed(*named_tuples: tuple) -> Iterator[tuple]:
    """Plain copies for a kernel's call, in which Numba would take 1 µs for each named tuple just to read its names."""
    return map(tuple, named_tuples)


def graph_arrays(graphs: RaggedArcs) -> GraphArrays:
    """The graphs for a kernel."""
    blank = graphs.blank if isinstance(graphs, Transcripts) else _EXPANDED
    return GraphArrays(*graphs.structure(), graphs.weights(), blank, ctc_topology(0).rules)  # any blank has these


@helper
def frame_graph(graphs: GraphArrays, item: int) -> FrameGraph:
    """One of a batch's graphs. A transcript's is built here, in the cache of the core that will read it."""
    graph = item_graph(graphs, item)
    if graphs.blank == _EXPANDED:
        return graph
    state_splits = full(2, 0)
    state_splits[1] = len(graph.arc_splits) - 1
    chain = state_splits, graph.arc_splits, graph.destinations, graph.labels
    return FrameGraph(*expand_arcs(chain, graph.weights, graphs.rules, graphs.blank, True)[1:5])


@helper
def item_graph(graphs: GraphArrays, item: int) -> FrameGraph:
    """One of a batch's graphs, as it is stored."""
    splits, first, end = one_graph(graphs.state_splits, graphs.arc_splits, item)
    return FrameGraph(splits, graphs.destinations[first:end], graphs.labels[first:end], graphs.weights[first:end])


def flat_scores(scores: torch.Tensor, time_major: bool) -> Scores:
    """A view of the memory under a tensor whose classes are contiguous."""
    strides = scores.stride()
    classes = scores.shape[2]
    if not scores.is_contiguous():
        extent = 1 + sum((size - 1) * stride for size, stride in zip(scores.shape, strides, strict=True))
        scores = scores.as_strided((extent,), (1,))
    return Scores(scores.numpy(force=True).ravel(), strides[time_major], strides[not time_major], classes)


def plan_batch(
    graphs: GraphArrays, lengths: np.ndarray, classes: int, from_logits: bool = False
) -> tuple[Plan, np.ndarray, int]:
    """The plan, the items with the costliest first, and the cost of them all in arcs times frames."""
    item_classes, class_splits, posterior_splits, order, cost = _plan_batch(
        graphs.state_splits, graphs.arc_splits, graphs.labels, graphs.blank, lengths, classes, from_logits
    )
    return Plan(lengths, item_classes, class_splits, posterior_splits), order, cost


@helper
def whole_vectors(count: int) -> int:
    """``count``, rounded up to a multiple of `LANES`."""
    return (count + LANES - 1) // LANES * LANES


@kernel
def _plan_batch(
    state_splits: np.ndarray,
    arc_splits: np.ndarray,
    labels: np.ndarray,
    blank: int,
    lengths: np.ndarray,
    classes: int,
    from_logits: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    batch = len(lengths)
    item_classes = np.empty(len(labels) + LANES * batch, np.int32)
    class_splits = full(batch + 1, 0)
    posterior_splits = np.zeros(batch + 1, np.int64)
    costs = np.zeros(batch, np.int64)
    latest_item = full(classes, -1)  # by class, the last item whose graph had it
    highest_cost = 1
    total_cost = 0
    for item in range(batch):
        first, end = arc_splits[state_splits[item]], arc_splits[state_splits[item + 1]]
        start = count = class_splits[item]
        arcs = end - first
        if blank != _EXPANDED:
            item_classes[count] = blank  # it takes the room of the final arc, which has no class
            count += 1
            arcs *= _ARCS_PER_TOKEN
        for arc in range(first, end):
            if labels[arc] != FINAL and latest_item[labels[arc]] != item:
                latest_item[labels[arc]] = item
                item_classes[count] = labels[arc]
                count += 1
        class_splits[item + 1] = start + whole_vectors(count - start)
        for padding in range(count, class_splits[item + 1]):
            item_classes[padding] = item_classes[start]
        posterior_splits[item + 1] = posterior_splits[item] + lengths[item] * (class_splits[item + 1] - start)
        costs[item] = (lengths[item] + 1) * (arcs + from_logits * classes)
        highest_cost = max(highest_cost, costs[item])
        total_cost += costs[item]
    ranks = full(batch, 0)
    for item in range(batch):
        ranks[item] = (highest_cost - costs[item]) * (_COST_RANKS - 1) // highest_cost
    return item_classes, class_splits, posterior_splits, group_by(ranks, _COST_RANKS)[1].astype(np.int64), total_cost
