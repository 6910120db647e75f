"""Every form of supervision that the loss and the aligner take, as checked frame graphs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import torch

from gtc_k2.engines.inputs import check_blank
from gtc_k2.graphs.batch import GraphBatch, Label
from gtc_k2.graphs.core.fsa import is_fsa, read_fsa
from gtc_k2.graphs.core.labels import ANY_FRAME, ANY_FRAME_EXCEPT, FINAL, GARBAGE, PAUSE, WILDCARD
from gtc_k2.graphs.core.ragged import RaggedArcs

if TYPE_CHECKING:
    import k2

# A list holds one utterance's labels in each item, which then gets the CTC topology, or whole batches of frame graphs.
Graphs: TypeAlias = "GraphBatch | k2.Fsa | Sequence[Label | GraphBatch | k2.Fsa] | torch.Tensor | k2.RaggedTensor"


def frame_graphs(graphs: Graphs, blank: int | None, scores: torch.Tensor) -> tuple[RaggedArcs, int | None]:
    """The graphs for ``[batch, frames, classes]`` scores, and their blank. ``blank`` is for those without one."""
    batch, _, classes = scores.shape
    if not (is_fsa(graphs) or isinstance(graphs, GraphBatch)):
        check_blank(blank, classes)
        if isinstance(graphs, (list, tuple)):
            graphs = GraphBatch.join(graphs, blank=blank)
        else:
            graphs = GraphBatch.build(graphs, blank=blank)
    graph_blank = getattr(graphs, "blank", blank)
    if blank not in (0, graph_blank):
        raise ValueError(f"the graphs were made for blank={graph_blank}, but blank={blank} was asked for")
    arcs = graphs if isinstance(graphs, GraphBatch) else read_fsa(graphs, "frame")
    arcs.check_layout()
    if len(arcs) != batch:
        raise ValueError(f"there are {len(arcs)} graphs for {batch} utterances")
    check_labels(arcs, classes)
    return arcs, graph_blank


def check_labels(graphs: RaggedArcs, classes: int) -> None:
    """Refuse a label that is neither a class nor a wildcard."""
    labels = graphs.labels
    if labels.min(initial=0) >= FINAL and labels.max(initial=0) < classes:
        return
    valid = ((labels >= FINAL) & (labels < classes)) | ((labels >= ANY_FRAME) & (labels < ANY_FRAME_EXCEPT + classes))
    valid |= (labels == WILDCARD) | (labels == GARBAGE) | (labels == PAUSE)
    if not valid.all():
        arc = valid.argmin()
        item = graphs.arc_graphs()[arc]
        raise ValueError(f"item {item} has label {labels[arc]}, but the classes go from 0 to {classes - 1}")
