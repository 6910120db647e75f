"""The denominator of LF-MMI: a language model of tokens under a topology, and the numerators that it weighs."""

import operator
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.inputs import Lengths, check_blank, frame_counts
from gtc_k2.engines.job import Job
from gtc_k2.engines.preparation import Graphs, check_labels
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.graphs.algorithms.batch_intersection import intersect_each
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.topology import MaxRepeats, MinRepeats, topology
from gtc_k2.graphs.algorithms.trimming import trim, trim_with_arc_map
from gtc_k2.graphs.batch import GraphBatch, label_arcs
from gtc_k2.graphs.core.checks import Tokens, checked_weights, token_ids
from gtc_k2.graphs.core.fsa import Fsa, is_fsa
from gtc_k2.graphs.core.labels import FINAL, RESERVED, blank_id, swap_blank
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list
from gtc_k2.graphs.core.ragged_tensor import ragged_as_lists
from gtc_k2.graphs.core.symbol_table import AnySymbols, SymbolTable
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.arpa import parse_arpa
from gtc_k2.lm.back_off import END, listed_ngrams
from gtc_k2.lm.bigram import witten_bell_arpa
from gtc_k2.lm.expansion import arcs_after
from gtc_k2.lm.graph import is_word
from gtc_k2.lm.ngram import NGramModel
from gtc_k2.loss.eager import eager
from gtc_k2.native.openmp import fork_safe

MAX_NGRAM_ARCS = 2**23


