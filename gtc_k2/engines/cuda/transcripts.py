"""The tables of plain CTC, written straight from the transcripts, with no frame graph in between.

A transcript of ``n`` tokens has ``2n + 2`` states of one node each. Forward, the odd nodes are the blanks, node ``2i``
is token ``i``, and node ``2n + 2`` is the final state. Backward, they are the same in the reverse order. A node reads
itself and the node before it; the final state and a token that differs from the previous one also read the one
before that.
"""

from dataclasses import dataclass

import numpy as np

from gtc_k2.engines.cuda.tables import (
    ARCS,
    CLASSES,
    COLUMNS,
    FINAL_NODE,
    LABELS,
    NODE_COLUMNS,
    NODES,
    PARTNERS,
    SOURCES,
    TABLE,
    WIDTH,
    column_of,
)
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, sizes_of
from gtc_k2.native.jit import inlined, kernel


@dataclass(eq=False)
class Transcripts(RaggedArcs):
    """Chains of tokens without weights, which in a `Job` for the CUDA engine stand for their CTC graphs."""

    blank: int

    def node_counts(self) -> np.ndarray:
        """Each item's nodes. A chain of ``n`` tokens has ``n + 2`` states."""
        return 2 * sizes_of(self.state_splits) - 1


@kernel
def write_transcripts(labels: np.ndarray, blank: int, headers: np.ndarray, words: np.ndarray, classes: int) -> None:
    """What `write_tables` does. ``labels`` has each item's tokens and then `FINAL`."""
    columns = np.empty(classes, np.uint32)
    first = 0
    for header in headers:
        nodes = header[NODES]
        end = first + nodes // 2
        table = words[header[TABLE] : header[CLASSES]]
        table[:] = 0
        header[FINAL_NODE] = nodes - 1
        header[COLUMNS] = _write_transcript(
            labels[first:end], blank, table.reshape(ARCS, nodes), words[header[CLASSES] :], columns
        )
        first = end


@inlined
def _write_transcript(
    labels: np.ndarray, blank: int, table: np.ndarray, item_classes: np.ndarray, columns: np.ndarray
) -> int:
    """Write into a table of zeros, and return the number of the item's classes."""
    nodes = table.shape[1]
    for index in range(1, nodes):
        node = np.uint64(index)
        table[SOURCES, node] = table[SOURCES + WIDTH, node] = index
        table[SOURCES + 1, node] = table[SOURCES + WIDTH + 1, node] = index - 1
        table[PARTNERS, node] = nodes - index
        table[LABELS, node] = table[LABELS + 1, node] = blank
    table[SOURCES, nodes - 1] = table[SOURCES + WIDTH, 1] = 0  # the final state has no loop
    table[LABELS, 0] = table[LABELS + 1, 0] = FINAL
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
