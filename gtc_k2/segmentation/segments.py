"""Segments: the times, texts and scores of the pieces of a stretch."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gtc_k2.segmentation.matching import Match
from gtc_k2.segmentation.splitting import MARGIN_SECONDS, edges, split
from gtc_k2.segmentation.stretches import Stretch
from gtc_k2.segmentation.text import Break, SpelledText
from gtc_k2.text.markup import Mark

_WILDCARD = Mark.ANY_STRETCH.value
_SHORTEST_SECONDS = 0.5
_CLEAR_SECONDS = 0.15  # doubtful speech that is nearer than this may reach into a segment
_FAR_SECONDS = 10.0


class SegmentWord(NamedTuple):
    """A written word, its reading that was spoken, its seconds and score, and its index among the text's words."""

    written: str
    spoken: str
    start: float
    end: float
    score: float
    position: int


class Segment(NamedTuple):
    """A part of a recording, in seconds, with its words as they were spoken and as they are written.

    In both texts, ``<*>`` stands for what the model did not confirm. ``score`` is the probability of the words against
    that of the model's own best path, as a geometric mean over their tokens. It is 1 where the two agree.
    """

    start: float
    end: float
    spoken: str
    written: str
    score: float
    words: list[SegmentWord]


class SegmentBuilder:
    """Makes the segments of one recording. ``is_speech`` marks the frames at which the model hears a token."""

    def __init__(
        self,
        text: SpelledText,
        is_speech: np.ndarray,
        matches: Sequence[Match],
        frame_seconds: float,
        loudness: np.ndarray | None,
    ) -> None:
        self._text = text
        self._frame_seconds = frame_seconds
        self._loudness = loudness
        self._duration = len(is_speech) * frame_seconds
        is_taken = is_speech.copy()
        is_taken[[frame for match in matches if match.reading.tokens for frame in (match.start, match.end - 1)]] = True
        far = math.ceil(_FAR_SECONDS / frame_seconds)
        self._taken_frames = np.concatenate([[-far], np.flatnonzero(is_taken), [len(is_taken) + far]])

    def segments(self, stretch: Stretch, max_seconds: float) -> Iterator[Segment]:
        """The stretch in pieces of at most ``max_seconds``, less those with as many wildcards as words."""
        positions, starts, ends = np.array([(word.position, word.start, word.end) for word in stretch.words]).T
        step = self._frame_seconds
        silence_starts = (self._taken_frames[np.searchsorted(self._taken_frames, starts) - 1] + 1) * step
        silence_ends = self._taken_frames[np.searchsorted(self._taken_frames, ends)] * step
        starts = starts * step
        ends = ends * step
        is_doubtful = [True, *stretch.has_wildcard[1:], True]
        for piece in split(starts, ends, self._text.breaks[positions], max_seconds - 2 * MARGIN_SECONDS):
            first = piece.start
            last = piece.stop - 1
            spare = (max_seconds - ends[last] + starts[first]) / 2
            start = max(edges(silence_starts[first], starts[first], self._loudness)[1], starts[first] - spare, 0)
            end = min(edges(ends[last], silence_ends[last], self._loudness)[0], ends[last] + spare, self._duration)
            wildcards = [
                is_doubtful[first] and self._is_unclear(positions[first], starts[first] - silence_starts[first]),
                *stretch.has_wildcard[first + 1 : last + 1],
                is_doubtful[last + 1] and self._is_unclear(positions[last] + 1, silence_ends[last] - ends[last]),
            ]
            if spare >= 0 and end - start >= _SHORTEST_SECONDS and sum(wildcards) < piece.stop - first:
                yield self._segment(float(start), float(end), stretch.words[piece], wildcards)

    def _is_unclear(self, position: int, pause: float) -> bool:
        """Whether a segment that borders on a fault, before this word, may hold a part of it."""
        return bool(pause < _CLEAR_SECONDS or self._text.breaks[position] != Break.SENTENCE)

    def _segment(self, start: float, end: float, matches: Sequence[Match], wildcards: Sequence[bool]) -> Segment:
        step = self._frame_seconds
        words = []
        spoken = []
        written = []
        following = matches[0].position
        for (position, reading, first, last, cost), has_wildcard in zip(matches, wildcards, strict=False):
            word = self._text.written[position]
            score = math.exp(-cost / len(reading.tokens))
            words.append(SegmentWord(word, reading.spoken, first * step, last * step, score, position))
            spoken += [_WILDCARD, reading.spoken] if has_wildcard else [reading.spoken]
            # Between two words without a wildcard stand only marks, such as a dash.
            written += [_WILDCARD, word] if has_wildcard else self._text.written[following : position + 1]
            following = position + 1
        spoken += [_WILDCARD] if wildcards[-1] else []
        written += [_WILDCARD] if wildcards[-1] else self._text.closing_marks(following)
        cost = sum(match.cost for match in matches) / sum(len(match.reading.tokens) for match in matches)
        return Segment(start, end, self._text.join(spoken), self._text.join(written), math.exp(-cost), words)
