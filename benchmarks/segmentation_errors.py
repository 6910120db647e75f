"""Counts what a segmenter kept, and what it got wrong, in a recording whose words have known times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from joined_speech import JoinedSpeech, TextWord

import gtc_k2 as gtc

COUNTS = "keepable", "kept", "wrong", "untranscribed", "wildcards"

_SLACK_SECONDS = 0.04
_RESAMPLES = 2000


class Piece(NamedTuple):
    """A cut: its seconds, the positions of its words in the text, and before which of its words stand wildcards."""

    start: float
    end: float
    positions: Sequence[int]
    wildcards: Sequence[int] = ()


def count_keepable(speech: JoinedSpeech, text: Sequence[TextWord]) -> np.ndarray:
    """`COUNTS` for each sentence before anything is kept. A word is keepable if it is both written and said."""
    counts = np.zeros((len(COUNTS), len(speech.sentences)))
    np.add.at(counts[0], speech.word_table[2][[word.said for word in text if word.said is not None]], 1)
    return counts


def count(speech: JoinedSpeech, text: Sequence[TextWord], pieces: Sequence[Piece]) -> np.ndarray:
    """What the pieces add to the `COUNTS` of each sentence.

    A kept word is wrong unless that very word of the text was said wholly within its cut. A word is untranscribed if
    its middle lies in a cut that has neither it, nor a wrong word or a wildcard in its place.
    """
    starts, ends, owners = speech.word_table
    middles = (starts + ends) / 2
    counts = np.zeros((len(COUNTS), len(speech.sentences)))
    _, kept, wrong, untranscribed, wildcards = counts
    for piece in pieces:
        first, end = np.searchsorted(middles, [piece.start, piece.end])
        owner = owners[min((first + end) // 2, len(owners) - 1)]
        wildcards[owner] += len(piece.wildcards)
        following = first
        is_covered = False
        for index, position in enumerate(piece.positions):
            said = text[position].said
            is_covered |= index in piece.wildcards
            if said is None or starts[said] < piece.start - _SLACK_SECONDS or ends[said] > piece.end + _SLACK_SECONDS:
                wrong[owner] += 1
                is_covered = True
                continue
            kept[owners[said]] += 1
            untranscribed[owner] += 0 if is_covered else max(said - following, 0)
            following = said + 1
            is_covered = False
        if not (is_covered or len(piece.positions) in piece.wildcards):
            untranscribed[owner] += max(end - following, 0)
    return counts


def rates(counts: np.ndarray) -> np.ndarray:
    """Percentages: the kept words that are right, the keepable words that are kept, and two for each kept word."""
    keepable, kept, wrong, untranscribed, wildcards = counts
    written = np.maximum(kept + wrong, 1)
    return 100 * np.array([kept / written, kept / keepable, untranscribed / written, wildcards / written])


def resampled(counts: np.ndarray) -> np.ndarray:
    """The totals of bootstrap samples of the sentences. They are the same samples for each system."""
    sentences = counts.shape[1]
    return counts @ np.random.default_rng(0).multinomial(sentences, [1 / sentences] * sentences, _RESAMPLES).T


def with_interval(value: float, samples: np.ndarray, digits: int = 1) -> str:
    """A value with the middle 95% of its bootstrap samples."""
    low, high = np.percentile(samples, [2.5, 97.5])
    return f"{value:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def piece_of(segment: gtc.Segment) -> Piece:
    """One of our segments as a piece."""
    marks = [word == "<*>" for word in segment.written.split()]
    wildcards = [index - sum(marks[:index]) for index, is_mark in enumerate(marks) if is_mark]
    return Piece(segment.start, segment.end, [word.position for word in segment.words], wildcards)
