"""Arranges one frame graph so that computing ``alpha[t]`` from ``alpha[t - 1]`` is a few vector operations.

Labels move from arcs to *nodes*, and ``alpha[t]`` has one value for each node. A state has a node for each label
that enters it. If that makes several, it also has a *junction*, a node that adds them up within the same step.
The *edges* between nodes are the graph's arcs, and one from each of those nodes to its junction.

`LANES` consecutive nodes are a *block*. The edges into a block form *groups*: a group feeds each lane from the
same lane of one contiguous, unaligned run of nodes, so it needs no gather. Edges between nearby states share
groups, and any other edge has a group to itself. One lane of a group is an *in-arc*, which holds an edge or nothing.

The nodes are, in order: a block of padding; those of the commonest label, usually the blank; those of the other
labels; the final state's block; the junctions; and padding again.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.engines.cpu.batch import FrameGraph, Plan, whole_vectors
from gtc_k2.graphs.core.traversal import UNREACHED, distances, full, group_by, labelled_nodes
from gtc_k2.native.full_width import LANES
from gtc_k2.native.jit import helper

MIXED = -1
_CACHE_LINE = 16  # float32 scores


class Layout(NamedTuple):
    """One graph as nodes, blocks and groups."""

    classes: np.ndarray  # by column
    cache_lines: np.ndarray  # a few of those, which lie in the same cache lines as all of them
    no_label: int  # the column after those, whose score is always 0
    node_columns: np.ndarray  # each node's column
    block_columns: np.ndarray  # a block's one column, or MIXED
    final_block: int  # its first node is the final state
    group_splits: np.ndarray  # by block
    group_sources: np.ndarray  # the node that feeds lane 0
    in_arcs: np.ndarray  # group * LANES + lane, for each arc and then for each edge into a junction
    start_node: int
    node_states: np.ndarray  # -1 for padding
    first_steps: np.ndarray  # by block, the first step at which a path can have reached it
    predecessor_splits: np.ndarray  # by state
    predecessors: np.ndarray


@helper
def lay_out_item(graph: FrameGraph, plan: Plan, item: int, columns: np.ndarray) -> Layout:
    """The layout of an item's graph. ``columns`` is work space, with room for every class."""
    splits, destinations, labels, _ = graph
    classes = plan.classes[plan.class_splits[item] : plan.class_splits[item + 1]]
    for column in range(len(classes) - 1, -1, -1):
        columns[classes[column]] = column
    states = len(splits) - 1
    arcs = len(destinations)
    no_label = len(classes)
    # A pair is a state with one label that enters it.
    arc_pairs, pair_splits, pair_labels = labelled_nodes(destinations, labels, states)
    pair_nodes, state_nodes, node_states, commonest_end, final_block = _number_nodes(
        pair_splits, pair_labels, columns, no_label
    )

    node_columns = full(len(node_states), no_label)
    for pair in range(pair_splits[states - 1]):
        node_columns[pair_nodes[pair]] = columns[pair_labels[pair]]
    block_columns = full(len(node_states) // LANES, no_label)
    for block in range(1, final_block):
        block_columns[block] = node_columns[LANES] if block * LANES < commonest_end else MIXED

    sources = full(arcs + len(pair_labels), 0)
    targets = full(arcs + len(pair_labels), 0)
    edges = arcs
    for state in range(states):
        for arc in range(splits[state], splits[state + 1]):
            sources[arc], targets[arc] = state_nodes[state], pair_nodes[arc_pairs[arc]]
        if pair_splits[state + 1] - pair_splits[state] > 1:
            for pair in range(pair_splits[state], pair_splits[state + 1]):
                sources[edges], targets[edges] = pair_nodes[pair], state_nodes[state]
                edges += 1
    group_splits, group_sources, in_arcs = _group_edges(sources[:edges], targets[:edges], len(block_columns))

    predecessor_splits, predecessors = group_by(destinations, states)
    for index in range(arcs):
        predecessors[index] = node_states[sources[predecessors[index]]]
    first_steps = _nearest_by_block(distances(splits, destinations, full(1, 0), UNREACHED), node_states)
    return Layout(
        classes,
        _cache_lines(classes, len(columns)),
        no_label,
        node_columns,
        block_columns,
        final_block,
        group_splits,
        group_sources,
        in_arcs,
        int(state_nodes[0]),
        node_states,
        first_steps,
        predecessor_splits,
        predecessors,
    )


@helper
def last_steps_toward(layout: Layout, goals: np.ndarray, step: int, most: int) -> np.ndarray:
    """For each block, the last step from which it can reach one of the states ``goals`` by ``step``.

    Blocks that are more than ``most`` arcs away count as unable to.
    """
    distance = distances(layout.predecessor_splits, layout.predecessors, goals, most)
    last_steps = _nearest_by_block(distance, layout.node_states)
    for block in range(len(last_steps)):
        last_steps[block] = step - last_steps[block]
    return last_steps


@helper
def _nearest_by_block(distance: np.ndarray, node_states: np.ndarray) -> np.ndarray:
    """The least distance among each block's states."""
    nearest = np.empty(len(node_states) // LANES, np.int32)
    for block in range(len(nearest)):
        least = UNREACHED
        for node in range(block * LANES, (block + 1) * LANES):
            state = node_states[np.uint64(node)]
            if state >= 0:
                least = min(least, distance[np.uint64(state)])
        nearest[block] = least
    return nearest


@helper
def _cache_lines(classes: np.ndarray, all_classes: int) -> np.ndarray:
    """A frame may start anywhere in a line. So a class is left out only between two that are at most a line apart."""
    lines = full(2 * (all_classes // _CACHE_LINE + 1), -1)  # the lowest and the highest class of each line's length
    for label in classes:
        at = label // _CACHE_LINE * 2
        if not 0 <= lines[at] <= label:
            lines[at] = label
        if label > lines[at + 1]:
            lines[at + 1] = label
    count = 0
    for label in lines:
        if label >= 0 and (count == 0 or label != lines[count - 1]):
            if count < 2 or label - lines[count - 2] > _CACHE_LINE:
                count += 1
            lines[count - 1] = label
    return lines[:count]


@helper
def _number_nodes(
    pair_splits: np.ndarray, pair_labels: np.ndarray, columns: np.ndarray, no_label: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Each pair's node, each state's node, each node's state, the end of the commonest label, and the final block.

    A state's node is that of its only label, or its junction. A state that no arc enters has a node with no label.
    """
    states = len(pair_splits) - 1
    pairs = pair_splits[states - 1]
    uses = full(no_label + 1, 0)
    commonest = no_label
    for pair in range(pairs):
        column = columns[pair_labels[pair]]
        uses[column] += 1
        if uses[column] > uses[commonest]:
            commonest = column
    if uses[commonest] < 0.45 * pairs:  # too rare to be worth taking out of its neighbourhood
        commonest = no_label
    unentered = junctions = 0
    for state in range(states - 1):
        unentered += pair_splits[state + 1] == pair_splits[state]
        junctions += pair_splits[state + 1] - pair_splits[state] > 1
    next_commonest = LANES
    next_other = commonest_end = LANES + whole_vectors(uses[commonest])
    final_node = commonest_end + whole_vectors(pairs - uses[commonest] + unentered)
    next_junction = final_node + LANES
    pair_nodes = full(len(pair_labels), final_node)
    state_nodes = full(states, final_node)
    node_states = full(next_junction + whole_vectors(junctions) + LANES, -1)
    for state in range(states - 1):
        for pair in range(pair_splits[state], pair_splits[state + 1]):
            if columns[pair_labels[pair]] == commonest:
                pair_nodes[pair] = next_commonest
                next_commonest += 1
            else:
                pair_nodes[pair] = next_other
                next_other += 1
            node_states[pair_nodes[pair]] = state
        entering = pair_splits[state + 1] - pair_splits[state]
        if entering == 0:
            state_nodes[state] = next_other
            next_other += 1
        elif entering == 1:
            state_nodes[state] = pair_nodes[pair_splits[state]]
        else:
            state_nodes[state] = next_junction
            next_junction += 1
        node_states[state_nodes[state]] = state
    node_states[final_node] = states - 1
    return pair_nodes, state_nodes, node_states, commonest_end, final_node // LANES


@helper
def _group_edges(sources: np.ndarray, targets: np.ndarray, blocks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The groups' splits by block, each group's first source node, and each edge's in-arc."""
    edges = len(sources)
    in_arcs = np.empty(edges, np.int32)  # it first holds each edge's block
    for edge in range(edges):
        in_arcs[edge] = targets[edge] // LANES
    edge_splits, by_block = group_by(in_arcs, blocks)
    group_splits = full(blocks + 1, 0)
    group_sources = np.empty(edges, np.int32)
    taken_lanes = full(edges, 0)
    latest_group = full(blocks * LANES, -1)  # by first source node
    groups = 0
    for block in range(blocks):
        for index in range(edge_splits[block], edge_splits[block + 1]):
            edge = by_block[index]
            lane = targets[edge] - block * LANES
            source = sources[edge] - lane
            group = latest_group[source]
            if group < group_splits[block] or taken_lanes[group] >> lane & 1:
                group = latest_group[source] = groups
                group_sources[group] = source
                groups += 1
            taken_lanes[group] |= 1 << lane
            in_arcs[edge] = group * LANES + lane
        group_splits[block + 1] = groups
    return group_splits, group_sources[:groups], in_arcs
