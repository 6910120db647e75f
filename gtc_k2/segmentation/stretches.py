"""Decides which matched words to trust, and groups them into stretches that cuts may be taken from."""

import math
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from gtc_k2.segmentation.matching import FrameCosts, Match
from gtc_k2.segmentation.text import Break, SpelledText

_DOUBT_NATS = 4.0  # a word or a gap that costs more is doubtful, if the model makes no errors
_DOUBT_GROWTH = 3.0  # times the mean cost of a word, for a word of the mean length
_MAX_RELATIVE_LENGTH = 2.0  # or one wrong digit would pass within a long number
_PRIOR_WORDS = 20  # that cost nothing, since a few words say little about a model
_MAX_NATS_PER_TOKEN = 6.0  # below the cost of a token that is not heard at all
_STRETCH_NATS = 10.0
_PASSAGE_NATS = 60.0
_LONE_STRETCH_NATS = 120.0
_PASSAGE_GAP_SECONDS = 10.0
_MIN_PASSAGE_SHARE = 0.3
_WORD_BOUNDARY_SECONDS = 0.2
_MAX_WILDCARD_SECONDS = 2.0
_MAX_WILDCARD_WORDS = 3


class Stretch(NamedTuple):
    """Trusted words in a row. ``has_wildcard`` says for each whether something doubtful precedes it."""

    words: list[Match]
    has_wildcard: list[bool]


def trusted_stretches(
    matches: list[Match], text: SpelledText, costs: FrameCosts, starts_word: np.ndarray, frame_seconds: float
) -> list[Stretch]:
    """The words that the model confirms, with wildcards for short faults within a sentence and apart at all others.

    A model that errs often on this recording is allowed more, or little would be left of a text that is right.
    """
    matches = [match for match in matches if match.reading.tokens]
    if not matches:
        return []
    word_costs = np.array([match.cost for match in matches])
    lengths = np.array([len(match.reading.tokens) for match in matches])
    others = (word_costs.sum() - word_costs) / (len(matches) + _PRIOR_WORDS)  # so that no word excuses itself
    limits = _DOUBT_NATS + others * (1 + _DOUBT_GROWTH * np.minimum(lengths / lengths.mean(), _MAX_RELATIVE_LENGTH))
    confirmed = list(compress(matches, word_costs <= np.minimum(limits, _MAX_NATS_PER_TOKEN * lengths)))
    gaps = _Gaps(text, costs, min(_DOUBT_NATS + others.mean(), _MAX_NATS_PER_TOKEN), frame_seconds)
    words = _whole_words(confirmed, gaps, costs, starts_word, frame_seconds)
    stretches = [Stretch([word], [False]) for word in words[:1]]
    for before, word in pairwise(words):
        is_clean = gaps.is_clean(before, word)
        if not (is_clean or gaps.suits_wildcard(before, word)):
            stretches.append(Stretch([], []))
        stretches[-1].has_wildcard.append(not is_clean and bool(stretches[-1].words))
        stretches[-1].words.append(word)
    return _beyond_chance(stretches, len(text.written), costs, frame_seconds)


def _beyond_chance(stretches: list[Stretch], text_words: int, costs: FrameCosts, frame_seconds: float) -> list[Stretch]:
    """Any text shares a few phrases with any speech, so a stretch must be long, or one of a dense passage.

    Its evidence is how much less its words cost than garbage does. Less is asked of most of a short recording or text.
    """
    garbage = _running_sums(costs.garbage)
    gap = round(_PASSAGE_GAP_SECONDS / frame_seconds)
    passages: list[list[tuple[Stretch, float]]] = []
    for stretch in stretches:
        cost = sum(word.cost for word in stretch.words)
        evidence = sum(garbage[word.end] - garbage[word.start] for word in stretch.words) - cost
        if evidence >= max(cost, min(_STRETCH_NATS, garbage[-1] / 2)):
            if not passages or stretch.words[0].start - passages[-1][-1][0].words[-1].end > gap:
                passages.append([])
            passages[-1].append((stretch, evidence))
    kept = []
    for passage in passages:
        words = [word for stretch, _ in passage for word in stretch.words]
        total = sum(evidence for _, evidence in passage)
        speech = garbage[min(words[-1].end + gap // 2, len(garbage) - 1)] - garbage[max(words[0].start - gap // 2, 0)]
        is_dense = total >= max(_MIN_PASSAGE_SHARE * speech, min(_PASSAGE_NATS, garbage[-1] / 2))
        is_most_of_text = 2 * len(words) > text_words
        kept += [stretch for stretch, nats in passage if is_dense or is_most_of_text or nats >= _LONE_STRETCH_NATS]
    return kept


class _Gaps:
    """What lies between two words, in the text and in the audio."""

    def __init__(self, text: SpelledText, costs: FrameCosts, limit: float, frame_seconds: float) -> None:
        self._words_before = _running_sums(~text.is_silent)
        self._sentences_before = _running_sums(text.breaks == Break.SENTENCE)
        self._cost_before = _running_sums(costs.filler)
        self._limit = limit
        self._max_frames = _MAX_WILDCARD_SECONDS / frame_seconds

    def is_clean(self, before: Match, after: Match) -> bool:
        """Whether no word is skipped, and the model hears none."""
        cost = self._cost_before[after.start] - self._cost_before[before.end]
        return cost <= self._limit and not self._skipped(before, after)

    def suits_wildcard(self, before: Match, after: Match) -> bool:
        """Whether the gap is short and within a sentence."""
        is_short = after.start - before.end <= self._max_frames and self._skipped(before, after) <= _MAX_WILDCARD_WORDS
        return is_short and self._sentences_before[after.position + 1] == self._sentences_before[before.position + 1]

    def _skipped(self, before: Match, after: Match) -> float:
        return self._words_before[after.position] - self._words_before[before.position + 1]


def _whole_words(
    words: list[Match], gaps: _Gaps, costs: FrameCosts, starts_word: np.ndarray, frame_seconds: float
) -> list[Match]:
    """Leave out each word that runs on into doubtful speech, as "muted" does where "unmuted" was said."""
    reach = math.ceil(_WORD_BOUNDARY_SECONDS / frame_seconds)
    is_start = starts_word[costs.best_classes]

    def is_open(frames: slice, step: int) -> bool:
        """Whether speech comes before a word boundary, going through these frames."""
        for start, speech in zip(is_start[frames][::step], costs.is_speech[frames][::step], strict=True):
            if start or speech:
                return not start or (step < 0 and bool(speech))
        return False

    is_clean = [False, *(gaps.is_clean(*pair) for pair in pairwise(words)), False]
    return [
        word
        for word, clean_before, clean_after in zip(words, is_clean, is_clean[1:], strict=False)
        if (clean_before or is_start[word.start] or not is_open(slice(max(word.start - reach, 0), word.start), -1))
        and (clean_after or not is_open(slice(word.end, word.end + reach), 1))
    ]


def _running_sums(values: np.ndarray) -> np.ndarray:
    return np.append(0.0, values.cumsum(dtype=np.float64))
