"""The words of a timed segment, each with its place in the text and what is known of its time."""

import math
import re
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

from gtc_k2.data.transcripts.time_marks import Segment
from gtc_k2.text.markup import has_alternations
from gtc_k2.text.words import is_unspaced, normalize, split_units

_NOT_SPOKEN = re.compile(r"[\W_]+")
_DIGIT = re.compile(r"\d")
_PAUSE = re.compile(r"\W*[,.;:!?\u3001\u3002\uff01\uff0c\uff1f]")  # for a reversed word, so that time is linear
# How long things take to say, in letters of English.
_UNSPACED_LETTERS = 3.5
_DIGIT_LETTERS = 4
_PAUSE_LETTERS = 6


class Certainty(IntEnum):
    """How the span of a word is known."""

    ESTIMATED = 0  # its segment reaches over several spans, or beyond them
    INSIDE = 1  # its segment lies in one span
    EXACT = 2  # it has a time of its own, or its utterance is named


@dataclass(slots=True)
class Word:
    """A word, a character of a script without spaces, or a whole alternation, which is never divided."""

    text: str  # with the space before it, if there is one
    key: str  # what is compared with other sources' words
    time: float = math.nan  # of its middle
    span: int | None = None  # None outside all spans
    certainty: Certainty = Certainty.ESTIMATED

    @property
    def letters(self) -> float:
        """How long it takes to say, in letters of English and counting its space."""
        if is_unspaced(self.key):
            return _UNSPACED_LETTERS
        return 1 + len(self.key) + (_DIGIT_LETTERS - 1) * len(_DIGIT.findall(self.key))

    @property
    def pause_letters(self) -> float:
        """The pause that its punctuation suggests after it, in the same measure."""
        return _PAUSE_LETTERS if _PAUSE.match(self.text[::-1]) else 0


def words_of(text: str) -> list[Word]:
    """The words of a text. Punctuation that stands alone stays with the word before it."""
    text = " ".join(normalize(text).split())
    try:
        has_braces = has_alternations(text)
    except ValueError:
        return [Word(text, "")]  # merging will name the broken markup
    starts: list[int] = []
    keys = []
    position = 0
    depth = 0
    for unit in split_units(text):
        key = _key(unit)
        if not starts or (depth <= 0 and (key or unit[0] in "{<*")):
            starts.append(position)
            keys.append(key)
        depth += has_braces * (unit.count("{") - unit.count("}"))
        position = text.index(unit, position) + len(unit)
    return [Word(text[start:end], key) for (start, end), key in zip(pairwise([*starts, position]), keys, strict=True)]


def word_times(segment: Segment, words: list[Word]) -> dict[int, tuple[float, float]]:
    """The start and end of those words that the segment's finer times cover, by their index.

    Those times may be of words, tokens or characters, with or without punctuation, so they are carried over by letter.
    """
    keys = [_key(normalize(piece.text)) for piece in segment.words]
    if not keys or "".join(keys) != "".join(word.key for word in words):
        return {}
    by_letter = [piece for piece, key in zip(segment.words, keys, strict=True) for _ in key]
    times = {}
    position = 0
    for index, word in enumerate(words):
        following = position + len(word.key)
        if word.key and by_letter[position].start <= by_letter[following - 1].end:  # NaN fails this
            times[index] = by_letter[position].start, by_letter[following - 1].end
        position = following
    return times


def _key(text: str) -> str:
    return _NOT_SPOKEN.sub("", text).casefold()
