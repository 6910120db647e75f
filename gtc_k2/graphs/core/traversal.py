"""Compiled walks over one graph's arcs, shared by the builders and the engines."""

import numpy as np

from gtc_k2.native.jit import helper, inlined, kernel

UNREACHED = 2**30


@helper
def full(size: int, value: int) -> np.ndarray:
    """``np.full`` for int32, which compiles once for all callers."""
    array = np.empty(size, np.int32)
    for index in range(size):
        array[index] = value
    return array


@inlined
def _accumulate(counts: np.ndarray) -> int:
    """Replace the counts by their running sums, and return the total."""
    total = 0
    for index in range(len(counts)):
        total = counts[index] = total + counts[index]
    return total


@helper
def group_by(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: ``members[splits[g]:splits[g + 1]]`` are the indexes whose key is ``g``."""
    splits = full(groups + 2, 0)
    for key in keys:
        splits[np.uint64(key + 2)] += 1
    _accumulate(splits)
    members = np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        group = np.uint64(keys[index] + 1)
        position = splits[group]
        members[np.uint64(position)], splits[group] = index, position + 1
    return splits[:-1], members


@helper
def one_graph(state_splits: np.ndarray, arc_splits: np.ndarray, graph: int) -> tuple[np.ndarray, int, int]:
    """One graph of a batch: its arc splits counted from 0, and the range of its arcs in the batch."""
    first_state = state_splits[graph]
    splits = np.empty(state_splits[graph + 1] - first_state + 1, np.int32)
    first_arc = int(arc_splits[first_state])
    for state in range(len(splits)):
        splits[state] = arc_splits[first_state + state] - first_arc
    return splits, first_arc, first_arc + splits[-1]


@helper
def distances(splits: np.ndarray, neighbours: np.ndarray, seeds: np.ndarray, limit: int) -> np.ndarray:
    """The fewest arcs from a seed to each state, or `UNREACHED` where that is more than ``limit``."""
    distance = full(len(splits) - 1, UNREACHED)
    queue = np.empty(len(distance), np.int32)
    head = tail = 0
    for seed in seeds:
        if distance[seed] != 0:
            distance[seed] = 0
            queue[tail] = seed
            tail += 1
    while head < tail:
        state = queue[np.uint64(head)]
        head += 1
        farther = distance[np.uint64(state)] + 1
        if farther > limit:
            break
        for arc in range(splits[np.uint64(state)], splits[np.uint64(state + 1)]):
            neighbour = neighbours[np.uint64(arc)]
            if distance[np.uint64(neighbour)] == UNREACHED:
                distance[np.uint64(neighbour)] = farther
                queue[np.uint64(tail)] = neighbour
                tail += 1
    return distance


@kernel
def longest_runs(splits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, bool]:
    """The most arcs on a path into each state, and whether the arcs have a cycle.

    In topological order: ``depth[d] = max over arcs (s, d) of depth[s] + 1``.
    """
    states = len(splits) - 1
    in_degrees = full(states, 0)
    depths = full(states, 0)
    queue = full(states, 0)
    for target in targets:
        in_degrees[target] += 1
    head = tail = 0
    for state in range(states):
        if in_degrees[state] == 0:
            queue[tail] = state
            tail += 1
    while head < tail:
        state = queue[head]
        head += 1
        for target in targets[splits[state] : splits[state + 1]]:
            depths[target] = max(depths[target], depths[state] + 1)
            in_degrees[target] -= 1
            if in_degrees[target] == 0:
                queue[tail] = target
                tail += 1
    return depths, tail < states


@helper
def labelled_nodes(
    destinations: np.ndarray, labels: np.ndarray, states: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move labels from arcs to nodes: one node for each distinct label that enters a state.

    Returns each arc's node, the splits of the nodes by state, and each node's label.
    """
    arcs = len(labels)
    splits = full(states + 1, 0)  # it first counts each state's nodes, one place to the right
    counts = splits[1:]
    first_labels = np.empty(states, np.int32)
    for arc in range(arcs - 1, -1, -1):
        state = np.uint64(destinations[np.uint64(arc)])
        first_labels[state], counts[state] = labels[np.uint64(arc)], 1
    others = 0  # arcs whose label is not the first to enter their state
    for arc in range(arcs):
        others += first_labels[np.uint64(destinations[arc])] != labels[arc]
    buckets = 2
    while buckets < 2 * others:
        buckets *= 2
    hashed = full(buckets, -1)
    nodes = full(arcs, 0)  # it first numbers them within their states
    for arc in range(arcs if others else 0):
        destination, label = destinations[arc], labels[arc]
        if label != first_labels[destination]:
            bucket = ((destination * 1000003 + label) * 2654435761 >> 8) & (buckets - 1)
            twin = hashed[bucket]  # the first arc with the same destination and label
            while twin >= 0 and (destinations[twin] != destination or labels[twin] != label):
                bucket = (bucket + 1) & (buckets - 1)
                twin = hashed[bucket]
            if twin < 0:
                hashed[bucket], nodes[arc] = arc, counts[destination]
                counts[destination] += 1
            else:
                nodes[arc] = nodes[twin]
    total = _accumulate(splits)
    node_labels = np.empty(total, np.int32)
    for arc in range(arcs):
        nodes[arc] += splits[np.uint64(destinations[arc])]
        node_labels[np.uint64(nodes[arc])] = labels[arc]
    return nodes, splits, node_labels
