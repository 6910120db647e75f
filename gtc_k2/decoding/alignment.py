"""The best path through any frame graph, with times and confidences."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.decoding.anchored_path import anchored
from gtc_k2.decoding.hypothesis import invalid_score, search_inputs
from gtc_k2.engines.choice import choose_path_finder
from gtc_k2.engines.inputs import Lengths, to_device_of
from gtc_k2.engines.job import PathFinder
from gtc_k2.engines.preparation import Graphs, frame_graphs
from gtc_k2.engines.wildcards import has_wildcards, with_derived_columns
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon, Spellings
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph, Words, written_spans
from gtc_k2.graphs.core.labels import ANY_FRAME_EXCEPT, RESERVED, WILDCARD, blank_id
from gtc_k2.graphs.core.ragged import splits_of, spread
from gtc_k2.native.openmp import fork_safe

MAX_EXACT_TRELLIS = 2**31  # frames times states: 20 minutes in wav2vec2's letters


class Span(NamedTuple):
    """A token or a word over the frames from ``start`` up to ``end``.

    ``confidence`` is the mean probability that the acoustic model gave its frames' classes. For a wildcard,
    ``covered`` lists the likeliest tokens under it.
    """

    label: int | str
    start: int
    end: int
    confidence: float
    covered: tuple[int, ...] = ()


@dataclass(eq=False)
class Alignment:
    """The best path of one utterance through its graph.

    ``frames`` has a class for each frame; under a wildcard, it is the likeliest one that the wildcard allows.
    ``score`` is the path's log weight. If the graph has no path, that is -inf, and there are no frames or tokens.
    """

    frames: list[int]
    score: float
    _labels: np.ndarray = field(repr=False)  # as in the graph, wildcards included
    _starts: np.ndarray = field(repr=False)
    _scores: np.ndarray = field(repr=False)
    _blank: int | None = field(repr=False)

    @cached_property
    def tokens(self) -> list[Span]:
        """The span of each token. A token lasts until the next one starts or the label changes."""
        if not self.frames:
            return []
        edges = np.flatnonzero(self._starts | (np.diff(self._labels, prepend=-1) != 0))
        ends = np.append(edges[1:], len(self.frames))
        labels = self._labels[edges]
        means = np.add.reduceat(np.exp(self._scores), edges) / (ends - edges)
        is_token = self._starts[edges] & (labels != blank_id(self._blank))
        rows = zip(*(column[is_token].tolist() for column in (labels, edges, ends, means)), strict=True)
        return [Span(*row) if row[0] < RESERVED else self._covering(Span(*row)) for row in rows]

    def words(self, words: Words, spellings: Spellings | Lexicon, *, separator: int | None = None) -> list[Span]:
        """The words that were spoken, for a graph that `spell` made from these arguments.

        Where ``words`` came from `verbalize`, each span covers a whole reading and has the written word.
        """
        tokens = [int(span.label) for span in self.tokens]
        lexicon = Lexicon.of(spellings, separator)
        return self.grouped(written_spans(lexicon.word_spans(WordGraph.of(words, lexicon), tokens)))

    def grouped(self, groups: Sequence[WordSpan]) -> list[Span]:
        """A span for each ``(label, first token, end token)``."""
        spans = []
        for label, first, end in groups:
            if tokens := self.tokens[first:end]:
                frames = [span.end - span.start for span in tokens]
                confidence = sum(count * span.confidence for count, span in zip(frames, tokens, strict=True)) / sum(
                    frames
                )
                covered = tuple(token for span in tokens for token in span.covered)
                spans.append(Span(label, tokens[0].start, tokens[-1].end, confidence, covered))
        return spans

    def _covering(self, span: Span) -> Span:
        tokens = (label for label, _ in groupby(self.frames[span.start : span.end]) if label != self._blank)
        return span._replace(covered=tuple(tokens))


@fork_safe
def align(
    log_probs: torch.Tensor,
    graphs: Graphs,
    input_lengths: Lengths | None = None,
    *,
    blank: int | None = 0,
    engine: str = "auto",
) -> list[Alignment]:
    """Forced alignment: the Viterbi path of each utterance through its graph.

    The arguments are those of `gtc_loss`, except that ``engine`` cannot be ``"k2"``.
    Among equally good paths, each frame from the last to the first takes the highest-numbered state and
    then the lowest label. For a transcript, that starts and ends every token as early as it can.
    """
    scores, lengths = search_inputs(log_probs, input_lengths, None)
    best_paths, scores = choose_path_finder(engine, scores)
    arcs, blank = frame_graphs(graphs, blank, scores)
    batch = arcs if isinstance(arcs, GraphBatch) else GraphBatch.from_fsa(graphs)
    return _alignments(best_paths, scores, batch, lengths, blank)


@fork_safe
def align_any_length(log_probs: torch.Tensor, graphs: GraphBatch, input_lengths: Lengths) -> list[Alignment]:
    """`align`, but a batch of one utterance that would take seconds is searched in pieces, between anchors."""
    scores, lengths = search_inputs(log_probs, input_lengths, None)
    if len(graphs) != 1 or int(lengths[0]) * int(graphs.state_splits[1]) <= MAX_EXACT_TRELLIS:
        return align(log_probs, graphs, input_lengths)
    best_paths, scores = choose_path_finder("auto", scores)
    _, blank = frame_graphs(graphs, graphs.blank, scores)  # which checks the labels
    return _alignments(anchored(best_paths, scores, graphs, int(lengths[0])), scores, graphs, lengths, blank)


def _alignments(
    best_paths: PathFinder, scores: torch.Tensor, batch: GraphBatch, lengths: np.ndarray, blank: int | None
) -> list[Alignment]:
    if has_wildcards(batch):
        extended, columns = with_derived_columns(scores, batch, lengths, blank, False)
        totals, paths = best_paths(extended, replace(batch, labels=columns), lengths)
    else:
        totals, paths = best_paths(scores, batch, lengths)
    if np.isnan(totals).any():
        raise invalid_score(int(np.isnan(totals).argmax()))
    counts = np.where(totals > -np.inf, lengths, 0)
    items, frames = spread(np.zeros_like(counts), counts)
    paths = paths[splits_of(lengths)[items] + frames]
    labels = batch.labels[paths]
    starts = batch.origins[paths] >= 0
    classes = _classes(labels, scores, items, frames, blank)
    frame_classes = classes.tolist()
    frame_scores = _picked(scores, items, frames, classes)
    splits = splits_of(counts).tolist()
    parts = map(slice, splits, splits[1:])
    return [
        Alignment(frame_classes[part], total, labels[part], starts[part], frame_scores[part], blank)
        for part, total in zip(parts, totals.tolist(), strict=True)
    ]


def _classes(
    labels: np.ndarray, scores: torch.Tensor, items: np.ndarray, frames: np.ndarray, blank: int | None
) -> np.ndarray:
    """Each frame's class: its label or, under a wildcard, the likeliest of those that the wildcard reads."""
    wild_frames = np.flatnonzero(labels >= RESERVED)
    allowed = _picked(scores, items[wild_frames], frames[wild_frames])
    wildcards = labels[wild_frames]
    classes = labels.copy()
    if blank is not None and len(wild_frames):
        allowed[wildcards != WILDCARD, blank] = -np.inf
    excepting = np.flatnonzero(wildcards >= ANY_FRAME_EXCEPT)
    allowed[excepting, wildcards[excepting] - ANY_FRAME_EXCEPT] = -np.inf
    classes[wild_frames] = allowed.argmax(1)
    return classes


def _picked(scores: torch.Tensor, *indexes: np.ndarray) -> np.ndarray:
    """``scores[indexes]`` as a new array, which is all that leaves a GPU."""
    if scores.is_cpu:
        return scores.numpy()[indexes]
    return scores[tuple(to_device_of(scores, index).long() for index in indexes)].cpu().numpy()
