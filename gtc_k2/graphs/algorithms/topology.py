"""Expands label graphs into frame graphs: blanks, self-loops and limits on repeats.

Each label state gets a blank node, and a chain of token nodes for each token that enters it. Position
``k`` of a chain is the token's ``k``-th frame. Without an upper limit the last position loops.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from gtc_k2.graphs.core.labels import ANY_FRAME, FINAL, PAUSE, RESERVED, WILDCARD, blank_id
from gtc_k2.graphs.core.ragged import MAX_BATCH_ARCS, RaggedArcs, Structure, check_batch_size, take
from gtc_k2.graphs.core.traversal import full, labelled_nodes
from gtc_k2.native.jit import helper, inlined, kernel, wide

MAX_GRAPH_ARCS = 2**25

MinRepeats = int | Mapping[int, int]
MaxRepeats = int | Mapping[int, int | None] | None
_Expansion = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]

# The columns of a token's rule. TIGHT: no blank beside it. FREE: it needs no blank to follow itself.
_LABEL, _SHORTEST, _LENGTH, _LOOPS, _TIGHT, _FREE = range(6)
_ANY_TOKEN = -1


@dataclass(frozen=True)
class Topology:
    """How tokens take up frames. Make it with `topology`."""

    blank: int | None
    rules: np.ndarray  # sorted by label, the first being for any token

    def expand(self, graphs: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
        """Frame graphs for epsilon-free label graphs, and the label arc that each frame arc takes (or -1)."""
        blank = blank_id(self.blank)
        *expanded, scores, origins, sizes, fault = _expand(
            graphs.structure(), graphs.weights(), self.rules, blank, self.blank is not None
        )
        if fault:
            is_blank = graphs.labels == blank
            if is_blank.any():
                item = graphs.arc_graphs()[is_blank.argmax()]
                raise ValueError(f"item {item} has label {blank}, which is the blank")
            if sizes.max() > MAX_GRAPH_ARCS:
                raise ValueError(
                    f"item {sizes.argmax()} needs a frame graph of {sizes.max():,} arcs, and the limit is "
                    f"{MAX_GRAPH_ARCS:,}; prune its alternatives, lower the repeats or split the utterance"
                )
            check_batch_size(sizes.sum())
        tracked = graphs.scores.requires_grad
        values = take(torch.nn.functional.pad(graphs.scores, (0, 1)), origins) if tracked else torch.from_numpy(scores)
        state_splits, arc_splits, destinations, labels = expanded
        return RaggedArcs(state_splits, arc_splits, destinations, labels, values), origins


def topology(
    blank: int | None = 0, min_repeats: MinRepeats = 1, max_repeats: MaxRepeats = None, merge_repeated: bool = True
) -> Topology:
    """The topology for the options that `GraphBatch.build` describes, which are checked here."""
    if blank is not None and not 0 <= operator.index(blank) < RESERVED:
        raise ValueError(f"blank must be a class id, 0 or more, not {blank}")
    lows = {_ANY_TOKEN: 1, **min_repeats} if isinstance(min_repeats, Mapping) else {_ANY_TOKEN: min_repeats}
    highs = {_ANY_TOKEN: None, **max_repeats} if isinstance(max_repeats, Mapping) else {_ANY_TOKEN: max_repeats}
    rules = [
        (WILDCARD, 1, 1, True, True, True),
        (PAUSE, 1, 1, True, True, False),
        (ANY_FRAME, 1, 1, False, False, True),
    ]
    for token in lows.keys() | highs.keys():
        if token != _ANY_TOKEN and not 0 <= operator.index(token) < RESERVED:
            raise ValueError(f"repeats are given for {token}, which is not a token id")
        low, high = lows.get(token, lows[_ANY_TOKEN]), highs.get(token, highs[_ANY_TOKEN])
        which = "" if token == _ANY_TOKEN else f" of token {token}"
        if not 1 <= operator.index(low) <= MAX_GRAPH_ARCS:
            raise ValueError(f"min_repeats{which} must be from 1 to {MAX_GRAPH_ARCS:,}, not {low}")
        if high is not None and not low <= operator.index(high) <= MAX_GRAPH_ARCS:
            raise ValueError(f"max_repeats{which} must be from min_repeats ({low}) to {MAX_GRAPH_ARCS:,}, not {high}")
        if not merge_repeated and (low, high) != (1, None):
            raise ValueError("with merge_repeated=False each token takes one frame, so repeats cannot be set")
        rules.append(
            (token, low, high or low, merge_repeated and high is None, False, blank is None or not merge_repeated)
        )
    return Topology(None if blank is None else int(blank), np.array(sorted(rules), np.int32))


@lru_cache(maxsize=64)
def ctc_topology(blank: int) -> Topology:
    """The standard CTC topology for this blank."""
    return topology(blank)


@helper
def _rule_of(rules: np.ndarray, label: int) -> int:
    """The row of ``rules`` for ``label``, by binary search, or row 0 if it has none."""
    label = min(label, ANY_FRAME)
    low, high = 0, len(rules)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rules[middle, _LABEL] <= label else (low, middle)
    return low if rules[low, _LABEL] == label else 0


@helper
def _number_nodes(
    state_splits: np.ndarray,
    arc_splits: np.ndarray,
    chains: np.ndarray,
    chain_splits: np.ndarray,
    chain_rules: np.ndarray,
    rules: np.ndarray,
    has_blank: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each chain's first node, each state's blank node, the nodes' splits by graph, and bounds on the arcs.

    A state's blank follows its chains. Node 0 is the start: the first state's blank where that will do.
    """
    graphs = len(state_splits) - 1
    chain_nodes = full(len(chain_rules), 0)
    blank_nodes = full(len(arc_splits), -1)
    node_splits = full(graphs + 1, 0)
    sizes = np.zeros(graphs, np.int64)
    for graph in range(graphs):
        start, final = state_splits[graph], state_splits[graph + 1] - 1
        nodes = 1
        size = 0.0
        for state in range(start, final):
            this, following = np.uint64(state), np.uint64(state + 1)
            leaving = arc_splits[following] - arc_splits[this] + 1.0
            state_size = leaving * (1 + (state == start))
            for chain in range(chain_splits[this], chain_splits[following]):
                rule = np.uint64(chain_rules[np.uint64(chain)])
                shortest, length = rules[rule, _SHORTEST], rules[rule, _LENGTH]
                chain_nodes[np.uint64(chain)] = nodes
                nodes += length
                state_size += length + (length - shortest + 1) * leaving
            size += state_size
            starts_in_blank = state == start
            if starts_in_blank:
                for arc in range(arc_splits[state], arc_splits[state + 1]):
                    starts_in_blank &= rules[chain_rules[chains[arc]], _TIGHT] == 0
            if has_blank:
                blank_nodes[this] = 0 if starts_in_blank else nodes
                nodes += not starts_in_blank
        node_splits[graph + 1] = node_splits[graph] + (nodes + 1 if final > start else 0)
        sizes[graph] = min(size, 2.0**40)
    return chain_nodes, blank_nodes, node_splits, sizes


