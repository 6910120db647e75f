"""Copies the states of acyclic label graphs until each has one history, which a predictor can then read.

States are numbered within the batch here. A *context* is a state's last few tokens.
"""

import numpy as np

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, check_batch_size, sizes_of, splits_of, spread, take
from gtc_k2.graphs.core.traversal import longest_runs

MAX_ARCS = 200_000


def arc_ends(graphs: RaggedArcs) -> tuple[np.ndarray, np.ndarray]:
    """Each arc's source and destination."""
    sources = np.arange(graphs.state_splits[-1], dtype=np.int32).repeat(sizes_of(graphs.arc_splits))
    return sources, graphs.destinations + graphs.state_splits[graphs.arc_graphs()]


def state_items(graphs: RaggedArcs) -> tuple[np.ndarray, np.ndarray]:
    """Each state's graph, and its number within that."""
    return spread(np.zeros(len(graphs), np.int64), sizes_of(graphs.state_splits))


def depths_of(graphs: RaggedArcs) -> np.ndarray:
    """The most arcs on a path into each state. A cycle is an error."""
    sources, destinations = arc_ends(graphs)
    depths, is_cyclic = longest_runs(graphs.arc_splits, destinations)
    if is_cyclic:
        item = graphs.arc_graphs()[(depths[destinations] <= depths[sources]).argmax()]
        raise ValueError(f"item {item} has a cycle, and a transducer needs an acyclic graph")
    return depths


def with_contexts(graphs: RaggedArcs, context: int) -> RaggedArcs:
    """Equivalent graphs in which all paths into a state end in the same ``context`` tokens."""
    for known in range(context):
        if _is_tree(graphs):
            break
        # The paths into a state agree on `known` tokens, and the one before those is its source's oldest.
        earlier = last_tokens(graphs, known, FINAL)[arc_ends(graphs)[0], 0] if known else graphs.labels
        graphs = _split_states(graphs, earlier - FINAL, f"a context of {context} tokens; prune it")
    return graphs


def as_trees(graphs: RaggedArcs) -> RaggedArcs:
    """Equivalent graphs with one path into each state but the final one."""
    while not _is_tree(graphs):
        remedy = "a prefix tree; use LabelGraph.from_nbest with its best transcripts"
        graphs = _split_states(graphs, np.arange(graphs.num_arcs), remedy)
    return graphs


def last_tokens(graphs: RaggedArcs, count: int, padding: int) -> np.ndarray:
    """``[states, count]``, the end of one path into each state, oldest first."""
    parents, tokens = _parents(graphs, padding)
    contexts = np.empty((len(parents), count), np.int64)
    for position in reversed(range(count)):
        contexts[:, position] = tokens
        tokens = tokens[parents]
    return contexts


def leaf_sequences(trees: RaggedArcs, blank: int) -> tuple[np.ndarray, np.ndarray]:
    """The blank and then the tokens up to each leaf, as ``[leaves, length]``, and each state's flat index in those."""
    parents, tokens = _parents(trees, blank)
    depths = depths_of(trees)
    is_leaf = np.ones(len(parents), bool)
    is_leaf[trees.state_splits[1:] - 1] = False
    is_leaf[arc_ends(trees)[0][trees.labels != FINAL]] = False
    states = np.flatnonzero(is_leaf)
    sequences = np.full((len(states), depths[states].max(initial=0) + 1), blank, np.int64)
    positions = np.zeros(len(parents), np.int64)
    row_starts = np.arange(len(states)) * sequences.shape[1]
    for _ in range(sequences.shape[1]):
        indexes = row_starts + depths[states]
        positions[states] = indexes
        sequences.flat[indexes] = tokens[states]
        states = parents[states]
    return sequences, positions


def _parents(graphs: RaggedArcs, padding: int) -> tuple[np.ndarray, np.ndarray]:
    """The source and the token of one arc into each state; itself and ``padding`` where no token enters it."""
    sources, destinations = arc_ends(graphs)
    token_arcs = np.flatnonzero(graphs.labels != FINAL)
    parents = np.arange(graphs.state_splits[-1])
    entering = np.full(len(parents), -1)
    entering[destinations[token_arcs]] = token_arcs
    return np.where(entering < 0, parents, np.append(sources, 0)[entering]), np.append(graphs.labels, padding)[entering]


def _is_tree(graphs: RaggedArcs) -> bool:
    """In trimmed graphs, a token enters every state but the start and the final one."""
    return np.count_nonzero(graphs.labels != FINAL) == graphs.state_splits[-1] - 2 * len(graphs)


def _split_states(graphs: RaggedArcs, keys: np.ndarray, remedy: str) -> RaggedArcs:
    """Give each state a copy for each distinct key among the tokens that enter it. ``keys`` are 0 or more."""
    entered = arc_ends(graphs)[1].astype(np.int64) << 32 | np.where(graphs.labels == FINAL, 0, keys)
    ends = np.append(graphs.state_splits[:-1], graphs.state_splits[1:] - 1).astype(np.int64) << 32
    pairs, copies = np.unique(np.append(entered, ends), return_inverse=True)
    originals = pairs >> 32
    state_splits = np.searchsorted(originals, graphs.state_splits).astype(np.int32)
    degrees = sizes_of(graphs.arc_splits)[originals]
    sizes = sizes_of(np.append(0, degrees.cumsum(dtype=np.int64))[state_splits])
    if sizes.max() > MAX_ARCS:
        raise ValueError(f"item {sizes.argmax()} needs more than {MAX_ARCS:,} arcs for {remedy}")
    check_batch_size(sizes.sum())
    _, arcs = spread(graphs.arc_splits[originals], degrees)
    destinations = (copies[: graphs.num_arcs] - state_splits[graphs.arc_graphs()]).astype(np.int32)
    return RaggedArcs(
        state_splits, splits_of(degrees), destinations[arcs], graphs.labels[arcs], take(graphs.scores, arcs)
    )
