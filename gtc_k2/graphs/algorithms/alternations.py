"""Transcripts with pieces that can be read in several ways: alternations, and the spoken forms of written text.

Such a piece is one token, an `Alternation`, until another transcript spells out one of its phrases. So the readings of
different pieces are never multiplied out.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from gtc_k2.graphs.algorithms.slot_alignment import MAX_CELLS
from gtc_k2.graphs.core.checks import as_list
from gtc_k2.graphs.core.splits import splits_of
from gtc_k2.graphs.core.weights import Numbers
from gtc_k2.native.jit import inlined, kernel
from gtc_k2.text.markup import STAR, Mark, has_alternations, has_marks, pieces, word_or_wildcard
from gtc_k2.text.spoken.forms import is_verbalized, with_marks
from gtc_k2.text.words import is_unspaced, split_units

Piece = int | str | Mark | Mapping[str, float] | tuple[str, Mapping[str, float]]
Transcript = str | Sequence[Piece] | Numbers
_Phrases = Sequence[tuple[tuple[Any, ...], float]]  # the tokens and the probability of each

SPACE = " "
MAX_READINGS = 1000
_WILDCARDS = Mark.ANY_STRETCH, Mark.ANY_TOKEN
_COMPARED_TRANSCRIPTS = 12  # of a long N-best list, the later entries rarely settle anything new


@dataclass(frozen=True)
class Alternation:
    """The phrases that one piece of a transcript may stand for, with their probabilities, likeliest first."""

    phrases: tuple[tuple[tuple[Any, ...], float], ...]

    @classmethod
    def of(cls, phrases: _Phrases) -> "Alternation":
        """Sum equal phrases, drop impossible ones, and normalise."""
        totals: dict[tuple[Any, ...], float] = defaultdict(float)
        for words, weight in phrases:
            totals[words] += weight
        total = sum(totals.values())
        if not (0 < total < math.inf and min(totals.values()) >= 0):
            raise ValueError(f"readings need finite probabilities, 0 or more, not {list(totals.values())}")
        ranked = sorted(totals.items(), key=lambda phrase: -phrase[1])
        return cls(tuple((words, weight / total) for words, weight in ranked if weight))

    def __str__(self) -> str:
        return SPACE.join(map(str, self.phrases[0][0]))


class Phrase(str):
    """Several tokens as one entry of a slot, shown with spaces between them."""

    alternation: Alternation

    @classmethod
    def of(cls, words: tuple[Any, ...]) -> Any:
        """The entry for these tokens: None, the only token, or a phrase."""
        if len(words) < 2:
            return words[0] if words else None
        alternation = Alternation(((words, 1.0),))
        phrase = cls(alternation)
        phrase.alternation = alternation
        return phrase


def phrases_of(entry: Any) -> _Phrases:
    """The token sequences that a slot's entry stands for, with their probabilities, likeliest first."""
    if isinstance(entry, Phrase):
        return entry.alternation.phrases
    return entry.phrases if isinstance(entry, Alternation) else [(() if entry is None else (entry,), 1.0)]


def units_of(transcript: Transcript, owner: str, characters: bool = False) -> Sequence[Any]:
    """A transcript as a list of tokens and alternations. ``owner`` names it in errors."""
    listed = _typed_pieces(transcript) if isinstance(transcript, str) else as_list(transcript, owner)
    if isinstance(transcript, list) and all(is_verbalized([piece]) for piece in listed):
        listed = [piece.value if piece in _WILDCARDS else piece for piece in with_marks(listed)]
    if not {*map(type, listed)} <= {int, str}:
        listed = _grouped(iter(listed), is_nested=False)[0]
    return [*_spelled(listed)] if characters else listed


