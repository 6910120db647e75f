"""Finds which words of a text a recording has, and when.

Costs are in nats above the model's best class at each frame, so what the model itself would write costs nothing.
"""

import math
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.anchors import find_anchors
from gtc_k2.segmentation.graph import text_graph
from gtc_k2.segmentation.text import Reading, SpelledText
from gtc_k2.segmentation.viterbi import FILLER, GARBAGE, banded_path

_MAX_COST = 8.0  # of a frame: models are far surer of themselves than they are right
_GARBAGE_COST = 4.0  # of a frame of speech that the text lacks
_PENALTIES = np.array([6.0, 5.0, 2.0])  # for leaving the text and for returning to it, by `Break`
_REACH_WORDS = 60  # words further than this from every anchor are not looked for
_BAND_WORDS = 4
_BAND_SECONDS = 1.5


class FrameCosts:
    """What each frame of ``[frames, classes]`` log probabilities costs as a class, as a filler, or as garbage."""

    def __init__(self, log_probs: np.ndarray, is_filler: np.ndarray) -> None:
        self._log_probs = log_probs
        self.is_filler = is_filler
        self.best_classes = log_probs.argmax(1)
        self._peaks = log_probs[np.arange(len(log_probs)), self.best_classes]
        if not np.isfinite(self._peaks).all():
            raise ValueError(f"frame {np.isfinite(self._peaks).argmin()} has NaN or +inf, or no finite score")
        self.is_speech = ~is_filler[self.best_classes]
        self.filler = np.minimum(self._peaks - log_probs[:, is_filler].max(1), np.float32(_MAX_COST))
        self.garbage = np.minimum(self.filler, np.float32(_GARBAGE_COST))

    def __call__(self, frames: slice) -> np.ndarray:
        """The costs of the classes, and behind them the columns `FILLER` and `GARBAGE`."""
        classes = np.minimum(self._peaks[frames, None] - self._log_probs[frames], np.float32(_MAX_COST))
        return np.column_stack([classes, self.filler[frames], self.garbage[frames]])

    def of_labels(self, labels: np.ndarray) -> np.ndarray:
        """The cost of one label for each frame."""
        classes = np.minimum(self._peaks - self._log_probs[np.arange(len(labels)), labels.clip(0)], _MAX_COST)
        return np.select([labels == FILLER, labels == GARBAGE], [self.filler, self.garbage], classes)


class Match(NamedTuple):
    """A word of the text on the best path, over the frames from ``start`` up to ``end``."""

    position: int
    reading: Reading
    start: int
    end: int
    cost: float


def match_words(text: SpelledText, costs: FrameCosts, frame_seconds: float, merge_repeated: bool) -> list[Match]:
    """The words on the best path through the text, which may skip words and pass over speech."""
    anchor_frames, anchor_words = _anchors(text, costs, merge_repeated)
    sought = _words_in_reach(anchor_words, len(text.written))
    words: list[Sequence[Reading]] = [text.readings[position] for position in sought.tolist()]
    for index in np.flatnonzero(np.diff(sought) > 1).tolist():
        words[index] = ()  # so that the words around those left out do not become neighbours
    penalties = _PENALTIES[text.breaks[np.append(sought, len(text.written))]]
    graph, state_readings = text_graph(words, penalties, merge_repeated)
    band = _band(anchor_frames, np.searchsorted(sought, anchor_words), len(costs.filler), len(words), frame_seconds)
    path = banded_path(graph, costs, *band)

    frames = np.flatnonzero(state_readings[path] >= 0)
    indexes, firsts, counts = np.unique(state_readings[path[frames]], return_index=True, return_counts=True)
    starts = frames[firsts]
    totals = np.append(0, costs.of_labels(graph.labels[path]).cumsum(dtype=np.float64))
    positions = sought[np.searchsorted(graph.word_splits, path[starts], "right") - 1]
    readings = list(chain.from_iterable(words))
    columns = positions, indexes, starts, starts + counts, totals[starts + counts] - totals[starts]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [Match(position, readings[index], *rest) for position, index, *rest in rows]


def _anchors(text: SpelledText, costs: FrameCosts, merge_repeated: bool) -> tuple[np.ndarray, np.ndarray]:
    """The frames and the words of the anchors."""
    is_new = (np.diff(costs.best_classes, prepend=-1) != 0) | (not merge_repeated)
    frames = np.flatnonzero(costs.is_speech & is_new)
    spellings = [readings[0].tokens if readings else () for readings in text.readings]
    tokens = np.fromiter(chain.from_iterable(spellings), np.int64)
    words = np.repeat(np.arange(len(spellings)), [*map(len, spellings)])
    is_speech = ~costs.is_filler[tokens]
    heard, written = find_anchors(costs.best_classes[frames], tokens[is_speech])
    return frames[heard], words[is_speech][written]


def _words_in_reach(anchor_words: np.ndarray, count: int) -> np.ndarray:
    """The positions near an anchor or an end of the text."""
    marks = np.concatenate([[0], anchor_words, [count]])
    positions = np.arange(count)
    following = np.searchsorted(marks, positions, "right")
    return positions[np.minimum(positions - marks[following - 1], marks[following] - positions) <= _REACH_WORDS]


def _band(
    anchor_frames: np.ndarray, anchor_words: np.ndarray, frames: int, words: int, frame_seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """For each frame, the first and the last word that it may have: those of the anchors around it, with a margin."""
    marks = np.concatenate([[0], anchor_words, [words]])
    margin = math.ceil(_BAND_SECONDS / frame_seconds)
    first = marks[np.searchsorted(anchor_frames, np.arange(frames) - margin)] - _BAND_WORDS
    last = marks[np.searchsorted(anchor_frames, np.arange(frames) + margin) + 1] + _BAND_WORDS
    return first.clip(0), last.clip(0, words)