class Denominator:
    """The graph of all transcripts that `mmi_loss` sets against the right ones. Make it once and use it in every step.

    Args:
        graph: A language model over token ids, as a `LabelGraph` or a label-level FSA. Or one frame graph, as a
            `GraphBatch` or an FSA such as icefall's ``ctc_topo_P``.
        blank: As in `GraphBatch.build`, like the other options. They give the language model and the numerators
            their topology.

    Attributes:
        graph: The frame graph, as a `GraphBatch` of one.
        lm: The language model without epsilons, or None if a frame graph was given.
        ngram: The `NGramModel` that `from_ngram` or `from_transcripts` used, or None.
        spellings: That model's words with their ids, so that ``Grammar(spellings, ngram)`` decodes with it.
        arpa: The text of the model that `from_transcripts` estimated, or None.
    """

    ngram: NGramModel | None = None
    arpa: str | None = None

    @fork_safe
    def __init__(
        self,
        graph: "LabelGraph | GraphBatch | Fsa",
        *,
        blank: int | None = 0,
        min_repeats: MinRepeats = 1,
        max_repeats: MaxRepeats = None,
        merge_repeated: bool = True,
    ) -> None:
        self.blank = getattr(graph, "blank", blank)
        if blank not in (0, self.blank):
            raise ValueError(f"the graph was made for blank={self.blank}, but blank={blank} was asked for")
        self._options: dict[str, Any] = {
            "blank": self.blank,
            "min_repeats": min_repeats,
            "max_repeats": max_repeats,
            "merge_repeated": merge_repeated,
        }
        self._topology = topology(**self._options)
        self.spellings: dict[str, list[int]] = {}
        self.lm: LabelGraph | None = None
        if isinstance(graph, LabelGraph) or is_label_fsa(graph):
            self.lm = LabelGraph(_checked(remove_epsilons(label_arcs([graph], self.blank)))[0])
            graph = GraphBatch.build([self.lm], **self._options)
        elif not (is_fsa(graph) or isinstance(graph, GraphBatch)):
            raise ValueError(
                f"a denominator needs a LabelGraph, a GraphBatch or a k2.Fsa, not a {type(graph).__name__}; "
                "see also Denominator.from_transcripts and Denominator.from_ngram"
            )
        frames = graph if isinstance(graph, GraphBatch) else GraphBatch.from_fsa(graph)
        arcs, arc_map = _checked(frames)
        self.graph = GraphBatch(**vars(arcs), origins=frames.origins[arc_map], blank=self.blank)
        self._shared = SharedGraph(**vars(arcs), blank=self.blank)
        self._highest_label = int(arcs.labels.max())
        # An FSA of this graph has its arcs in another order, and its weights in float32.
        self._checksum = zlib.crc32(np.sort(arcs.scores.float().numpy(force=True) + np.float32(0)).tobytes())

    def __repr__(self) -> str:
        return f"Denominator({self.graph.state_splits[1]} states, {self.graph.num_arcs} arcs, blank={self.blank})"

    @classmethod
    def from_transcripts(
        cls, transcripts: Iterable[Tokens], classes: int, *, order: int = 2, **options: Any
    ) -> "Denominator":
        """The denominator of a Witten-Bell n-gram model of these token ids, under which any sequence is possible.

        Args:
            transcripts: Lists of token ids, or a ``k2.RaggedTensor``.
            classes: The number of the acoustic model's classes, with the blank.
            order: 2 for a bigram.
            options: Those of the constructor.
        """
        blank = options.get("blank", 0)
        check_blank(blank, classes)
        _check_size(classes if order > 1 else 1, classes)
        words = {token: str(token) for token in range(classes) if token != blank}

        def sentence(index: int, transcript: Tokens) -> list[str]:
            try:
                return [*map(words.__getitem__, token_ids(transcript, f"transcript {index}").tolist())]
            except KeyError as error:
                cause = "is the blank" if error.args[0] == blank else f"is not among the {classes} classes"
                raise ValueError(f"transcript {index} has label {error}, which {cause}") from None

        transcripts = ragged_as_lists(transcripts)
        sentences = (sentence(index, transcript) for index, transcript in enumerate(transcripts))
        arpa = witten_bell_arpa(sentences, words.values(), operator.index(order))
        denominator = cls.from_ngram(parse_arpa(arpa), **options)
        denominator.arpa = arpa
        return denominator

    @classmethod
    def from_ngram(cls, ngram: NGramModel, symbols: "AnySymbols | None" = None, **options: Any) -> "Denominator":
        """The denominator of a back-off model of tokens, in which each sequence weighs exactly its probability.

        Args:
            ngram: From `read_arpa`. A token that it lacks scores as its ``<unk>``, or is impossible if it has none.
            symbols: The acoustic model's tokens. Without them the words must be ids, as in `arpa`.
            options: Those of the constructor.
        """
        if symbols is None:
            if names := [word for word in ngram.words[1:] if not word.isdecimal()]:
                raise ValueError(f"the model has the word {names[0]!r}; give the tokens' ids as symbols")
            symbols = {word: int(word) for word in ngram.words[1:]}
        table = SymbolTable(symbols)
        blank = options.get("blank", 0)
        # As in k2, 0 and the blank trade places for `is_word`, which keeps tags such as #0 from scoring as <unk>.
        numbers = {
            label: number
            for label, name in table.items()
            if label != blank and (number := ngram.number(name, is_word(swap_blank(label, blank), name))) is not None
        }
        denominator = cls(LabelGraph(_ngram_arcs(ngram, numbers)), **options)
        denominator.ngram = ngram
        denominator.spellings = {table[label]: [label] for label in numbers}
        return denominator

    @fork_safe
    def numerators(self, labels: Graphs, classes: int | None = None) -> GraphBatch:
        """Frame graphs in which each path weighs what it does in ``labels`` times what it does in the denominator.

        Args:
            labels: Whatever `gtc_loss` takes. Graphs that came from this method stay as they are.
            classes: If it is given, a label past the last class is an error, and not a path of weight 0.
        """
        if is_fsa(labels) and not is_label_fsa(labels):
            labels = GraphBatch.from_fsa(labels)
        elif isinstance(labels, (list, tuple)) and any(isinstance(item, GraphBatch) for item in labels):
            labels = GraphBatch.join(labels, **self._options)
        if not isinstance(labels, GraphBatch):
            if self.lm is not None:
                return self._from_labels(remove_epsilons(label_arcs(labels, self.blank)), self.lm, classes)
            labels = GraphBatch.build(labels, **self._options)
        if labels.blank != self.blank:
            raise ValueError(f"the numerators have blank={labels.blank}, and the denominator has blank={self.blank}")
        if labels.weighed_by not in (None, self._checksum):
            raise ValueError("the numerators have the weights of another denominator; make them again from the labels")
        return self._from_frames(labels, classes) if labels.weighed_by is None else labels

    @eager
    @fork_safe
    def totals(
        self, log_probs: torch.Tensor, input_lengths: Lengths | None = None, *, engine: str = "auto"
    ) -> torch.Tensor:
        """``[batch]``, the log of the summed weight of all paths, which is differentiable. See `gtc_loss`."""
        lengths = frame_counts(log_probs, input_lengths)
        classes = log_probs.shape[2]
        if self._highest_label >= classes:
            raise ValueError(
                f"the denominator has label {self._highest_label}, but the classes go from 0 to {classes - 1}"
            )
        # Each utterance has its own gradient to weights that are learned, so it needs its own copy of them.
        graphs = self._shared.copies(len(lengths)) if self._shared.scores.requires_grad else self._shared
        return -choose_engine(engine, log_probs)(log_probs, Job(graphs, lengths, np.full(len(lengths), -1.0)))

    def _from_labels(self, labels: RaggedArcs, lm: LabelGraph, classes: int | None) -> GraphBatch:
        _check_numerators(labels, classes)
        if (is_blank := labels.labels == blank_id(self.blank)).any():
            raise ValueError(
                f"item {labels.arc_graphs()[is_blank.argmax()]} has label {self.blank}, which is the blank"
            )
        arcs, origins = self._topology.expand(intersect_each(labels, lm.arcs)[0])
        return GraphBatch(**vars(arcs), origins=origins, blank=self.blank, weighed_by=self._checksum)

    def _from_frames(self, graphs: GraphBatch, classes: int | None) -> GraphBatch:
        graphs.check_layout()
        _check_numerators(graphs, classes)
        # Without a blank, the frames' labels do not tell one long token from two short ones.
        sides = [_with_marked_starts(side) if self.blank is None else side for side in (graphs, self.graph)]
        arcs, arc_map = intersect_each(*sides)
        arcs = replace(arcs, labels=graphs.labels[arc_map])
        return GraphBatch(**vars(arcs), origins=graphs.origins[arc_map], blank=self.blank, weighed_by=self._checksum)