@inlined
def _put(table: tuple[np.ndarray, ...], arc: int, destination: int, label: int, origin: int) -> int:
    """Write one frame arc, and return the index of the next."""
    at = np.uint64(arc)
    table[0][at], table[1][at], table[2][at] = destination, label, origin
    return arc + 1


@kernel
def _expand(graphs: Structure, weights: np.ndarray, rules: np.ndarray, blank: int, has_blank: bool) -> _Expansion:
    return expand_arcs(graphs, weights, rules, blank, has_blank)


@helper
def expand_arcs(graphs: Structure, weights: np.ndarray, rules: np.ndarray, blank: int, has_blank: bool) -> _Expansion:
    """The structure, scores and origins; bounds on each graph's arcs; and whether the input was refused."""
    state_splits, arc_splits, destinations, labels = graphs
    targets = np.empty(len(labels), np.int32)
    for graph in range(len(state_splits) - 1):
        start = state_splits[graph]
        for arc in range(arc_splits[start], arc_splits[state_splits[graph + 1]]):
            targets[np.uint64(arc)] = start + destinations[np.uint64(arc)]
    chains, chain_splits, chain_labels = labelled_nodes(targets, labels, len(arc_splits) - 1)
    chain_rules = full(len(chain_labels), 0)
    fault = False
    most_arcs = 0
    for chain in range(len(chain_labels)):
        fault |= chain_labels[chain] == blank
        if chain_labels[chain] >= rules[1, _LABEL]:
            chain_rules[chain] = _rule_of(rules, chain_labels[chain])
    chain_nodes, blank_nodes, node_splits, sizes = _number_nodes(
        state_splits, arc_splits, chains, chain_splits, chain_rules, rules, has_blank
    )
    for size in sizes:
        fault = fault | (size > MAX_GRAPH_ARCS)
        most_arcs = most_arcs + size
    if fault or most_arcs > MAX_BATCH_ARCS:
        return targets, targets, targets, targets, np.zeros(0), targets, sizes, True

    entries = np.empty(len(labels), np.int32)  # the node that each label arc leads to
    for arc in range(len(labels)):
        entries[arc] = chain_nodes[np.uint64(chains[arc])]
    frame_splits = np.empty(node_splits[-1] + 1, np.int32)
    table = np.empty(most_arcs, np.int32), np.empty(most_arcs, np.int32), np.empty(most_arcs, np.int32)
    arcs = 0
    for graph in range(len(sizes)):
        first_node = node_splits[graph]
        final_node = node_splits[graph + 1] - node_splits[graph] - 1
        node = 0
        for state in range(state_splits[graph], state_splits[graph + 1] - 1):
            this, following = np.uint64(state), np.uint64(state + 1)
            chain, last_chain = wide(chain_splits[this]), chain_splits[following]
            first_arc, last_arc = arc_splits[this], arc_splits[following]
            position = 0
            blank_node = blank_nodes[this]
            while node == 0 or chain < last_chain or node == blank_node:
                frame_splits[np.uint64(first_node + node)] = arcs
                in_blank = node == blank_node
                barred = FINAL
                to_blank = has_blank
                node += 1
                if node > 1 and not in_blank:
                    rule, token = np.uint64(chain_rules[np.uint64(chain)]), chain_labels[np.uint64(chain)]
                    position += 1
                    is_last = position == rules[rule, _LENGTH]
                    if rules[rule, _LOOPS] or not is_last:
                        arcs = _put(table, arcs, node - is_last, blank if token == PAUSE and has_blank else token, -1)
                    if position < rules[rule, _SHORTEST]:
                        continue
                    if is_last:
                        chain, position = chain + 1, 0
                    barred = FINAL if rules[rule, _FREE] else token
                    to_blank = has_blank and not rules[rule, _TIGHT]
                if to_blank:
                    arcs = _put(table, arcs, blank_node, blank, -1)
                for arc in range(first_arc, last_arc):
                    label = labels[np.uint64(arc)]
                    if label == FINAL:
                        arcs = _put(table, arcs, final_node, FINAL, arc)
                    elif label != barred and not (in_blank and rules[chain_rules[chains[arc]], _TIGHT]):
                        arcs = _put(
                            table, arcs, entries[np.uint64(arc)], blank if label == PAUSE and has_blank else label, arc
                        )
        if final_node >= 0:
            frame_splits[first_node + final_node] = arcs
    frame_splits[-1] = arcs
    scores = np.empty(arcs)
    origins = table[2][:arcs]
    for arc in range(arcs):
        scores[arc] = weights[np.uint64(origins[arc])] if origins[arc] >= 0 else 0.0
    return node_splits, frame_splits, table[0][:arcs], table[1][:arcs], scores, origins, sizes, False
