"""Graphs as Graphviz drawings and as text. Rendering a drawing needs Graphviz's ``dot`` program."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.symbols import Symbols, shown_name

if TYPE_CHECKING:
    import graphviz

MAX_DRAWN_ARCS = 1000
MAX_LISTED_ARCS = 30

Outputs = tuple[np.ndarray, Symbols | None]  # a transducer's output labels, and their names


def draw(graph: RaggedArcs, symbols: Symbols | None, outputs: Outputs | None = None) -> "graphviz.Digraph":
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
    for source, destination, label, score, output in _rows(graph, outputs, graph.num_arcs):
        weight = math.exp(min(score, 700))
        if label == FINAL:
            final_weights[source] += weight
        else:
            text = _weighted(shown_name(label, symbols) + output, weight).replace("&", "&amp;")
            picture.edge(str(source), str(destination), graphviz.escape(text))
    for state, weight in final_weights.items():
        picture.node(str(state), _weighted(str(state), weight), shape="doublecircle")
    return picture


def notebook_svg(graph: RaggedArcs, symbols: Symbols | None = None, outputs: Outputs | None = None) -> str | None:
    """What a notebook shows; None lets it fall back to text."""
    try:
        return draw(graph, symbols, outputs).pipe(format="svg", encoding="utf-8")
    except (ImportError, RuntimeError, ValueError):  # no graphviz, no dot, or too large
        return None


def listing(graph: RaggedArcs, symbols: Symbols | None, outputs: Outputs | None) -> list[str]:
    """A line for each of the first arcs, with the labels and weights that a drawing shows."""
    lines = []
    for source, destination, label, score, output in _rows(graph, outputs, MAX_LISTED_ARCS):
        text = "is final" if label == FINAL else f"-> {destination}  {shown_name(label, symbols)}{output}"
        lines.append(f"{source} {_weighted(text, math.exp(min(score, 700)))}")
    hidden = graph.num_arcs - len(lines)
    return [*lines, f"and {hidden:,} more"] if hidden else lines


def _rows(graph: RaggedArcs, outputs: Outputs | None, count: int) -> Iterable[tuple[int, int, int, float, str]]:
    """The first arcs' sources, destinations, labels and scores, and what follows the label in a transducer."""
    suffixes: Iterable[str] = repeat("")
    if outputs is not None:
        labels, symbols = outputs
        suffixes = ("" if label == FINAL else f":{shown_name(label, symbols)}" for label in labels[:count].tolist())
    columns = graph.sources(), graph.destinations, graph.labels, graph.scores
    return zip(*(column[:count].tolist() for column in columns), suffixes, strict=False)


def _weighted(name: str, weight: float) -> str:
    return name if math.isclose(weight, 1, abs_tol=1e-6) else f"{name}/{weight:.2g}"
