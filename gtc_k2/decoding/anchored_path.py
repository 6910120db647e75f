"""The best path of a very long utterance, in time and memory that are linear.

Where the model's own best path spells a long run of the graph's tokens, the graph's best path is all but sure to follow
it. So the path is fixed at one frame of such a run every few minutes, and searched exactly between those frames.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.decoding.anchors import find_anchors
from gtc_k2.engines.job import PathFinder
from gtc_k2.graphs.algorithms.ordering import top_sort
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import FINAL, RESERVED, blank_id
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, take

_PIECE_FRAMES = 4096
_MIN_RUN = 10  # consecutive anchors, each of which is a rare sequence of tokens by itself


class _Point(NamedTuple):
    """After ``frames`` frames, the path is in ``state`` of the top-sorted graph."""

    frames: int
    state: int


def anchored(best_paths: PathFinder, scores: torch.Tensor, graph: GraphBatch, length: int) -> PathFinder:
    """``best_paths`` for this one utterance, by pieces. The graph's labels may be renumbered before the call."""
    ordered, arc_map = top_sort(graph)
    sources = ordered.sources()
    if graph.num_arcs == 0 or (ordered.destinations < sources).any():  # with cycles, the tokens have no order
        return best_paths
    arcs = _likely_path(ordered)
    arcs = arcs[(graph.origins[arc_map[arcs]] >= 0) & (ordered.labels[arcs] < RESERVED)]
    classes = scores[0, :length].argmax(1).cpu().numpy()
    frames = np.flatnonzero((classes != blank_id(graph.blank)) & (np.diff(classes, prepend=-1) != 0))
    heard, written = find_anchors(classes[frames], ordered.labels[arcs])
    points = [
        _Point(int(frames[heard[anchor]]) + 1, int(ordered.destinations[arcs[written[anchor]]]))
        for anchor in _surest(heard, written, frames[heard] // _PIECE_FRAMES)
    ]

    def by_pieces(scores: torch.Tensor, graph: RaggedArcs, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        relabelled = replace(ordered, labels=graph.labels[arc_map])
        total = np.zeros(1)
        paths = []
        for start, end in pairwise([_Point(0, 0), *points, _Point(length, int(ordered.state_splits[1]) - 1)]):
            piece, piece_arcs = _between(relabelled, sources, start.state, end.state)
            score, path = best_paths(scores[:, start.frames : end.frames], piece, np.array([end.frames - start.frames]))
            if not np.isfinite(score[0]):  # as where the text has a passage that was not said
                return best_paths(scores, graph, lengths)
            total += score
            paths.append(arc_map[piece_arcs[path]])
        return total, np.concatenate(paths)

    return by_pieces if points else best_paths


def _likely_path(graph: RaggedArcs) -> np.ndarray:
    """The arcs of a path that leaves each state by its heaviest arc, and ends only where it must."""
    sources = graph.sources()
    arcs = np.flatnonzero((graph.destinations != sources) & (graph.labels != FINAL))
    arcs = arcs[np.lexsort((-graph.weights()[arcs], sources[arcs]))]
    states, firsts = np.unique(sources[arcs], return_index=True)
    heaviest = dict(zip(states.tolist(), arcs[firsts].tolist(), strict=True))
    path = []
    state = 0
    while state in heaviest:
        path.append(heaviest[state])
        state = int(graph.destinations[path[-1]])
    return np.array(path, np.int64)


def _surest(heard: np.ndarray, written: np.ndarray, pieces: np.ndarray) -> list[int]:
    """In each of the anchors' ``pieces``, the middle of the longest run of consecutive anchors, unless it is short."""
    breaks = np.flatnonzero((np.diff(heard) != 1) | (np.diff(written) != 1) | (np.diff(pieces) != 0)) + 1
    runs = sorted(pairwise([0, *breaks.tolist(), len(heard)]), key=lambda run: run[1] - run[0])
    return sorted({pieces[first]: (first + end) // 2 for first, end in runs if end - first >= _MIN_RUN}.values())


def _between(graph: RaggedArcs, sources: np.ndarray, first: int, last: int) -> tuple[RaggedArcs, np.ndarray]:
    """The paths of a top-sorted graph from one state to another, and the arcs that they copy."""
    arcs = np.arange(graph.arc_splits[first], graph.arc_splits[last + 1])
    arcs = arcs[graph.destinations[arcs] <= last]
    starts = sources[arcs] - first
    ends = graph.destinations[arcs] - first
    labels = graph.labels[arcs]
    weights = take(graph.scores, arcs)
    final = last - first
    if FINAL not in labels:
        starts = np.append(starts, final)
        final += 1
        ends = np.append(ends, final)
        labels = np.append(labels, FINAL)
        weights = torch.nn.functional.pad(weights, (0, 1))
    return from_arc_list(final, starts, ends, labels, weights), arcs
