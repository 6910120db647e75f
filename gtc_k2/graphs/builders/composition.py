"""Union, concatenation, closure, composition and difference that count every path once, on acceptors and transducers.

Each takes tokens, token lists, confusion networks, label graphs and label-level FSAs. The result is an FSA if an
operand is one, and otherwise a `LabelGraph`. Gradients flow back to the operands' scores.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gtc_k2.graphs.algorithms.intersection import FAILURE, intersect, subtract
from gtc_k2.graphs.builders.choices import one_of
from gtc_k2.graphs.builders.writer import GraphWriter, Part, as_graph
from gtc_k2.graphs.core.arc_maps import follow
from gtc_k2.graphs.core.checks import token_id
from gtc_k2.graphs.core.fsa import Fsa, is_fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.symbol_table import Side, Token, unify
from gtc_k2.graphs.label_graph import (
    LabelGraph,
    SideName,
    check_no_wildcards,
    fsa_as_written,
    side_of,
    with_arcs,
    with_sides,
)

logger = logging.getLogger(__name__)


def union(*parts: Part) -> "LabelGraph | Fsa":
    """Union: accepts what any part accepts, at the sum of their weights. `one_of` also weighs the parts."""
    return _like_operands(lambda *parts: one_of(parts) if parts else LabelGraph.from_arcs([], {}), parts)


def concat(*parts: Part) -> "LabelGraph | Fsa":
    """Concatenation: accepts a sequence of each part in turn, at the product of their weights."""

    def join(*parts: Part) -> LabelGraph:
        writer = GraphWriter()
        state = 0
        for index, part in enumerate(parts):
            writer.part(state, state := writer.state(), part, f"part {index}")
        writer.final(state)
        return writer.graph()

    return _like_operands(join, parts)


def closure(part: Part) -> "LabelGraph | Fsa":
    """Kleene closure: accepts ``part`` zero or more times. Unlike in ``k2.closure``, arcs may enter its start."""

    def repeat(part: Part) -> LabelGraph:
        writer = GraphWriter()
        writer.part(0, 0, part, "the part")
        writer.final(0)
        return writer.graph()

    return _like_operands(repeat, [part])


def cross(inputs: Part, outputs: Part) -> "LabelGraph | Fsa":
    """The transducer that maps each sequence of one acceptor to each of another, at the product of their weights."""

    def pair(inputs: Part, outputs: Part) -> LabelGraph:
        reading = _acceptor(inputs, "the inputs")
        writing = _acceptor(outputs, "the outputs")
        return concat(
            with_sides(reading.arcs, side_of(reading), _epsilons(reading.arcs)),
            with_sides(writing.arcs, _epsilons(writing.arcs), side_of(writing)),
        )

    return _like_operands(pair, [inputs, outputs])


def compose(left: Part, right: Part, *, failure: Token | None = None) -> "LabelGraph | Fsa":
    """Composition: match ``left``'s outputs with ``right``'s inputs, or intersect two acceptors.

    Both sides may have epsilons. They are not removed, so a back-off language model stays small.

    Args:
        left: An acceptor or a transducer.
        right: Another, whose table must agree with that of ``left``'s outputs.
        failure: The input label of ``right``'s failure arcs, such as ``"#0"``. Such an arc is taken only if no other
            has the token, or to end where its state is not final. ``right`` then may have no input epsilons.
    """
    return _like_operands(partial(_compose, failure=failure, blank=_shared_blank([left, right])), [left, right])


def intersection(left: Part, right: Part) -> LabelGraph:
    """The paths of ``left``, with their outputs, times the weights that the acceptor ``right`` gives their inputs."""
    first, second = _restricted(as_graph(left, "the left side"), as_graph(right, "the right side"), "input")
    inputs, accepted = unify([side_of(first), side_of(_acceptor(second, "the right side"))], allow_missing=True)
    arcs, left_map, _ = intersect(_labelled(first, inputs), _labelled(second, accepted))
    if arcs.num_arcs == 0:
        _warn_of_missing_names(side_of(first), side_of(second))
    return with_arcs(LabelGraph(first.arcs, first.aux_labels, inputs.symbols, first.aux_symbols), arcs, left_map)


def difference(left: Part, right: Part) -> "LabelGraph | Fsa":
    """The paths of ``left`` whose inputs the acceptor ``right`` does not accept, whatever its weights are."""

    def without(left: Part, right: Part) -> LabelGraph:
        first = as_graph(left, "the left side")
        second = _acceptor(right, "the right side")
        check_no_wildcards(first, "a difference")
        check_no_wildcards(second, "a difference")
        # Names that only the left side has all become one id, which serves for matching and not for the result.
        inputs, excluded = unify([side_of(first), side_of(second)], allow_missing=True)
        arcs, arc_map = subtract(_labelled(first, inputs), _labelled(second, excluded))
        return with_arcs(first, replace(arcs, labels=first.arcs.labels[arc_map]), arc_map)

    return _like_operands(without, [left, right])


def _compose(left: Part, right: Part, failure: Token | None, blank: int | None) -> LabelGraph:
    first, second = _restricted(as_graph(left, "the left side"), as_graph(right, "the right side"), "output")
    has_made_up_outputs = first.aux_symbols is not None and first.aux_symbols.is_inferred
    if has_made_up_outputs and second.symbols is None and (first.symbols is None or not first.symbols.is_inferred):
        first = first.project()  # bare ids cannot be these words, so they are tokens
    if blank and second.symbols is None and (first.outputs() == blank).any() and blank not in second.arcs.labels:
        second = second.relabel({0: blank})  # as in k2, since outputs keep its ids
    middle, right_inputs = unify([side_of(first, "output"), side_of(second)], allow_missing=True)
    if failure is not None:
        right_inputs = right_inputs._replace(
            labels=np.where(_failure_arcs(second, failure), FAILURE, right_inputs.labels)
        )
    arcs, left_map, right_map = intersect(_labelled(first, middle), _labelled(second, right_inputs))
    if arcs.num_arcs == 0:
        _warn_of_missing_names(side_of(first, "output"), side_of(second), failure)
    inputs = _followed(middle if first.aux_labels is None else side_of(first), left_map)
    outputs = _followed(right_inputs if second.aux_labels is None else side_of(second, "output"), right_map)
    is_acceptor = first.aux_labels is None and second.aux_labels is None
    return with_sides(arcs, inputs, None if is_acceptor else outputs)


def _warn_of_missing_names(left: Side, right: Side, failure: Token | None = None) -> None:
    """Say why a result may be empty. That is no error, but a name outside a given table is most often a slip."""
    for named, other, owner in ((left, right, "right"), (right, left, "left")):
        table = other.symbols
        if named.symbols is None or not named.symbols.is_inferred or table is None or table.is_inferred:
            continue
        names = (named.symbols[label] for label in named.used())
        missing = next((name for name in names if name != failure and table.find(name) is None), None)
        if missing is not None:
            logger.warning("the result accepts nothing, and %r is not in the %s side's symbol table", missing, owner)


def _failure_arcs(graph: LabelGraph, failure: Token) -> np.ndarray:
    """Which arcs have the id or the name ``failure``."""
    if not isinstance(failure, str):
        return graph.arcs.labels == token_id(failure, "failure")
    label = None if graph.symbols is None else graph.symbols.find(failure)
    if label is None:
        raise ValueError(f"the failure label {failure!r} is not in the right side's symbol table")
    return graph.arcs.labels == label


def _restricted(left: LabelGraph, right: LabelGraph, side: SideName) -> tuple[LabelGraph, LabelGraph]:
    """The operands, of which one that is built on demand is cut down to what the other can reach."""
    if type(right) is not LabelGraph:
        right = right.restricted_to(left.project(side))
    if type(left) is not LabelGraph:
        left = left.restricted_to(right.project())
    return left, right


def _acceptor(part: Part, owner: str) -> LabelGraph:
    graph = as_graph(part, owner)
    if graph.aux_labels is not None:
        raise ValueError(f"{owner} must be an acceptor; project() the transducer first")
    return graph


def _labelled(graph: LabelGraph, side: Side) -> RaggedArcs:
    return replace(graph.arcs, labels=side.labels.astype(np.int32, copy=False))


def _epsilons(arcs: RaggedArcs) -> Side:
    return Side(np.where(arcs.labels == FINAL, FINAL, EPSILON), None)


def _followed(side: Side, arc_map: np.ndarray) -> Side:
    """The labels of the arcs ``arc_map``, with an epsilon for -1."""
    return side._replace(labels=follow(side.labels, arc_map, EPSILON))


def _shared_blank(parts: Sequence[Part]) -> int | None:
    blanks = {part.blank for part in parts if is_fsa(part) and hasattr(part, "blank")}
    if len(blanks) > 1:
        raise ValueError(f"the FSAs were made for different blanks: {blanks}")
    return blanks.pop() if blanks else 0


def _like_operands(operation: Callable[..., LabelGraph], parts: Sequence[Part]) -> "LabelGraph | Fsa":
    """The result of ``operation``, as an FSA if a part is one."""
    if not any(map(is_fsa, parts)):
        return operation(*parts)
    blank = _shared_blank(parts)
    graphs = [LabelGraph.from_fsa(part, blank) if is_fsa(part) else part for part in parts]
    return fsa_as_written(operation(*graphs), blank)
