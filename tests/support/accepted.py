"""Every path of a small graph."""

import math
from collections import defaultdict


def accepted_weights(graph):
    """The weight of each sequence that an acyclic LabelGraph accepts, by walking all of its paths."""
    arcs, finals = graph.to_arcs()
    weights = defaultdict(float)
    paths = [(0, (), 0.0)]
    while paths:
        state, tokens, weight = paths.pop()
        if state in finals:
            weights[tokens] += math.exp(weight + finals[state])
        for source, destination, token, score in arcs:
            if source == state:
                paths.append((destination, tokens if token is None else (*tokens, token), weight + score))
    return dict(weights)
