"""Seeded random acceptors and transducers, and their paths by enumeration."""

import math
import random
from collections import defaultdict
from typing import NamedTuple

import numpy as np


class Path(NamedTuple):
    tokens: tuple
    outputs: tuple
    score: float
    arcs: tuple


def random_acceptor(seed, radius=None, tokens=(0, 1)):
    """``(arcs, finals)`` with epsilons, parallel arcs and a dead state, in no order.

    It has cycles if their spectral ``radius`` is given.
    """
    rng = random.Random(seed)
    ends = [(0, 1), (1, 4), (2, 5), *(sorted(rng.sample(range(5), 2)) for _ in range(9))]
    if radius:
        ends += [(4, 1), *((rng.randrange(5), rng.randrange(5)) for _ in range(seed % 4))]
    weights = np.array([rng.uniform(-2, 1) for _ in ends])
    if radius:
        steps = np.zeros((6, 6))
        np.add.at(steps, tuple(np.array(ends).T), np.exp(weights))
        weights += math.log(radius / abs(np.linalg.eigvals(steps)).max())
    states = [0, *rng.sample(range(1, 6), 5)]
    arcs = [(states[s], states[d], rng.choice([*tokens, None]), w) for (s, d), w in zip(ends, weights, strict=True)]
    return arcs, {states[4]: rng.uniform(-1, 1), states[rng.randrange(4)]: -2.0}


def random_transducer(seed, tokens=(0, 1), outputs=(0, 1)):
    """``(arcs, finals)`` without cycles, with epsilons on either side."""
    arcs, finals = random_acceptor(seed, tokens=tokens)
    rng = random.Random(-seed - 1)
    return [(*arc[:3], rng.choice([*outputs, None]), arc[3]) for arc in arcs], finals


def path_list(graph):
    """Every possible path of a LabelGraph without cycles, with names where it has tables."""
    rows = graph.arcs.rows()
    outputs = graph.project("output")
    columns = [
        [() if label < 0 else ((side.symbols or {}).get(label, label),) for label in side.arcs.labels.tolist()]
        for side in (graph, outputs)
    ]
    paths = []

    def walk(state, path):
        for arc in range(*graph.arcs.arc_splits[state : state + 2]):
            _, destination, label, score = rows[arc]
            step = Path(columns[0][arc], columns[1][arc], score, (arc,))
            longer = Path(*(before + added for before, added in zip(path, step, strict=True)))
            if label != -1:
                walk(destination, longer)
            elif longer.score > -math.inf:
                paths.append(longer)

    walk(0, Path((), (), 0.0, ()))
    return paths


def summed(entries):
    """``{key: weight}`` for pairs of a key and a weight."""
    table = defaultdict(float)
    for key, weight in entries:
        table[key] += weight
    return dict(table)


def sequence_weights(graph):
    return summed((path.tokens, math.exp(path.score)) for path in path_list(graph))


def pair_weights(graph):
    return summed(((path.tokens, path.outputs), math.exp(path.score)) for path in path_list(graph))
