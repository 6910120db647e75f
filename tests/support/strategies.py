"""Hypothesis strategies for transcripts, N-best lists, acceptors and topologies."""

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 10_000)
weights = st.floats(-2, 1, width=32)
topologies = st.sampled_from(
    [
        {},
        {},
        {"min_repeats": 2},
        {"max_repeats": 1},
        {"max_repeats": 2},
        {"min_repeats": 2, "max_repeats": 3},
        {"merge_repeated": False},
    ]
)


def transcripts(tokens, longest=4):
    return st.lists(st.sampled_from(tokens), max_size=longest)


@st.composite
def scored_lists(draw, tokens, longest=4):
    texts = draw(st.lists(transcripts(tokens, longest), min_size=1, max_size=5))
    return texts, [draw(weights) for _ in texts]


@st.composite
def acceptors(draw, tokens, epsilons=True):
    """``(arcs, finals)`` with cycles, parallel arcs and dead states. Epsilon cycles converge."""
    states = st.integers(0, draw(st.integers(0, 4)))
    labels = st.sampled_from([*tokens, None] if epsilons else tokens)
    arcs = draw(st.lists(st.tuples(states, states, labels, weights), min_size=2, max_size=12))
    arcs = [(s, d, k, w if k is not None or s < d else w / 4 - 1) for s, d, k, w in arcs]
    epsilons = np.zeros((5, 5))
    for source, destination, label, weight in arcs:
        epsilons[source, destination] += np.exp(weight) * (label is None)
    if abs(np.linalg.eigvals(epsilons)).max() > 0.95:
        arcs = [arc for arc in arcs if arc[2] is not None or arc[0] < arc[1]]
    return arcs, draw(st.dictionaries(states, weights, min_size=1))
