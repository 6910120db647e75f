"""The best path through any frame graph, with times and confidences."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from gtc_k2.decoding.hypothesis import invalid_score, search_inputs
from gtc_k2.engines.choice import choose_path_finder
from gtc_k2.engines.inputs import beside
from gtc_k2.engines.preparation import Graphs, frame_graphs
from gtc_k2.engines.wildcards import has_wildcards, with_derived_columns
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon, Spellings
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph, Words
from gtc_k2.graphs.core.labels import ANY_FRAME_EXCEPT, RESERVED, WILDCARD, blank_id
from gtc_k2.graphs.core.ragged import splits_of, spread
from gtc_k2.native.openmp import fork_safe


class Span(NamedTuple):
    """A token or a word over the frames from ``start`` up to ``end``.

    ``confidence`` is the mean probability that the network gave its frames' classes. For a wildcard,
    ``covered`` lists the likeliest tokens under it.
    """

    label: Any
    start: int
    end: int
    confidence: float
    covered: tuple[int, ...] = ()


@dataclass(eq=False)
class Alignment:
    """``frames`` has a class per frame, under a wildcard the likeliest that it allows. ``score`` is the path's
    log weight; if the graph has no path it is -inf, and there are no frames and no tokens."""

    frames: list[int]
    score: float
    _labels: np.ndarray = field(repr=False)  # the graph's own, wildcards included
    _starts: np.ndarray = field(repr=False)
    _scores: np.ndarray = field(repr=False)
    _blank: int | None = field(repr=False)

    @cached_property
    def tokens(self) -> list[Span]:
        """A token lasts until the next one starts or the label changes."""
        if not self.frames:
            return []
        edges = np.flatnonzero(self._starts | (np.diff(self._labels, prepend=-1) != 0))
        ends, labels = np.append(edges[1:], len(self.frames)), self._labels[edges]
        means = np.add.reduceat(np.exp(self._scores), edges) / (ends - edges)
        spoken = self._starts[edges] & (labels != blank_id(self._blank))
        spans = map(Span, *(column[spoken].tolist() for column in (labels, edges, ends, means)))
        return [span if span.label < RESERVED else self._covering(span) for span in spans]

    def words(self, words: Words, spellings: Spellings | Lexicon, *, separator: int | None = None) -> list[Span]:
        """The words that were spoken, for a graph that `spell` made from these arguments."""
        tokens = [span.label for span in self.tokens]
        return self.grouped(Lexicon.of(spellings, separator).word_spans(WordGraph.of(words), tokens))

    def grouped(self, groups: Sequence[WordSpan]) -> list[Span]:
        """A span for each ``(label, first token, end token)``."""
        spans = []
        for label, first, end in groups:
            if own := self.tokens[first:end]:
                frames = [span.end - span.start for span in own]
                confidence = sum(count * span.confidence for count, span in zip(frames, own, strict=True)) / sum(frames)
                covered = tuple(token for span in own for token in span.covered)
                spans.append(Span(label, own[0].start, own[-1].end, confidence, covered))
        return spans

    def _covering(self, span: Span) -> Span:
        heard = (label for label, _ in groupby(self.frames[span.start : span.end]) if label != self._blank)
        return span._replace(covered=tuple(heard))


@fork_safe
def align(
    log_probs: torch.Tensor, graphs: Graphs, input_lengths: Any = None, *, blank: int | None = 0, engine: str = "auto"
) -> list[Alignment]:
    """The best path of each utterance. The arguments are those of `gtc_loss`, but k2 is no ``engine`` here.

    Among equally good paths, each frame from the last to the first takes the highest-numbered state and
    then the lowest label. For a transcript, that starts and ends every token as early as it can.
    """
    scores, lengths = search_inputs(log_probs, input_lengths, None)
    best_paths, scores = choose_path_finder(engine, scores)
    arcs, blank = frame_graphs(graphs, blank, scores)
    batch = arcs if isinstance(arcs, GraphBatch) else GraphBatch.from_fsa(graphs)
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
    labels, starts = batch.labels[paths], batch.origins[paths] >= 0
    classes = _classes(labels, scores, items, frames, blank)
    listed, own, splits = classes.tolist(), _picked(scores, items, frames, classes), splits_of(counts).tolist()
    parts = map(slice, splits, splits[1:])
    return [
        Alignment(listed[part], total, labels[part], starts[part], own[part], blank)
        for part, total in zip(parts, totals.tolist(), strict=True)
    ]


def _classes(
    labels: np.ndarray, scores: torch.Tensor, items: np.ndarray, frames: np.ndarray, blank: int | None
) -> np.ndarray:
    """Each frame's class: its label or, under a wildcard, the likeliest of those that the wildcard reads."""
    wild = np.flatnonzero(labels >= RESERVED)
    allowed, own, classes = _picked(scores, items[wild], frames[wild]), labels[wild], labels.copy()
    if blank is not None and len(wild):
        allowed[own != WILDCARD, blank] = -np.inf
    excepting = np.flatnonzero(own >= ANY_FRAME_EXCEPT)
    allowed[excepting, own[excepting] - ANY_FRAME_EXCEPT] = -np.inf
    classes[wild] = allowed.argmax(1)
    return classes


def _picked(scores: torch.Tensor, *indexes: np.ndarray) -> np.ndarray:
    """``scores[indexes]`` as a new array, which is all that leaves a GPU."""
    if scores.is_cpu:
        return scores.numpy()[indexes]
    return scores[tuple(beside(scores, index).long() for index in indexes)].cpu().numpy()
