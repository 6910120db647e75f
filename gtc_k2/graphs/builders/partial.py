"""Label graphs for transcripts that are incomplete or wrong. docs/supervision.md has their formulas."""

from collections.abc import Sequence

import numpy as np
import torch

from gtc_k2.graphs.builders.writer import GraphWriter, Part, as_graph
from gtc_k2.graphs.core.checks import checked_weights, token_ids
from gtc_k2.graphs.core.labels import ANY_FRAME, ANY_FRAME_EXCEPT, FINAL, GARBAGE, PAUSE, WILDCARD
from gtc_k2.graphs.core.ragged import from_arc_list, take
from gtc_k2.graphs.core.symbol_table import is_token
from gtc_k2.graphs.label_graph import LabelGraph, Weight, with_arcs


def unknown_ends(label: Part, *, before: bool = True, after: bool = True, penalty: Weight = 0.0) -> LabelGraph:
    """W-CTC (wild-card CTC): ``label`` covers some span of the frames, and the loss sums over all spans.

    Each side that is left unexplained costs ``penalty``.
    """
    writer = GraphWriter()
    first, last, end = writer.state(), writer.state(), writer.state()
    writer.arc(0, first)
    writer.embed(first, last, as_graph(label, "the label"))
    writer.arc(last, end)
    writer.final(end)
    for pause in [], [PAUSE]:  # the blanks that lead and trail within the span
        if before:
            writer.path(0, first, [WILDCARD, *pause], -penalty)
        if after:
            writer.path(last, end, [*pause, WILDCARD], -penalty)
    return writer.graph()


def missing_tokens(tokens: Sequence[int], *, penalty: Weight = 0.0) -> LabelGraph:
    """STC (star temporal classification): any number of tokens may be missing anywhere.

    Each frame that a missing token takes costs ``penalty``.
    With ``merge_repeated=False``, as its authors use it, every labelling of the frames counts at most once.
    """
    ids = token_ids(tokens, "the transcript")
    if not is_token(ids).all():
        raise ValueError("missing_tokens takes plain tokens, not wildcards")
    states = np.arange(len(ids) + 1)
    labels = np.concatenate([ids, [FINAL], ANY_FRAME_EXCEPT + ids, [ANY_FRAME]])
    scores = checked_weights([0.0, -penalty], lambda _: "a missing token").repeat_interleave(len(states))
    return LabelGraph(
        from_arc_list(len(states), np.tile(states, 2), np.concatenate([states + 1, states]), labels, scores)
    )


def flawed(label: Part, *, bypass: Weight | None, insertion: Weight | None = None) -> LabelGraph:
    """BTC and OTC: a garbage token may replace any token of ``label``, and may be inserted anywhere.

    The names stand for bypass temporal classification and omni-temporal classification.

    Args:
        label: A transcript or a label graph.
        bypass: The penalty for a replacement, or None to allow none.
        insertion: The penalty for an insertion, or None to allow none, which is BTC.
    """
    original = as_graph(label, "the label").without_epsilons()
    graph = original.arcs
    sources = graph.sources()
    states = np.arange(graph.state_splits[1] - 1)
    parts = [(sources, graph.destinations, graph.labels, np.arange(graph.num_arcs))]
    scores = [graph.scores]
    if bypass is not None:
        arcs = np.flatnonzero(is_token(graph.labels))
        parts.append((sources[arcs], graph.destinations[arcs], np.full(len(arcs), GARBAGE), arcs))
        scores.append(take(graph.scores, arcs) + checked_weights([-bypass], lambda _: "a bypass"))
    if insertion is not None:
        parts.append((states, states, np.full(len(states), GARBAGE), np.full(len(states), -1)))
        scores.append(checked_weights([-insertion], lambda _: "an insertion").expand(len(states)))
    sources, destinations, labels, arc_map = map(np.concatenate, zip(*parts, strict=True))
    with_garbage = from_arc_list(len(states), sources, destinations, labels, torch.cat(scores))
    return with_arcs(original, with_garbage, arc_map[np.argsort(sources, kind="stable")])