def _typed_pieces(text: str) -> list[Any]:
    """The units of a text and its alternation marks. Wildcards and escapes stay as they are typed."""
    if not (has_alternations(text) or (STAR in text and has_marks(text, star=False))):
        return split_units(text)
    units: list[Any] = []
    for piece in pieces(text):
        if isinstance(piece, Mark):
            # A lone * is written out, since a slot cannot show the other markup that made it a wildcard.
            units.append(piece.value if piece in _WILDCARDS else piece)
        else:
            units += split_units(piece) if word_or_wildcard(piece) == piece else ["\\" + piece]
    return units


def _grouped(stream: Iterator[Any], is_nested: bool) -> tuple[list[Any], Mark | None]:
    """The tokens and alternations up to the end, or to the mark that ends this alternative, and that mark."""
    units: list[Any] = []
    for piece in stream:
        if is_nested and piece in (Mark.OR, Mark.CLOSE):
            return units, piece
        if piece is Mark.OPEN:
            units += _unless_single(_alternation(stream))
        elif isinstance(spoken := piece[-1] if isinstance(piece, tuple) else piece, Mapping):
            units += _unless_single(
                Alternation.of([(tuple(split_units(text)), weight) for text, weight in spoken.items()])
            )
        elif piece is not Mark.NOTHING:
            units.append(piece)
    return units, None


def _alternation(stream: Iterator[Any]) -> Alternation:
    phrases: list[tuple[tuple[Any, ...], float]] = []
    end: Mark | None = Mark.OR
    while end is Mark.OR:
        units, end = _grouped(stream, is_nested=True)
        if len(phrases) + math.prod(len(phrases_of(unit)) for unit in units) > MAX_READINGS:
            raise ValueError(f"an alternation has more than {MAX_READINGS:,} readings; split it into shorter ones")
        ways: _Phrases = [((), 1.0)]
        for unit in units:
            ways = [(start + words, weight * share) for start, weight in ways for words, share in phrases_of(unit)]
        phrases += ways
    return Alternation.of(phrases)


def _unless_single(alternation: Alternation) -> Sequence[Any]:
    return alternation.phrases[0][0] if len(alternation.phrases) == 1 else [alternation]


def _spelled(units: Sequence[Any]) -> Iterator[Any]:
    """The characters of words, with a space before each word but the first."""

    def letters(words: Iterable[Any], previous: Any) -> Iterator[Any]:
        for word in words:
            if previous is not None and not (is_unspaced(str(previous)) and is_unspaced(str(word))):
                yield SPACE
            is_plain = isinstance(word, str) and word_or_wildcard(word, star=False) == word and not is_unspaced(word)
            yield from word if is_plain else [word]
            previous = word

    for previous, unit in zip([None, *units], units, strict=False):
        yield from _unless_single(Alternation.of([((*letters(words, previous),), p) for words, p in phrases_of(unit)]))


