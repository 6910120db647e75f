"""Intersects each graph of a batch with one other graph, in a single search."""

import numpy as np
import torch

from gtc_k2.graphs.algorithms.intersection import intersect
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, splits_of, take


def intersect_each(graphs: RaggedArcs, other: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """The trimmed intersections, and for each of their arcs the arc of ``graphs``. Neither side may have epsilons."""
    with_arcs = np.flatnonzero(graphs.arc_counts())
    product, arc_map, _ = intersect(_union(graphs, with_arcs), other)
    # The union's own arcs come first. The search reaches each graph's start before its other states.
    arcs = np.flatnonzero(arc_map >= len(with_arcs))
    owners = graphs.arc_graphs()[arc_map[arcs] - len(with_arcs)]
    order = np.argsort(owners, kind="stable")
    arcs = arcs[order]
    owners = owners[order]
    sources = product.sources()[arcs]
    is_first = np.diff(sources, prepend=-1) != 0
    # A graph without a path keeps a start, and each graph gets a final state.
    finals = np.bincount(owners[is_first], minlength=len(graphs)).clip(1)
    state_splits = splits_of(finals + 1)
    state_owners = owners[is_first]
    numbers = np.zeros(product.state_splits[1], np.int32)
    numbers[sources[is_first]] = np.arange(len(state_owners)) - np.searchsorted(state_owners, state_owners)
    labels = product.labels[arcs]
    destinations = np.where(labels == FINAL, finals[owners], numbers[product.destinations[arcs]]).astype(np.int32)
    arc_splits = splits_of(np.bincount(state_splits[owners] + numbers[sources], minlength=state_splits[-1]))
    intersections = RaggedArcs(state_splits, arc_splits, destinations, labels, take(product.scores, arcs))
    return intersections, arc_map[arcs] - len(with_arcs)


def _union(graphs: RaggedArcs, members: np.ndarray) -> RaggedArcs:
    """One graph, whose new start has an epsilon to the start of each of the ``members``."""
    starts = graphs.state_splits + 1
    offsets = starts[graphs.arc_graphs()]
    return from_arc_list(
        int(starts[-1]),
        np.append(np.zeros_like(members), graphs.sources() + offsets),
        np.append(starts[members], graphs.destinations + offsets),
        np.append(np.full(len(members), EPSILON), graphs.labels),
        torch.nn.functional.pad(graphs.scores.to("cpu", torch.float64), (len(members), 0)),
    )
