"""The tables of transcripts, which have one node for each state and so need no numbering.

Of ``m`` states, state ``s`` is the node ``s + 1`` forward and ``m - s`` backward. That serves any *sparse* graph: one
in which at most `WIDTH` arcs leave a state, and at most as many enter it, all with one label. The frame graphs of
transcripts are sparse, for CTC, LF-MMI and transducers.

Plain CTC needs no frame graph at all. A transcript of ``n`` tokens has ``2n + 2`` states. Forward, the odd nodes are
the blanks, node ``2i`` is token ``i``, and node ``2n + 2`` is the final state. A node reads itself and the node before
it; the final state and a token that differs from the previous one also read the one before that.
"""

import numpy as np

from gtc_k2.engines.cuda.tables import (
    ARCS,
    CLASSES,
    COLUMNS,
    END_ARC,
    FINAL_NODE,
    FIRST_ARC,
    LABELS,
    NODE_COLUMNS,
    NODES,
    PARTNERS,
    SOURCES,
    WIDTH,
    column_of,
    empty_table,
    write_columns,
)
from gtc_k2.graphs.core.ragged import Structure
from gtc_k2.native.borrowing import borrowed
from gtc_k2.native.jit import inlined, kernel


@kernel
def write_transcripts(labels: np.ndarray, blank: int, headers: np.ndarray, words: np.ndarray, classes: int) -> None:
    """What `write_tables` does. ``labels`` has each item's tokens and then `FINAL`."""
    columns = np.empty(classes, np.uint32)
    first = 0
    for header in headers:
        nodes = header[NODES]
        end = first + nodes // 2
        table = empty_table(header, words)
        header[FINAL_NODE] = nodes - 1
        header[COLUMNS] = _write_transcript(labels[first:end], blank, table, words[header[CLASSES] :], columns)
        first = end


@inlined
def _write_transcript(
    labels: np.ndarray, blank: int, table: np.ndarray, item_classes: np.ndarray, columns: np.ndarray
) -> int:
    """Write into an empty table, and return the number of the item's classes."""
    nodes = table.shape[1]
    for index in range(1, nodes):
        node = np.uint64(index)
        table[SOURCES, node] = table[SOURCES + WIDTH, node] = index
        table[SOURCES + 1, node] = table[SOURCES + WIDTH + 1, node] = index - 1
        table[PARTNERS, node] = nodes - index
        table[LABELS, node] = table[LABELS + 1, node] = blank
    table[SOURCES, nodes - 1] = table[SOURCES + WIDTH, 1] = 0  # the final state has no loop
    _, count = column_of(blank, item_classes, 0, columns)
    for position in range(len(labels)):
        label = labels[position]
        node = np.uint64(2 * position + 2)
        partner = np.uint64(nodes - 2 * position - 2)
        table[LABELS, node] = table[LABELS + 1, partner] = label
        table[NODE_COLUMNS, node], count = column_of(label, item_classes, count, columns)
        if position > 0 and label != labels[position - 1]:
            table[SOURCES + 2, node] = 2 * position
            table[SOURCES + WIDTH + 2, partner + np.uint64(2)] = partner
    return count


@kernel
def write_sparse_tables(graphs: Structure, headers: np.ndarray, words: np.ndarray, classes: int) -> bool:
    """What `write_tables` does, for graphs with at most `WIDTH` arcs out of each state.

    It stops and returns false at a graph in which the arcs into a state need several nodes.
    """
    state_splits, arc_splits, destinations, labels = borrowed(graphs)
    columns = np.empty(classes, np.uint32)
    for item in range(len(headers)):
        header = headers[item]
        splits = arc_splits[state_splits[item] : state_splits[item + 1] + 1]
        table = empty_table(header, words)
        if not _write_sparse_table(splits, destinations, labels, table):
            return False
        header[FIRST_ARC], header[END_ARC] = splits[0], splits[-1]
        header[FINAL_NODE] = header[NODES] - 1
        header[COLUMNS] = write_columns(table, words[header[CLASSES] :], columns)
    return True


@inlined
def _write_sparse_table(
    arc_splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray, table: np.ndarray
) -> bool:
    """Write one graph's table, and return whether it fits. The plane `PARTNERS` first counts each node's in-arcs."""
    nodes = table.shape[1]
    for state in range(nodes - 1):
        first = arc_splits[np.uint64(state)]
        back_node = np.uint64(nodes - 1 - state)
        for index in range(arc_splits[np.uint64(state + 1)] - first):
            arc = np.uint64(first + index)
            node = np.uint64(destinations[arc] + 1)
            label = labels[arc]
            in_arc = table[PARTNERS, node]
            if in_arc == WIDTH or (in_arc > 0) & (table[LABELS, node] != label):
                return False
            table[PARTNERS, node] = in_arc + 1
            table[LABELS, node] = label
            table[np.uint64(SOURCES + in_arc), node] = state + 1
            table[np.uint64(SOURCES + WIDTH + index), back_node] = nodes - 1 - destinations[arc]
            if len(table) > ARCS:
                table[np.uint64(ARCS + in_arc), node] = table[np.uint64(ARCS + WIDTH + index), back_node] = arc
    for index in range(1, nodes):
        node = np.uint64(index)
        table[LABELS + 1, np.uint64(nodes - index)] = table[LABELS, node]
        table[PARTNERS, node] = nodes - index if table[PARTNERS, node] else 0
    return True
