"""Arranges a shared frame graph as a sparse matrix, so that one step of ``alpha`` or ``beta`` is one product.

Labels move from arcs to *nodes*: a state has one for each label that enters it, and node 0 is the start. A *junction*
adds up several nodes, so that the arcs which they have in common are stored and taken once. There is one for each
state with several nodes. There is also one for a token's state and the blank's state behind it, which under the CTC
topology lead to nearly the same tokens; that halves the matrix of an n-gram.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.native.simd import LANES

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

BLOCK_ROWS = 8  # sums that are taken side by side, enough to hide the latency of a multiply-add


class Matrix(NamedTuple):
    """A sparse matrix in blocks of `BLOCK_ROWS` rows. An *entry* is one column of a block."""

    splits: np.ndarray  # by block, where its entries begin
    columns: np.ndarray  # by entry
    weights: np.ndarray  # [entries, BLOCK_ROWS], flat
    rows: np.ndarray  # [blocks, BLOCK_ROWS], flat; padding has the row behind the last junction


class SharedLayout(NamedTuple):
    """What the sweeps read. Indexes of nodes, junctions and columns are multiplied by `LANES`."""

    classes: np.ndarray  # by column
    node_columns: np.ndarray
    junction_splits: np.ndarray  # the junctions are numbered behind the nodes
    junction_members: np.ndarray
    forward: Matrix  # from nodes and junctions to nodes
    backward: Matrix  # its transpose
    finals: np.ndarray  # by node, the weight of ending there
    log_step_scale: float  # what the matrices were divided by, so that no node's leaving weights sum to more than 1
    log_final_scale: float  # what `finals` was divided by, so that it sums to 1


def lay_out(graph: SharedGraph, dtype: np.dtype) -> SharedLayout:
    """The layout of a trimmed graph that has an arc with a label."""
    from scipy import sparse  # slow to import

    states = int(graph.state_splits[1])
    sources = graph.sources()
    scores = graph.weights()
    is_final = graph.labels == FINAL
    classes, arc_columns = np.unique(graph.labels[~is_final], return_inverse=True)
    keys, arc_nodes = np.unique(
        graph.destinations[~is_final].astype(np.int64) * len(classes) + arc_columns, return_inverse=True
    )
    node_states, node_columns = np.divmod(np.append(0, keys), len(classes))
    nodes = len(node_states)

    heaviest = scores[~is_final].max()
    weights = np.exp(scores[~is_final] - heaviest)
    exponent = math.ceil(math.log2(np.bincount(sources[~is_final], weights).max()))
    leaving = sparse.csr_matrix((np.ldexp(weights, -exponent), (sources[~is_final], arc_nodes + 1)), (states, nodes))
    members = sparse.csr_matrix((np.ones(nodes), (node_states, np.arange(nodes))), (states, nodes))
    members, leaving = _with_blank_junctions(graph, members, leaving)

    is_junction = members.getnnz(1) > 1
    junctions = members[is_junction]
    width = nodes + junctions.shape[0]
    has_members = np.flatnonzero(members.getnnz(1))
    first_members = members.indices[members.indptr[has_members]]
    # A row's arcs leave from its junction, or from its only node.
    origins = np.where(is_junction[has_members], nodes + is_junction.cumsum()[has_members] - 1, first_members)
    backward = sparse.csr_matrix((np.ones(len(origins)), (origins, has_members)), (width, members.shape[0])) @ leaving

    heaviest_final = scores[is_final].max()
    finals = np.bincount(sources[is_final], np.exp(scores[is_final] - heaviest_final), states)[node_states]
    return SharedLayout(
        classes=classes,
        node_columns=_times_lanes(node_columns),
        junction_splits=junctions.indptr.astype(np.int64),
        junction_members=_times_lanes(junctions.indices),
        forward=_in_blocks(backward.T.tocsr(), width, dtype),
        backward=_in_blocks(backward, width, dtype),
        finals=(finals / finals.sum()).astype(dtype),
        log_step_scale=float(heaviest + exponent * math.log(2)),
        log_final_scale=float(heaviest_final + math.log(finals.sum())),
    )


def _with_blank_junctions(
    graph: SharedGraph, members: "csr_matrix", leaving: "csr_matrix"
) -> tuple["csr_matrix", "csr_matrix"]:
    """Add a row to both matrices for each pair of a state and its blank's state, which takes their common weight.

    A row has nodes in ``members``, and their weights to other nodes in ``leaving``.
    """
    from scipy import sparse

    sources = graph.sources()
    is_entry = (graph.labels == graph.blank) & (sources != graph.destinations)
    blank_states, first = np.unique(graph.destinations[is_entry], return_index=True)
    token_states, first = np.unique(sources[is_entry][first], return_index=True)
    pairs = np.column_stack([token_states, blank_states[first]])[~np.isin(token_states, blank_states)]
    shape = len(pairs), members.shape[0]
    pairing = sparse.csr_matrix((np.ones(pairs.size), (np.arange(pairs.size) // 2, pairs.ravel())), shape)
    common = leaving[pairs[:, 0]].minimum(leaving[pairs[:, 1]])
    remaining = leaving - pairing.T @ common
    return sparse.vstack([members, pairing @ members], "csr"), sparse.vstack([remaining, common], "csr")


def _in_blocks(matrix: "csr_matrix", spare_row: int, dtype: np.dtype) -> Matrix:
    """Rows that end in the same column tend to share their other columns too, so they become neighbours."""
    matrix.sort_indices()
    sizes = matrix.getnnz(1)
    last_columns = np.where(sizes > 0, np.append(-1, matrix.indices)[matrix.indptr[1:]], -1)
    order = np.lexsort([sizes, last_columns])
    rows = np.append(order, np.full(-len(order) % BLOCK_ROWS, spare_row))
    ordered = matrix[order].astype(dtype)
    ordered.resize(len(rows), matrix.shape[1])
    blocks = ordered.tobsr((BLOCK_ROWS, 1))
    blocks.sort_indices()
    return Matrix(blocks.indptr.astype(np.int64), _times_lanes(blocks.indices), blocks.data.ravel(), _times_lanes(rows))


def _times_lanes(indexes: np.ndarray) -> np.ndarray:
    return (indexes * LANES).astype(np.uint32)
