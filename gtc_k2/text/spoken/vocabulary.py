"""Fits spoken forms to what a model or a lexicon can spell: its letter case, its punctuation and its words."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property

from gtc_k2.text.markup import Mark
from gtc_k2.text.spoken.forms import Readings, SpokenForm, normalized
from gtc_k2.text.spoken.punctuation import APOSTROPHE, plain, split_edges, tag_of, without_punctuation

_MAX_CACHED_WORDS = 100_000
_MAX_LOANED_SHARE = 0.005
_WRITTEN_SHARE = 0.5  # of a number's probability, if the vocabulary has its digits


class Vocabulary:
    """The words that can be spelled.

    Args:
        words: Says whether a word can be spelled.
        symbols: The tokens or the words, if they can be listed. They show the letter case and the alphabet.
        spells_letters: Whether words are spelled from their letters, so that an apostrophe may be left out.
    """

    def __init__(self, words: Container[str], symbols: Iterable[str] = (), spells_letters: bool = False) -> None:
        self._words = words
        self._symbols = symbols
        self._spells_letters = spells_letters
        self._spellings: dict[tuple[str, bool], str | None] = {}

    @cached_property
    def _letters(self) -> Counter[str]:
        return Counter(filter(str.isalpha, "".join(symbol for symbol in self._symbols if not tag_of(symbol))))

    @cached_property
    def _cases(self) -> list[Callable[[str], str]]:
        """The cases to try a word in. A few letters of the other case do not make a vocabulary cased."""
        upper = sum(map(str.isupper, self._letters))
        lower = sum(map(str.islower, self._letters))
        first = str.upper if upper > 2 * lower else str.lower if lower > 2 * upper else str
        return [first, str, str.lower, str.upper, str.capitalize]

    @cached_property
    def has_english_alphabet(self) -> bool:
        """Whether its symbols have hardly a letter beyond a to z. English pieces and words have a few, from loans."""
        others = sum(count for letter, count in self._letters.items() if not letter.isascii())
        return others <= _MAX_LOANED_SHARE * self._letters.total()

    def fitted(self, forms: Sequence[SpokenForm | Mark], is_english: bool = False) -> list[SpokenForm | Mark]:
        """``forms`` with only those readings that can be spelled, each as the vocabulary has it.

        A word that has none keeps its written form, for the lexicon to name. English words may lose their accents.
        """
        return [form if isinstance(form, Mark) else (form[0], self._readings(*form, is_english)) for form in forms]

    def with_written(self, forms: Sequence[SpokenForm | Mark], is_english: bool) -> list[SpokenForm | Mark]:
        """`fitted`, but a word keeps as much of its case, punctuation and digits as the vocabulary has."""
        return [form if isinstance(form, Mark) else (form[0], self._with_written(*form, is_english)) for form in forms]

    def _readings(self, written: str, readings: Readings, is_english: bool, ending: str = "") -> Readings:
        weights: Readings = {}
        for reading, probability in readings.items():
            words = [self._spelling(word, is_english) for word in reading.split()]
            if None not in words:
                phrase = " ".join(filter(None, words))
                if phrase and ending and f"{words[-1]}{ending}" in self._words:
                    phrase += ending
                weights[phrase] = weights.get(phrase, 0.0) + probability
        if not weights:
            return {self._spelling(split_edges(plain(written))[0], False) or written: 1.0}
        return weights if len(weights) == len(readings) else normalized(weights)

    def _with_written(self, written: str, readings: Readings, is_english: bool) -> Readings:
        bare, ending = split_edges(plain(written))
        forms = [written, plain(written), bare] if bare and not tag_of(written) else [written]
        nearest = next(filter(None, (self._spelling(form, False) for form in forms)), None)
        if nearest is None or " " in written:
            return self._readings(written, readings, is_english, ending)
        if len(readings) == 1 and next(iter(readings)) in ("", without_punctuation(bare.lower()), written.lower()):
            return {nearest: 1.0}
        spoken = self._readings(written, readings, is_english, ending if nearest.endswith(ending) else "")
        as_read = next((reading for reading in spoken if reading.lower() == nearest.lower()), None)
        if as_read is not None:
            return {nearest if reading == as_read else reading: share for reading, share in spoken.items()}
        return {nearest: _WRITTEN_SHARE} | {reading: (1 - _WRITTEN_SHARE) * share for reading, share in spoken.items()}

    def _spelling(self, word: str, is_english: bool) -> str | None:
        if (word, is_english) not in self._spellings:
            if len(self._spellings) == _MAX_CACHED_WORDS:
                self._spellings.clear()
            forms = [word, _without_accents(word)] if is_english else [word]
            if self._spells_letters and APOSTROPHE in word:
                forms += [forms[-1].replace(APOSTROPHE, joint) for joint in ("\u2019", "")]
            candidates = dict.fromkeys(case(form) for form in forms if form for case in self._cases)
            self._spellings[word, is_english] = next(filter(self._words.__contains__, candidates), None)
        return self._spellings[word, is_english]


def _without_accents(word: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", word) if not unicodedata.combining(letter))
