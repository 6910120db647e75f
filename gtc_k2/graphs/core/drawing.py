"""Graphs as Graphviz drawings. Rendering them needs Graphviz's ``dot`` program."""

import math
from collections import defaultdict
from typing import TYPE_CHECKING

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.symbols import Symbols, shown_name

if TYPE_CHECKING:
    import graphviz

MAX_DRAWN_ARCS = 1000


def draw(graph: RaggedArcs, symbols: Symbols | None) -> "graphviz.Digraph":
    """A ``graphviz.Digraph`` of one graph. Weights are shown as probabilities, and left out where they are 1."""
    import graphviz

    if graph.num_arcs > MAX_DRAWN_ARCS:
        raise ValueError(f"{graph.num_arcs:,} arcs are too many to draw; the limit is {MAX_DRAWN_ARCS:,}")
    font = {"fontname": "Helvetica", "fontsize": "11"}
    circle = {"shape": "circle", "width": "0.3", "margin": "0.02"}
    picture = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "ranksep": "0.3"}, node_attr=font | circle, edge_attr=font | {"arrowsize": "0.6"}
    )
    picture.node("0", style="bold")
    final_weights: dict[int, float] = defaultdict(float)
    for source, destination, label, score in graph.rows():
        weight = math.exp(min(score, 700))
        if label == FINAL:
            final_weights[source] += weight
        else:
            text = _weighted(shown_name(label, symbols), weight).replace("&", "&amp;")
            picture.edge(str(source), str(destination), graphviz.escape(text))
    for state, weight in final_weights.items():
        picture.node(str(state), _weighted(str(state), weight), shape="doublecircle")
    return picture


def notebook_svg(graph: RaggedArcs, symbols: Symbols | None = None) -> str | None:
    """What a notebook shows; None lets it fall back to text."""
    try:
        return draw(graph, symbols).pipe(format="svg", encoding="utf-8")
    except (ImportError, RuntimeError, ValueError):  # no graphviz, no dot, or too large
        return None


def _weighted(name: str, weight: float) -> str:
    return name if math.isclose(weight, 1, abs_tol=1e-6) else f"{name}/{weight:.2g}"
