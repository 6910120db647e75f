"""Plain CTC's transcripts, whose frame graphs are left to the engine."""

from dataclasses import dataclass

import numpy as np

from gtc_k2.graphs.algorithms.topology import MAX_GRAPH_ARCS, ctc_topology
from gtc_k2.graphs.core.ragged import RaggedArcs, sizes_of

_MOST_ARCS_PER_TOKEN = 7  # as the topology bounds them


@dataclass(eq=False)
class Transcripts(RaggedArcs):
    """Chains of tokens without weights, which in a `Job` stand for their CTC graphs.

    The CUDA engine needs no such graphs, and the fused engine builds each on the thread that reads it.
    """

    blank: int

    def frame_graphs(self) -> RaggedArcs:
        """The graphs that they stand for."""
        return ctc_topology(self.blank).expand(self)[0]

    def node_counts(self) -> np.ndarray:
        """Each item's nodes in the CUDA engine. A chain of ``n`` tokens has ``n + 2`` states."""
        return 2 * sizes_of(self.state_splits) - 1


def ctc_graphs(chains: RaggedArcs, blank: int) -> RaggedArcs:
    """The `Job.graphs` of plain CTC."""
    transcripts = Transcripts(*chains.structure(), chains.scores, blank)
    if np.count_nonzero(chains.labels == blank) or _MOST_ARCS_PER_TOKEN * chains.num_arcs > MAX_GRAPH_ARCS:
        return transcripts.frame_graphs()  # which names an item that has the blank, or is too long
    return transcripts