def settled(transcripts: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    """Replace each `Alternation` by the phrase that brings its transcript nearest to the others, if any does."""
    transcripts = list(transcripts)
    # "$5" is settled by "5 dollars", and only then can it settle that "5".
    for _ in range(2):
        for index, units in enumerate(transcripts):
            if Alternation in map(type, units):
                others = dict.fromkeys(tuple(other) for other in transcripts if other is not units)
                transcripts[index] = _settled_by(units, list(others)[:_COMPARED_TRANSCRIPTS])
    return transcripts


def _settled_by(units: Sequence[Any], others: Sequence[Sequence[Any]]) -> list[Any]:
    # The first option of an `Alternation` is to stay open, as a token that matches nothing.
    options = [
        [(None,), *(words for words, _ in unit.phrases)] if isinstance(unit, Alternation) else [(unit,)]
        for unit in units
    ]
    gains: dict[int, Counter[int]] = defaultdict(Counter)
    for other in others:
        _, best, gain = _nearest(options, other)
        for index in np.flatnonzero(gain).tolist():
            gains[index][int(best[index])] += int(gain[index])
    chosen = {index: max(sorted(totals), key=totals.__getitem__) for index, totals in gains.items()}
    return [token for i, unit in enumerate(units) for token in (options[i][chosen[i]] if i in chosen else [unit])]


def distance_to(options: Sequence[Sequence[Sequence[Any]]], reference: Sequence[Any]) -> int:
    """The least edit distance from ``reference`` to a sequence that takes one phrase from each list of options."""
    return _nearest(options, reference)[0]


def _nearest(options: Sequence[Sequence[Sequence[Any]]], other: Sequence[Any]) -> tuple[int, np.ndarray, np.ndarray]:
    codes: dict[Any, int] = defaultdict(count().__next__)
    phrases = [phrase for listed in options for phrase in listed]
    tokens = np.array([codes[token] for phrase in phrases for token in phrase], np.int32)
    if len(tokens) * len(other) > MAX_CELLS:
        raise ValueError(f"the readings are too long to align in {MAX_CELLS:,} cells; split the recording")
    other_tokens = np.array([codes[token] for token in other], np.int32)
    return _nearest_phrases(tokens, splits_of([*map(len, phrases)]), splits_of([*map(len, options)]), other_tokens)


@inlined
def _advance(row: np.ndarray, token: int, other: np.ndarray, backwards: bool) -> None:
    """Extend Levenshtein's table by one token, in place."""
    length = len(other)
    diagonal = row[0]
    row[0] += 1
    for column in range(1, length + 1):
        substituted = diagonal + (other[length - column if backwards else column - 1] != token)
        diagonal = row[column]
        row[column] = min(substituted, diagonal + 1, row[column - 1] + 1)


@kernel
def _nearest_phrases(
    tokens: np.ndarray, phrase_splits: np.ndarray, option_splits: np.ndarray, other: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """The least edit distance to ``other``, each piece's phrase on that path, and the edits that it saves on the first.

    ``after[i][n]`` is the least distance from the pieces after ``i`` to the last ``n`` tokens of ``other``, and
    ``before[j]`` that from the phrases chosen so far to its first ``j``. A phrase costs

        min over j of (before, extended by the phrase)[j] + after[i][len(other) - j]
    """
    piece_count = len(option_splits) - 1
    width = len(other) + 1
    open_pieces = 0
    for piece in range(piece_count):
        open_pieces += option_splits[piece + 1] - option_splits[piece] > 1
    after = np.empty((open_pieces + 1, width), np.int32)  # kept only for the pieces with several phrases
    row = np.empty(width, np.int32)
    trial = np.empty(width, np.int32)
    best_row = np.empty(width, np.int32)
    best = np.zeros(piece_count, np.int32)
    gains = np.zeros(piece_count, np.int32)
    for backwards in (True, False):
        for column in range(width):
            row[column] = column
        for step in range(piece_count):
            piece = piece_count - 1 - step if backwards else step
            first = option_splits[piece]
            is_open = option_splits[piece + 1] - first > 1
            if backwards and is_open:
                open_pieces -= 1
                for column in range(width):
                    after[open_pieces, column] = row[column]
            least = 0
            for phrase in range(first, option_splits[piece + 1]):
                start = phrase_splits[phrase]
                end = phrase_splits[phrase + 1]
                for column in range(width):
                    trial[column] = row[column]
                for offset in range(end - start):
                    _advance(trial, tokens[end - 1 - offset if backwards else start + offset], other, backwards)
                cost = 2**30
                for column in range(width if is_open and not backwards else 0):
                    cost = min(cost, trial[column] + after[open_pieces, width - 1 - column])
                is_best = phrase == first or cost < least
                for column in range(width):
                    if is_best or (backwards and trial[column] < best_row[column]):
                        best_row[column] = trial[column]
                if is_best:
                    gains[piece] += (least - cost) * (phrase > first)
                    best[piece] = phrase - first
                    least = cost
            open_pieces += is_open and not backwards
            row, best_row = best_row, row
    return row[width - 1], best, gains
