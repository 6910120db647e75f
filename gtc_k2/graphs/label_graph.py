"""Label graphs: which token sequences are allowed, and what each weighs.

The class holds a graph with its outputs and symbols. Its methods hand the work to `arc_lists`, `algorithms` and
`queries`.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch

from gtc_k2.graphs.algorithms.epsilon import remove_epsilons, remove_epsilons_with_arc_map
from gtc_k2.graphs.algorithms.intersection import intersect
from gtc_k2.graphs.algorithms.optimization import optimize
from gtc_k2.graphs.algorithms.ordering import reverse, top_sort, unentered_start
from gtc_k2.graphs.algorithms.trimming import trim, trim_with_arc_map
from gtc_k2.graphs.arc_lists import Arc, Finals, as_columns, prefix_tree
from gtc_k2.graphs.core.arc_maps import follow
from gtc_k2.graphs.core.drawing import draw, listing, notebook_svg
from gtc_k2.graphs.core.fsa import (
    Fsa,
    from_k2_labels,
    outside_inference_mode,
    read_label_transducer,
    to_fsa_vec,
    to_k2_labels,
)
from gtc_k2.graphs.core.labels import EPSILON, FINAL, MAX_LABEL, RESERVED
from gtc_k2.graphs.core.ragged import RaggedArcs, chains, from_arc_list
from gtc_k2.graphs.core.symbol_table import (
    AnySymbols,
    Side,
    SymbolTable,
    Token,
    Transcript,
    as_tokens,
    encode,
    from_k2_table,
    renumbered,
    to_k2_table,
    unify,
)
from gtc_k2.graphs.core.symbols import Symbols
from gtc_k2.graphs.core.weights import Scores, Weight, as_weights
from gtc_k2.graphs.queries.best_paths import within_beam
from gtc_k2.graphs.queries.best_sequences import best_sequences
from gtc_k2.graphs.queries.oracle import oracle_errors
from gtc_k2.graphs.queries.path_sums import arc_posteriors, entropy, normalized_scores, total_weight
from gtc_k2.graphs.queries.sampling import sample_sequences

if TYPE_CHECKING:
    import graphviz

    from gtc_k2.graphs.builders.writer import Part

NO_OUTPUT = 0
NEEDS_IDS = "the graph has names and no integer token ids; spell() it, or give it the model's table with with_symbols()"

SideName = Literal["input", "output"]


@dataclass(frozen=True, eq=False)
class LabelGraph:
    """A weighted acceptor or transducer of tokens. A sequence weighs the sum of the paths that spell it.

    A transducer has output labels, k2's ``aux_labels``: ``[arcs]``, 0 where an arc has none and -1 on final arcs.
    ``symbols`` and ``aux_symbols`` name the two sides. The loss and the queries read only the inputs.

    The operators are ``a | b`` (`union`), ``a + b`` (`concat`), ``a @ b`` (`compose`), ``a - b`` (`difference`),
    ``a & b`` (the intersection of ``a``'s inputs with the acceptor ``b``) and ``a ** n`` (``n`` times ``a``).
    """

    arcs: RaggedArcs
    aux_labels: np.ndarray | None = None
    symbols: SymbolTable | None = None
    aux_symbols: SymbolTable | None = None

    @property
    def num_states(self) -> int:
        """The number of states without epsilons, which sets the cost of the loss."""
        return int(remove_epsilons(self.arcs).state_splits[1])

    @property
    def num_arcs(self) -> int:
        """The number of arcs without epsilons, with one for each final state."""
        return remove_epsilons(self.arcs).num_arcs

    def __repr__(self) -> str:
        return f"LabelGraph({self.arcs.state_splits[1]} states and {self.arcs.num_arcs} arcs as written)"

    def __str__(self) -> str:
        kind = "An acceptor" if self.aux_labels is None else "A transducer"
        lines = listing(self.arcs, self.symbols, self._outputs_if_any())
        return "\n  ".join([f"{kind} of {self.arcs.state_splits[1]:,} states and {self.arcs.num_arcs:,} arcs", *lines])

    def _repr_svg_(self) -> str | None:
        return notebook_svg(self.arcs, self.symbols, self._outputs_if_any())

    def draw(self, symbols: Symbols | None = None, aux_symbols: Symbols | None = None) -> "graphviz.Digraph":
        """A ``graphviz.Digraph``, which a notebook shows and whose ``render`` writes a picture.

        The names are those of the graph's own tables, unless others are given.
        """
        outputs = self._outputs_if_any()
        if outputs is not None and aux_symbols is not None:
            outputs = outputs._replace(symbols=SymbolTable(aux_symbols))
        return draw(self.arcs, self.symbols if symbols is None else symbols, outputs)

    # Making a graph, and converting it

    @classmethod
    def from_arcs(
        cls,
        arcs: Iterable[Arc],
        finals: Finals,
        *,
        symbols: "AnySymbols | None" = None,
        aux_symbols: "AnySymbols | None" = None,
    ) -> "LabelGraph":
        """A graph from the arcs of any acceptor or transducer that starts in state 0.

        Args:
            arcs: ``(source, destination, token, log weight)``, or ``(source, destination, token, output, log weight)``.
                A token or an output is an id or a name, and None is an epsilon.
            finals: The log weight of ending in each final state.
            symbols: The table of the tokens.
            aux_symbols: The table of the outputs.
        """
        return from_columns(*as_columns(arcs, finals, SymbolTable.of(symbols), SymbolTable.of(aux_symbols)))

    @classmethod
    def from_nbest(
        cls,
        transcripts: Sequence[Transcript],
        scores: Scores | None = None,
        *,
        scale: float = 1.0,
        symbols: "AnySymbols | None" = None,
    ) -> "LabelGraph":
        """An N-best graph: exactly these transcripts, each weighing ``softmax(scale * scores)``. Duplicates add up.

        A transcript is a list of ids or names, or a string of words.
        """
        arcs, table = prefix_tree(transcripts, scores, scale, SymbolTable.of(symbols))
        return LabelGraph(arcs, symbols=table)

    @classmethod
    def from_fsa(cls, fsa: Fsa, blank: int | None = 0) -> "LabelGraph":
        """Read a label-level ``k2.Fsa``, with its ``aux_labels`` and tables. In it ``blank`` stands for token 0."""
        arcs, aux_labels = read_label_transducer(fsa, blank)
        symbols = from_k2_table(getattr(fsa, "labels_sym", None), arcs.labels, blank)
        if aux_labels is None:
            return LabelGraph(arcs, symbols=symbols)
        aux_symbols = from_k2_table(getattr(fsa, "aux_labels_sym", None), from_k2_labels(aux_labels, None), None)
        return LabelGraph(arcs, aux_labels, symbols, aux_symbols)

    def to_fsa(self, blank: int | None = 0) -> Fsa:
        """An arc-sorted ``k2.Fsa`` with the outputs and the tables, whose input ids 0 and ``blank`` trade places.

        No arc enters its start, and its only epsilons are those with an output. Without cycles it is top-sorted.
        """
        graph = self.without_epsilons()
        return fsa_as_written(with_arcs(graph, *unentered_start(graph.arcs)), blank)

    def to_arcs(self) -> tuple[list[Arc], dict[int, float]]:
        """The arguments of `from_arcs` that give this graph, with the weights as plain numbers.

        Labels are ids, unless the graph was made from names alone.
        """
        columns = []
        for side in [side_of(self, "input")] + ([] if self.aux_labels is None else [side_of(self, "output")]):
            tokens = side.tokens() if side.symbols is not None and side.symbols.is_inferred else side.labels.tolist()
            columns.append([None if token == EPSILON else token for token in tokens])
        rows = zip(self.arcs.rows(), *columns, strict=True)
        arcs = [(*row[:2], *tokens, row[3]) for row, *tokens in rows if row[2] != FINAL]
        return arcs, final_weights(self.arcs)

    # Queries

    def total_weight(self) -> torch.Tensor:
        """The log of the summed weight of all paths, as a differentiable tensor. A sum that diverges is an error."""
        return total_weight(trim(self.arcs))

    def weight_of(self, tokens: Transcript) -> torch.Tensor:
        """The log of the summed weight of the paths that spell ``tokens``, as a differentiable tensor."""
        side = encode(as_tokens(tokens, "the sequence"), None, "the sequence")
        side = side._replace(labels=side.labels[side.labels != EPSILON])
        graph = self.restricted_to(LabelGraph(_chain(side.labels), symbols=side.symbols))
        check_no_wildcards(graph, "a sequence's weight")
        return total_weight(intersect(graph.arcs, _chain(graph._ids(side)))[0])

    def nbest(self, n: int, *, best_path: bool = False) -> list[tuple[list[Token], float]]:
        """Up to ``n`` distinct ``(tokens, log weight)``, best first, each with the sum of its paths.

        With ``best_path``, a sequence weighs only what its best path does, as in the tropical semiring.
        """
        sequences = best_sequences(self.arcs, _count(n), best_path)
        return [(Side(labels, self.symbols).tokens(), weight) for labels, weight in sequences]

    def sample(self, n: int, *, generator: torch.Generator | None = None) -> list[list[Token]]:
        """``n`` sequences, drawn independently in proportion to their weights, by torch's random numbers."""
        sequences = sample_sequences(self._with_paths("sample").arcs, _count(n), generator)
        return [Side(labels, self.symbols).tokens() for labels in sequences]

    def arc_posteriors(self) -> torch.Tensor:
        """``[arcs]``, the probability that a path takes each of ``graph.arcs``, or on a cycle, its expected count."""
        arcs, arc_map = trim_with_arc_map(self.arcs)
        posteriors = arc_posteriors(arcs) if arcs.num_arcs else arcs.scores
        if arcs is self.arcs:
            return posteriors
        return posteriors.new_zeros(self.arcs.num_arcs).index_put((torch.from_numpy(arc_map),), posteriors)

    def entropy(self) -> torch.Tensor:
        """The entropy of the distribution over paths, in nats. It is that of the sequences if each has one path."""
        return entropy(self._with_paths("have an entropy").arcs)

    def oracle_errors(self, reference: Transcript) -> int:
        """The edit distance from ``reference`` to the nearest sequence that the graph accepts."""
        tokens = self._ids(encode(as_tokens(reference, "the reference"), None, "the reference"))
        return oracle_errors(self._with_paths("have an oracle error").arcs, tokens[tokens != EPSILON])

    def oracle_error_rate(self, reference: Transcript) -> float:
        """`oracle_errors` per token of the reference."""
        return self.oracle_errors(reference) / max(len(as_tokens(reference, "the reference")), 1)

    def _ids(self, sequence: Side) -> np.ndarray:
        """A sequence in this graph's ids. A name that the graph does not know gets an id that matches no token."""
        if sequence.symbols is not None and self.symbols is not None:
            return renumbered(sequence, self.symbols, allow_missing=True)
        return unify([sequence, side_of(self, "input")], allow_missing=True)[0].labels

    def _with_paths(self, action: str) -> "LabelGraph":
        graph = self.trimmed()
        if graph.arcs.num_arcs == 0:
            raise ValueError(f"a graph that accepts nothing cannot {action}")
        return graph

    # Operations on weights

    def prune(self, beam: float) -> "LabelGraph":
        """The arcs that lie on a path whose log weight is at most ``beam`` below the best path's."""
        if not beam >= 0:
            raise ValueError(f"beam must be 0 or more, not {beam}")
        graph = self.trimmed()
        if graph.arcs.num_arcs == 0:
            return graph
        is_pruned = torch.from_numpy(~within_beam(graph.arcs, beam))
        return graph._with_scores(graph.arcs.scores.masked_fill(is_pruned, -math.inf)).trimmed()

    def normalize(self) -> "LabelGraph":
        """Divide every path's weight by the total, and push the weights so that each state's arcs sum to 1."""
        graph = self._with_paths("be normalized")
        return graph._with_scores(normalized_scores(graph.arcs))

    def scale(self, factor: Weight) -> "LabelGraph":
        """Multiply every arc's log weight by ``factor``. An impossible arc stays impossible."""
        value = as_weights([factor])
        if not value.isfinite():
            raise ValueError(f"the factor must be a finite number, not {factor}")
        is_impossible = self.arcs.scores == -math.inf
        scaled = self.arcs.scores.masked_fill(is_impossible, 0.0) * value
        return self._with_scores(scaled.masked_fill(is_impossible, -math.inf))

    def _with_scores(self, scores: torch.Tensor) -> "LabelGraph":
        return LabelGraph(RaggedArcs(*self.arcs.structure(), scores), self.aux_labels, self.symbols, self.aux_symbols)

    # Operations on labels

    def outputs(self) -> np.ndarray:
        """Each arc's output label: its ``aux_labels``, or in an acceptor, no output."""
        return np.where(self.arcs.labels == FINAL, FINAL, NO_OUTPUT) if self.aux_labels is None else self.aux_labels

    def project(self, side: SideName = "input") -> "LabelGraph":
        """The acceptor of the graph's inputs, or of its outputs."""
        return with_sides(self.arcs, side_of(self, side))

    def invert(self) -> "LabelGraph":
        """The transducer whose inputs and outputs have traded places. An acceptor is its own inverse."""
        return self if self.aux_labels is None else with_sides(self.arcs, side_of(self, "output"), side_of(self))

    def relabel(self, mapping: Mapping[Token, Token | None], side: SideName = "input") -> "LabelGraph":
        """Replace the ids or names that ``mapping`` lists, where None makes an epsilon. The others stay."""
        old = side_of(self, side)
        if old.symbols is None and any(isinstance(key, str) for key in mapping):
            raise ValueError("the mapping has names and the graph has bare ids; name them with with_symbols()")
        used, positions = np.unique(old.labels, return_inverse=True)
        is_label = used >= 0
        pairs = zip(used[is_label].tolist(), Side(used[is_label], old.symbols).tokens(), strict=True)
        tokens = [mapping.get(token, mapping.get(label, token)) for label, token in pairs]
        names = [token for token in tokens if isinstance(token, str)]
        table = old.symbols
        if table is not None and ((table.is_inferred and not names) or None in map(table.find, names)):
            table = None  # the new labels are not the table's
        used[is_label], table = encode(tokens, table, "the relabelled graph")
        return self._with_side(side, Side(used[positions], table))

    def with_symbols(self, symbols: "AnySymbols | None", side: SideName = "input") -> "LabelGraph":
        """The graph with this table. Bare ids get their names, named labels get their ids, and None drops the table."""
        old = side_of(self, side)
        table = SymbolTable.of(symbols)
        labels = old.labels if old.symbols is None or table is None else renumbered(old, table)
        return self._with_side(side, Side(labels, table).checked())

    def _with_side(self, name: SideName, side: Side) -> "LabelGraph":
        if name == "output":
            return with_sides(self.arcs, side_of(self), side)
        return with_sides(self.arcs, side, self._outputs_if_any())

    def _outputs_if_any(self) -> Side | None:
        return None if self.aux_labels is None else side_of(self, "output")

    # Operations on structure

    def reverse(self) -> "LabelGraph":
        """The graph that accepts each sequence backwards, at the same weight."""
        return with_arcs(self, *reverse(self.arcs))

    def trimmed(self) -> "LabelGraph":
        """The graph without the states and arcs that lie on no path."""
        return with_arcs(self, *trim_with_arc_map(self.arcs))

    def without_epsilons(self) -> "LabelGraph":
        """Epsilon removal, which sums the routes through epsilons. An epsilon that has an output stays."""
        labels = self.arcs.labels
        if self.aux_labels is None or EPSILON not in labels:
            return LabelGraph(remove_epsilons(self.arcs), self.aux_labels, self.symbols, self.aux_symbols)
        kept = np.where((labels == EPSILON) & (self.aux_labels != NO_OUTPUT), np.int32(MAX_LABEL), labels)
        arcs, arc_map = remove_epsilons_with_arc_map(replace(self.arcs, labels=kept))
        return with_arcs(self, replace(arcs, labels=labels[arc_map]), arc_map)

    def optimize(self, max_states: int | None = None) -> "LabelGraph":
        """An equivalent graph without epsilons. An acceptor gets no more `num_states` or `num_arcs`.

        The result is deterministic and minimal unless that is larger, or determinizing needs more than
        ``max_states`` states (by default about four times `num_states`). In a transducer, each pair of an input and
        an output counts as one token.
        """
        if self.aux_labels is None:
            return LabelGraph(optimize(self.arcs, max_states)[0], symbols=self.symbols)
        pairs = self.arcs.labels.astype(np.int64) * 2**32 + self.aux_labels
        _, examples, codes = np.unique(pairs, return_index=True, return_inverse=True)
        is_pair = (self.arcs.labels >= 0) | (self.aux_labels > 0)
        arcs, _ = optimize(
            replace(self.arcs, labels=np.where(is_pair, codes, self.arcs.labels).astype(np.int32)), max_states
        )
        arc_map = follow(examples, arcs.labels, -1)  # FINAL is -1 too
        return with_arcs(self, replace(arcs, labels=follow(self.arcs.labels, arc_map, FINAL)), arc_map)

    def restricted_to(self, other: "LabelGraph") -> "LabelGraph":
        """The part of this graph that composition with the acceptor ``other`` needs, for graphs built on demand."""
        return self

    def star(self) -> "LabelGraph":
        """The graph any number of times, or not at all: its `closure`."""
        return _algebra().closure(self)

    def plus(self) -> "LabelGraph":
        """The graph once or more."""
        return self + self.star()

    def ques(self) -> "LabelGraph":
        """The graph once or not at all."""
        return self | []

    def __or__(self, other: "Part") -> "LabelGraph":
        return _operate("union", self, other)

    def __ror__(self, other: "Part") -> "LabelGraph":
        return _operate("union", other, self)

    def __add__(self, other: "Part") -> "LabelGraph":
        return _operate("concat", self, other)

    def __radd__(self, other: "Part") -> "LabelGraph":
        return _operate("concat", other, self)

    def __matmul__(self, other: "Part") -> "LabelGraph":
        return _operate("compose", self, other)

    def __rmatmul__(self, other: "Part") -> "LabelGraph":
        return _operate("compose", other, self)

    def __and__(self, other: "Part") -> "LabelGraph":
        return _operate("intersection", self, other)

    def __rand__(self, other: "Part") -> "LabelGraph":
        return _operate("intersection", other, self)

    def __sub__(self, other: "Part") -> "LabelGraph":
        return _operate("difference", self, other)

    def __rsub__(self, other: "Part") -> "LabelGraph":
        return _operate("difference", other, self)

    def __pow__(self, n: int) -> "LabelGraph":
        return _operate("concat", *[self] * _count(n))

    __array_ufunc__ = None  # so that an array of tokens on the left of an operator is one operand


def side_of(graph: LabelGraph, name: SideName = "input") -> Side:
    """The labels and the table of a graph's inputs or outputs. An acceptor's outputs are its inputs."""
    if name not in ("input", "output"):
        raise ValueError(f"side must be 'input' or 'output', not {name!r}")
    if name == "input" or graph.aux_labels is None:
        return Side(graph.arcs.labels, graph.symbols)
    labels = from_k2_labels(np.maximum(graph.aux_labels, NO_OUTPUT), None)
    labels[graph.arcs.labels == FINAL] = FINAL
    side = Side(labels, graph.aux_symbols)
    if side.symbols is not None and side.symbols.is_inferred and len(side.symbols.ids) < len(side.symbols):
        return side._replace(labels=renumbered(side, side.symbols))  # a lexicon may give one word several labels
    return side


def with_sides(arcs: RaggedArcs, inputs: Side, outputs: Side | None = None) -> LabelGraph:
    """The graph with the states and scores of ``arcs``, and with these labels."""
    arcs = replace(arcs, labels=inputs.labels.astype(np.int32, copy=False))
    if outputs is None:
        return LabelGraph(arcs, symbols=inputs.symbols)
    return LabelGraph(arcs, to_k2_labels(outputs.labels, None), inputs.symbols, outputs.symbols)


def with_arcs(graph: LabelGraph, arcs: RaggedArcs, arc_map: np.ndarray) -> LabelGraph:
    """The graph of ``arcs``, with the tables of ``graph`` and the outputs of its arcs ``arc_map``, or none for -1."""
    if graph.aux_labels is None:
        return LabelGraph(arcs, symbols=graph.symbols)
    outputs = np.maximum(follow(graph.aux_labels, arc_map, NO_OUTPUT), NO_OUTPUT)
    aux_labels = np.where(arcs.labels == FINAL, FINAL, outputs).astype(np.int32)
    return LabelGraph(arcs, aux_labels, graph.symbols, graph.aux_symbols)


def from_columns(
    states: int,
    sources: np.ndarray,
    destinations: np.ndarray,
    scores: torch.Tensor,
    inputs: Side,
    outputs: Side | None = None,
) -> LabelGraph:
    """`from_arc_list` for a graph with tables and outputs."""
    arcs = from_arc_list(states, sources, destinations, inputs.labels, scores)
    if outputs is None:
        return LabelGraph(arcs, symbols=inputs.symbols)
    outputs = outputs._replace(labels=outputs.labels[np.argsort(sources, kind="stable")])
    return with_sides(arcs, inputs._replace(labels=arcs.labels), outputs)


@outside_inference_mode
def fsa_as_written(graph: LabelGraph, blank: int | None) -> Fsa:
    """A label-level FSA that keeps the graph's epsilons. Without cycles it is top-sorted."""
    graph = with_arcs(graph, *top_sort(graph.arcs))
    attributes: dict[str, object] = {"level": "label", "blank": blank}
    if graph.symbols is not None:
        attributes["labels_sym"] = to_k2_table(graph.symbols, blank)
    if graph.aux_labels is not None:
        attributes["aux_labels"] = torch.from_numpy(to_k2_labels(side_of(graph, "output").labels, None))
    if graph.aux_symbols is not None:
        attributes["aux_labels_sym"] = to_k2_table(graph.aux_symbols, None)
    return to_fsa_vec(replace(graph.arcs, labels=to_k2_labels(graph.arcs.labels, blank)), **attributes)[0]


def final_weights(graph: RaggedArcs) -> dict[int, float]:
    """The log weight of ending in each final state."""
    finals: dict[int, float] = {}
    arcs = graph.labels == FINAL
    for state, weight in zip(graph.sources()[arcs].tolist(), graph.weights()[arcs].tolist(), strict=True):
        finals[state] = float(np.logaddexp(finals[state], weight)) if state in finals else weight
    return finals


def token_arcs(graph: LabelGraph) -> RaggedArcs:
    """The graph's arcs, for a use in which their labels must be a model's ids."""
    if graph.symbols is not None and graph.symbols.is_inferred and side_of(graph).used():
        raise ValueError(NEEDS_IDS)
    return graph.arcs


def check_no_wildcards(graph: LabelGraph, result: str) -> None:
    """Refuse a ``result`` that depends on which tokens a wildcard stands for."""
    if graph.arcs.labels.max(initial=0) >= RESERVED:
        raise ValueError(f"{result} is not defined with wildcards, which stand for frames and not for tokens")


def _algebra() -> ModuleType:
    """The builders that the operators stand for. They import this module, so it imports them late."""
    from gtc_k2.graphs.builders import composition

    return composition


def _operate(name: str, *parts: "Part") -> LabelGraph:
    algebra = _algebra()
    return getattr(algebra, name)(*(algebra.as_graph(part, "the operand") for part in parts))


def _chain(tokens: np.ndarray) -> RaggedArcs:
    return chains(tokens.astype(np.int64), np.array([len(tokens)]))


def _count(n: int) -> int:
    if operator.index(n) < 0:
        raise ValueError(f"n must be 0 or more, not {n}")
    return operator.index(n)