def is_label_fsa(graph: object) -> bool:
    """Whether this is an FSA that is marked as a label graph."""
    return is_fsa(graph) and getattr(graph, "level", None) == "label"


def _checked(graph: RaggedArcs) -> tuple[RaggedArcs, np.ndarray]:
    """A trimmed copy of a denominator, whose weights nothing else can change, and its arc map."""
    graph.check_layout()
    if len(graph) != 1:
        raise ValueError(f"a denominator is one graph, not {len(graph)}")
    if graph.labels.max(initial=0) >= RESERVED or graph.labels.min(initial=0) < FINAL:
        raise ValueError("a denominator's labels must be classes, so it cannot have wildcards")
    scores = checked_weights(graph.scores, "arc {} of the denominator".format).clone()
    arcs, arc_map = trim_with_arc_map(RaggedArcs(*graph.structure(), scores))
    if (arcs.labels == FINAL).all():
        raise ValueError("the denominator accepts no token")
    return arcs, arc_map


def _check_numerators(graphs: RaggedArcs, classes: int | None) -> None:
    if graphs.labels.max(initial=0) >= RESERVED:
        raise ValueError(
            f"item {graphs.arc_graphs()[graphs.labels.argmax()]} has a wildcard, which stands for frames and not for "
            "tokens, so the denominator cannot weigh it"
        )
    check_labels(graphs, classes or RESERVED)


def _with_marked_starts(graphs: GraphBatch) -> GraphBatch:
    labels = np.where(graphs.labels == FINAL, graphs.labels, 2 * graphs.labels + (graphs.origins >= 0))
    return replace(graphs, labels=labels)


def _check_size(histories: int, tokens: int) -> None:
    if histories * tokens > MAX_NGRAM_ARCS:
        raise ValueError(
            f"the denominator needs an arc for each of {histories:,} histories and {tokens:,} tokens, and the limit is "
            f"{MAX_NGRAM_ARCS:,} arcs; use a lower order or fewer tokens"
        )


def _ngram_arcs(ngram: NGramModel, numbers: dict[int, int]) -> RaggedArcs:
    """The deterministic acceptor with an arc for each history and label. ``numbers`` has the labels' words."""
    labels = np.array([FINAL, *numbers])
    words = np.array([END, *numbers.values()])
    histories, _, _ = listed_ngrams(ngram.arrays, words[1:])
    _check_size(len(histories), len(numbers))
    histories = histories[np.argsort(histories != ngram.arrays.start, kind="stable")]
    states = np.zeros(len(ngram.arrays.splits), np.int64)
    states[histories] = np.arange(len(histories))
    arcs = arcs_after(ngram.arrays, histories.repeat(len(words)), np.tile(words, len(histories)))
    arc_labels = np.tile(labels, len(histories))
    scores = torch.from_numpy(arcs.scores)
    return trim(from_arc_list(len(histories), states[arcs.sources], states[arcs.targets], arc_labels, scores))
