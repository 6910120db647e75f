"""Label graphs: which token sequences are allowed, and what each weighs."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from gtc_k2.graphs.algorithms.epsilon import remove_epsilons, remove_epsilons_with_arc_map
from gtc_k2.graphs.algorithms.optimization import optimize
from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.core.checks import Scores, Weight, checked_weights, log_weights, token_id, token_ids
from gtc_k2.graphs.core.drawing import draw, notebook_svg
from gtc_k2.graphs.core.fsa import Fsa, from_k2_labels, outside_inference_mode, read_label_fsa, to_fsa_vec, to_k2_labels
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, take
from gtc_k2.graphs.core.symbols import Symbols

if TYPE_CHECKING:
    import graphviz

NO_OUTPUT = 0


@dataclass(frozen=True, eq=False)
class LabelGraph:
    """A weighted acceptor of token ids. A sequence weighs the sum of the paths that spell it.

    `spell` also gives it output labels, k2's ``aux_labels``: ``[arcs]``, 0 where an arc has none, as on every
    epsilon. The loss reads only the tokens, and so do `to_fsa` and the calls that build on a graph.
    """

    arcs: RaggedArcs
    aux_labels: np.ndarray | None = None

    @property
    def num_states(self) -> int:
        """The number of states without epsilons, which sets the cost of the loss and is what `to_fsa` has."""
        return int(self._epsilon_free.state_splits[1])

    @property
    def num_arcs(self) -> int:
        """The number of arcs without epsilons, with one for each final state."""
        return self._epsilon_free.num_arcs

    @property
    def _epsilon_free(self) -> RaggedArcs:
        return remove_epsilons(self.arcs)

    def __repr__(self) -> str:
        return f"LabelGraph({self.arcs.state_splits[1]} states and {self.arcs.num_arcs} arcs as written)"

    def _repr_svg_(self) -> str | None:
        return notebook_svg(self.arcs)

    @classmethod
    def from_arcs(
        cls,
        arcs: Iterable[tuple[int, int, int | None, Weight]],
        finals: Mapping[int, Weight] | Iterable[tuple[int, Weight]],
    ) -> "LabelGraph":
        """A graph from the arcs of any acceptor that starts in state 0.

        Args:
            arcs: ``(source, destination, token, log weight)``, where the token None is an epsilon.
            finals: The log weight of ending in each final state.
        """
        rows = []
        weights = []
        for index, arc in enumerate(arcs):
            if len(arc) != 4:
                raise ValueError(f"arc {index} must be (source, destination, token, log weight), not {arc!r}")
            label = EPSILON if arc[2] is None else token_id(arc[2], f"arc {index}")
            rows.append((_state(arc[0], f"arc {index}"), _state(arc[1], f"arc {index}"), label))
            weights.append(arc[3])
        endings = list(finals.items() if isinstance(finals, Mapping) else finals)
        rows += [(_state(state, "finals"), 0, FINAL) for state, _ in endings]
        scores = checked_weights(
            [*weights, *(weight for _, weight in endings)],
            lambda row: f"arc {row}" if row < len(weights) else f"final state {rows[row][0]}",
        )
        table = np.array([(0, 0, 0), *rows], np.int64)
        used, renumbered = np.unique(table[:, :2], return_inverse=True)  # unused numbers cost nothing
        sources, destinations = renumbered.reshape(-1, 2)[1:].T
        return cls(from_arc_list(len(used), sources, destinations, table[1:, 2], scores))

    @classmethod
    def from_nbest(
        cls, transcripts: Sequence[Sequence[int]], scores: Scores | None = None, *, scale: float = 1.0
    ) -> "LabelGraph":
        """An N-best graph: exactly these transcripts, each weighing ``softmax(scale * scores)``. Duplicates add up."""
        weights = log_weights(len(transcripts), scores, scale)
        children: dict[tuple[int, int], int] = {}  # a prefix tree
        ends = []
        for index, transcript in enumerate(transcripts):
            state = 0
            for token in token_ids(transcript, f"transcript {index}").tolist():
                state = children.setdefault((state, token), len(children) + 1)
            ends.append(state)
        sources, labels = np.array([*children, *((end, FINAL) for end in ends)]).T
        arc_weights = torch.cat([weights.new_zeros(len(children)), weights])
        return cls(from_arc_list(len(children) + 1, sources, np.arange(1, len(labels) + 1), labels, arc_weights))

    @classmethod
    def from_fsa(cls, fsa: Fsa, blank: int | None = 0) -> "LabelGraph":
        """Read a label-level ``k2.Fsa``, in which 0 is epsilon and ``blank`` stands for token 0."""
        arcs = read_label_fsa(fsa, blank)
        if len(arcs) != 1:
            raise ValueError(f"expected one FSA, not an FsaVec of {len(arcs)}; index it first")
        return cls(arcs) if arcs.num_arcs else cls.from_arcs([], {})

    @classmethod
    def from_k2_labels(cls, arcs: RaggedArcs, blank: int | None) -> "LabelGraph":
        """The graph of arcs that are labelled as in k2, where 0 is epsilon and ``blank`` stands for token 0."""
        return cls(replace(arcs, labels=from_k2_labels(arcs.labels, blank))) if arcs.num_arcs else cls.from_arcs([], {})

    @outside_inference_mode
    def to_fsa(self, blank: int | None = 0) -> Fsa:
        """An arc-sorted ``k2.Fsa`` without epsilons or arcs into its start. Ids 0 and ``blank`` trade places."""
        arcs = with_unentered_start(self._epsilon_free)
        return to_fsa_vec(replace(arcs, labels=to_k2_labels(arcs.labels, blank)), level="label", blank=blank)[0]

    def outputs(self) -> np.ndarray:
        """Each arc's output label: its ``aux_labels``, or in an acceptor, no output."""
        return np.where(self.arcs.labels == FINAL, FINAL, NO_OUTPUT) if self.aux_labels is None else self.aux_labels

    def without_epsilons(self) -> "LabelGraph":
        """Epsilon removal: every sequence keeps its weight and its outputs, and routes through epsilons are summed."""
        return self._mapped(*remove_epsilons_with_arc_map(self.arcs))

    def trimmed(self) -> "LabelGraph":
        """The graph without the states and arcs that lie on no path."""
        return self._mapped(*trim_with_arc_map(self.arcs))

    def _mapped(self, arcs: RaggedArcs, arc_map: np.ndarray) -> "LabelGraph":
        return LabelGraph(arcs, None if self.aux_labels is None else self.aux_labels[arc_map])

    def to_arcs(self) -> tuple[list[tuple[int, int, int | None, float]], dict[int, float]]:
        """The arguments of `from_arcs` that give this graph, with the weights as plain numbers."""
        arcs = []
        finals: dict[int, float] = {}
        for source, destination, label, weight in self.arcs.rows():
            if label == FINAL:
                finals[source] = float(np.logaddexp(finals[source], weight)) if source in finals else weight
            else:
                arcs.append((source, destination, None if label == EPSILON else label, weight))
        return arcs, finals

    def optimize(self, max_states: int | None = None) -> "LabelGraph":
        """An equivalent acceptor without epsilons, and with no more `num_states` or `num_arcs`.

        The result is deterministic and minimal unless that is larger, or determinizing needs more than
        ``max_states`` states (by default about four times `num_states`).
        """
        return LabelGraph(optimize(self.arcs, max_states)[0])

    def draw(self, symbols: Symbols | None = None) -> "graphviz.Digraph":
        """A ``graphviz.Digraph``, which a notebook shows and whose ``render`` writes a picture."""
        return draw(self.arcs, symbols)


def _state(state: int, owner: str) -> int:
    if not 0 <= operator.index(state) < 2**63:
        raise ValueError(f"{owner} has state {state}; states are numbered from 0")
    return operator.index(state)


def with_unentered_start(graph: RaggedArcs) -> RaggedArcs:
    """Put a copy of the start state in front if arcs enter it, since ``k2.closure`` miscounts otherwise."""
    state_splits, arc_splits, destinations, labels = graph.structure()
    if not (destinations == 0).any():
        return graph
    arcs = np.concatenate([np.arange(arc_splits[1]), np.arange(len(labels))])
    sources = np.concatenate([np.zeros(arc_splits[1], np.int32), graph.sources() + 1])
    scores = take(graph.scores, arcs)
    return from_arc_list(state_splits[1], sources, destinations[arcs] + 1, labels[arcs], scores)
