"""Graphs among the labels of a supervision, to and from JSON."""

from typing import cast

from lhotse import SupervisionSegment

from gtc_k2.data.manifests.stored_labels import StoredGraph, with_field
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.writer import Part, as_arcs
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.tokenizers.base import Tokenizer


def with_graph(supervision: SupervisionSegment, graph: Part | GraphBatch, tokenizer: Tokenizer) -> SupervisionSegment:
    """Copy a supervision so that it is trained on a label graph or on one frame graph, over ``tokenizer``'s ids.

    The labels of a graph with a symbol table are looked up by their names.
    """
    if isinstance(graph, LabelGraph) and graph.symbols is not None:
        graph = graph.with_symbols(tokenizer.symbols)
    return with_field(supervision, tokenizer=tokenizer.fingerprint, graph=graph_to_json(graph))


def graph_to_json(graph: Part | GraphBatch) -> StoredGraph:
    """A label graph, or a batch of one frame graph, in the form in which it is stored."""
    if isinstance(graph, GraphBatch) and (len(graph) != 1 or graph.blank != Tokenizer.blank):
        raise ValueError(f"a supervision takes one frame graph, made for blank={Tokenizer.blank}")
    ragged = graph if isinstance(graph, GraphBatch) else as_arcs(graph, "the graph")
    ragged.check_detached("stored")
    arcs, finals = LabelGraph(trim(ragged)).to_arcs()
    # Rows are lists, as they are when read back from JSON.
    rows = {"arcs": [list(arc) for arc in arcs], "finals": [list(final) for final in finals.items()]}
    return cast(StoredGraph, {"level": "frame" if isinstance(graph, GraphBatch) else "label", **rows})


def graph_from_json(stored: StoredGraph) -> LabelGraph | GraphBatch:
    """The label graph, or the batch of one frame graph, that `graph_to_json` stored."""
    try:
        graph = LabelGraph.from_arcs(stored["arcs"], stored["finals"])
        level = stored["level"]
    except (KeyError, TypeError, OverflowError):
        raise ValueError('its graph needs "level", "arcs" and "finals"') from None
    if level == "label":
        return graph
    if level != "frame" or any(arc[2] is None for arc in stored["arcs"]):
        raise ValueError('its graph must have the level "label", or "frame" and no epsilons')
    return GraphBatch.from_frame_arcs(graph.arcs, [Tokenizer.blank])
