"""Label graphs for one position of a transcript; `concat` strings them together."""

from collections.abc import Iterable

import numpy as np
import torch

from gtc_k2.graphs.builders.writer import GraphWriter, Part
from gtc_k2.graphs.core.labels import FINAL, WILDCARD
from gtc_k2.graphs.core.ragged import from_arc_list
from gtc_k2.graphs.core.weights import Scores
from gtc_k2.graphs.label_graph import LabelGraph, Weight


def one_of(candidates: Iterable[Part], log_weights: Scores | None = None) -> LabelGraph:
    """A graph that accepts any one candidate: a token, a token list or a graph. By default each weighs 1."""
    parts = list(candidates)
    if not parts or (log_weights is not None and len(log_weights) != len(parts)):
        raise ValueError(f"one_of needs candidates, and a weight for each or for none; it has {len(parts)} candidates")
    writer = GraphWriter()
    end = writer.state()
    for index, part in enumerate(parts):
        writer.part(0, end, part, f"candidate {index}", 0.0 if log_weights is None else log_weights[index])
    writer.final(end)
    return writer.graph()


def optional(part: Part, *, penalty: Weight = 0.0) -> LabelGraph:
    """A graph that accepts nothing at weight 1, or ``part`` at its weight times ``exp(-penalty)``."""
    return one_of([[], part], [0.0, -penalty])


def any_token(classes: int, *, blank: int | None = 0) -> LabelGraph:
    """A graph that accepts exactly one token, whichever of the ``classes`` it is, at weight 1."""
    labels = np.array([*(token for token in range(classes) if token != blank), FINAL])
    sources = (labels == FINAL).astype(np.int32)
    return LabelGraph(from_arc_list(2, sources, sources + 1, labels, torch.from_numpy(np.zeros(len(labels)))))


def any_stretch(*, penalty: Weight = 0.0) -> LabelGraph:
    """A graph that accepts nothing at weight 1, or one or more frames of anything at weight ``exp(-penalty)``."""
    return optional(WILDCARD, penalty=penalty)
