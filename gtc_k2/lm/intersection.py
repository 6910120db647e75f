"""Intersects a graph with a back-off model, whose back-off arcs are failure transitions.

A state of the product is a state of the graph and a history of the model. An arc ``(s, d, word)`` gives

    (s, h) -> (d, the history after h and word),  with the score log P(word | h)

and an arc without a word keeps the history. Only the states that the start reaches are made.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.lm.back_off import END, NGrams, next_word
from gtc_k2.native.jit import kernel, wide

NO_WORD = -1  # an arc that the model does not see
IMPOSSIBLE = -2  # an arc whose word the model does not have


class Product(NamedTuple):
    """The arcs of an intersection, by source. States are numbered breadth first, and the final one is left out."""

    sources: np.ndarray
    destinations: np.ndarray  # 0 for a final arc
    arc_map: np.ndarray  # the graph's arc
    scores: np.ndarray  # the model's log probability, which is never -inf
    histories: np.ndarray  # [states]


def intersect(model: NGrams, graph: RaggedArcs, words: np.ndarray, max_arcs: int) -> Product | None:
    """The product with one graph, or None if it has more than ``max_arcs`` arcs.

    ``words`` has each arc's word number: `END` on final arcs, and otherwise a word, `NO_WORD` or `IMPOSSIBLE`.
    """
    rows, scores, histories = _product(model, graph.arc_splits, graph.destinations, words.astype(np.int64), max_arcs)
    sources, destinations, arc_map = rows.reshape(-1, 3).T
    return Product(sources, destinations, arc_map, scores, histories) if len(scores) <= max_arcs else None


@kernel
def _product(
    model: NGrams, splits: np.ndarray, destinations: np.ndarray, words: np.ndarray, max_arcs: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    states = [0]
    histories = [wide(model.start)]
    numbers = {histories[0]: 0}  # by state << 32 | history
    rows = [0][:0]
    scores = [0.0][:0]
    source = 0
    while source < len(states) and len(scores) <= max_arcs:
        for arc in range(splits[states[source]], splits[states[source] + 1]):
            score = 0.0 if words[arc] == NO_WORD else -np.inf
            history = histories[source]
            if words[arc] >= 0:
                score, history = next_word(model, history, words[arc])
            if score == -np.inf:
                continue
            key = wide(destinations[arc]) << 32 | history
            if words[arc] != END and key not in numbers:
                numbers[key] = len(states)
                states.append(wide(destinations[arc]))
                histories.append(history)
            rows.append(source)
            rows.append(0 if words[arc] == END else numbers[key])
            rows.append(arc)
            scores.append(score)
        source += 1
    return np.array(rows), np.array(scores), np.array(histories)
