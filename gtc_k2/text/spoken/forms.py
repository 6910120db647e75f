"""A written word with its weighted readings, and the sum and product from which readings are built."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

from gtc_k2.text.markup import Mark
from gtc_k2.text.words import split_words

Readings = dict[str, float]  # spoken words, with spaces between them, and their probability; the likeliest is first
SpokenForm = tuple[str, Readings]  # a written word and its readings
Piece = str | SpokenForm | Mark  # of a transcript
Verbalized = Sequence[tuple[str, Mapping[str, float]]]  # what `verbalize` gives

MAX_READINGS = 32

_MIN_PROBABILITY = 0.001
_MAX_VARYING_PARTS = 8
_MARKS = {mark.value: mark for mark in Mark}


class SpokenWord(str):
    """A word of a reading, which knows the written word that it reads and that word's position in the transcript."""

    written: str
    position: int

    @classmethod
    def of(cls, word: str, written: str, position: int) -> "SpokenWord":
        """``word`` as part of a reading of ``written``."""
        spoken = cls(word)
        spoken.written = written
        spoken.position = position
        return spoken


def either(*choices: tuple[float, str | Readings]) -> Readings:
    """The weighted union of readings, normalised. A choice with no weight or no readings is left out."""
    weights: Readings = {}
    for weight, readings in choices:
        for words, probability in _as_readings(readings).items() if weight else ():
            weights[words] = weights.get(words, 0.0) + weight * probability
    return _pruned(weights)


def ranked(readings: str) -> Readings:
    """Readings that ``|`` separates, each half as likely as the one before it."""
    return either(*((0.5**rank, words) for rank, words in enumerate(readings.split("|"))))


def in_turn(*parts: str | Readings) -> Readings:
    """The likeliest readings of parts that are said one after another, or none if a part has none.

    Of a word with many parts, such as a serial number, only the first few vary, so time is linear in its length.
    """
    phrases = {"": 1.0}
    for part in parts[:_MAX_VARYING_PARTS]:
        weights: Readings = {}
        for words, probability in _as_readings(part).items():
            for start, weight in phrases.items():
                phrase = f"{start} {words}".strip()
                weights[phrase] = weights.get(phrase, 0.0) + weight * probability
        phrases = _pruned(weights)
    if len(parts) <= _MAX_VARYING_PARTS:
        return phrases
    rest = [*map(_as_readings, parts[_MAX_VARYING_PARTS:])]
    return in_turn(phrases, " ".join(filter(None, map(likeliest, rest)))) if all(rest) else {}


def normalized(weights: Mapping[str, float]) -> Readings:
    """``weights`` as probabilities, the likeliest first."""
    total = sum(weights.values())
    return {words: weight / total for words, weight in sorted(weights.items(), key=itemgetter(1), reverse=True)}


def likeliest(readings: Readings) -> str:
    """The likeliest reading."""
    return next(iter(readings))


def likeliest_words(pieces: Iterable[Piece]) -> list[str]:
    """The words of a transcript without its marks, with each spoken form in its likeliest reading."""
    words = []
    for piece in pieces:
        if not isinstance(piece, Mark):
            words += [piece] if isinstance(piece, str) else likeliest(piece[1]).split()
    return words


def as_alternations(pieces: Iterable[Piece], first_position: int = 0) -> list[str | Mark]:
    """A transcript in which readings are `SpokenWord`s, and stand in an alternation if there are several."""
    marked: list[str | Mark] = []
    for position, piece in enumerate(pieces, first_position):
        if not isinstance(piece, tuple):
            marked.append(piece)
            continue
        written, readings = piece
        for rank, reading in enumerate(readings):
            words: list[str | Mark] = [SpokenWord.of(word, written, position) for word in reading.split()]
            marked += [Mark.OR if rank else Mark.OPEN, *(words or [Mark.NOTHING])] if len(readings) > 1 else words
        if len(readings) > 1:
            marked.append(Mark.CLOSE)
    return marked


def is_verbalized(value: object) -> bool:
    """Whether ``value`` is a list of spoken forms, as opposed to a text, words or tokens."""
    first = value[0] if isinstance(value, (list, tuple)) and value else None
    return isinstance(first, (list, tuple)) and len(first) == 2 and isinstance(first[1], Mapping)


def with_marks(verbalized: Verbalized) -> list[SpokenForm | Mark]:
    """Checked copies of spoken forms that a user may have changed, with a `Mark` for each that stands for one."""
    pieces: list[SpokenForm | Mark] = []
    depth = 0
    for position, form in enumerate(verbalized):
        if not is_verbalized([form]):
            raise ValueError(f"piece {position} is {form!r}, but each must be (written, {{spoken words: probability}})")
        written, readings = form
        if written in _MARKS and [*readings] == [written]:
            mark = _MARKS[written]
            if not depth and mark in (Mark.OR, Mark.CLOSE):
                raise ValueError(f"the {written} of piece {position} is outside an alternation")
            depth += (mark is Mark.OPEN) - (mark is Mark.CLOSE)
            pieces.append(mark)
            continue
        if not readings or not all(0 < probability < math.inf for probability in readings.values()):
            raise ValueError(f"{written!r} needs readings with probabilities above 0")
        weights: Readings = {}
        for words, probability in sorted(readings.items(), key=itemgetter(1), reverse=True):
            phrase = " ".join(split_words(words))
            weights[phrase] = weights.get(phrase, 0.0) + probability
        pieces.append((written, weights))
    if depth:
        raise ValueError("an alternation is never closed")
    return pieces


def _as_readings(readings: str | Readings) -> Readings:
    return {readings: 1.0} if isinstance(readings, str) else readings


def _pruned(weights: Readings) -> Readings:
    if len(weights) <= 1:
        return dict.fromkeys(weights, 1.0)
    kept = [*normalized(weights).items()][:MAX_READINGS]
    return normalized({words: share for words, share in kept if share >= _MIN_PROBABILITY})
