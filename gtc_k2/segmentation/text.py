"""A long text as a model can spell it: each word's readings in tokens, and where sentences end."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from heapq import nsmallest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.spoken_text import TranscriptVerbalizer
from gtc_k2.text.spoken.english_words import ABBREVIATIONS
from gtc_k2.text.spoken.forms import MAX_READINGS, Readings, SpokenForm
from gtc_k2.text.spoken.punctuation import is_silent
from gtc_k2.text.words import join_units, split_units, split_words
from gtc_k2.tokenizers.base import WORD_START, Tokenizer

_MAX_WORD_TOKENS = 200
_CLOSING = "\"')]_*\u00bb\u2019\u201d\u300d\u300f"
_SENTENCE_MARKS = tuple(".?!\u2026\u061f\u06d4\u0964\u3002\uff01\uff1f")
_CLAUSE_MARKS = tuple(",;:\u2013\u2014\u060c\u3001\uff0c\uff1a\uff1b")
_PARAGRAPH_END = re.compile(r"\n\s*\n")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_SOFT_BREAK = re.compile(r"\u00ad\s+")
_HYPHEN_BREAK = re.compile(r"([^\W\d_])[-\u2010]\s+(?=([^\W\d_]))")
_JOINT = "\ufdd0"  # no character; it stands for such a hyphen while the text is split into words


class Break(IntEnum):
    """What the text has between two words."""

    NONE = 0
    CLAUSE = 1  # also the end of a line or of a subtitle
    SENTENCE = 2


class Reading(NamedTuple):
    """One way to say a word. Its cost is the log of how much likelier the word's likeliest reading is."""

    spoken: str
    tokens: tuple[int, ...]
    cost: float


@dataclass(frozen=True)
class SpelledText:
    """The words of a text. One that the model cannot spell has no readings, and a mark such as a dash an empty one."""

    written: list[str]
    readings: list[tuple[Reading, ...]]  # the likeliest first
    is_silent: np.ndarray  # whether a word has an empty reading
    breaks: np.ndarray  # before each word, and after the last
    join: Callable[[Iterable[str]], str]  # makes a text of words

    def unspelled(self) -> list[str]:
        """The words that have no reading."""
        return [word for word, readings in zip(self.written, self.readings, strict=True) if not readings]

    def closing_marks(self, position: int) -> list[str]:
        """The word at ``position``, if it is only punctuation that belongs to the word before it."""
        words = self.written[position : position + 1]
        return [word for word in words if self.is_silent[position] and _break_after(word, "")]


class Speller:
    """Spells texts in a model's tokens.

    ``is_filler`` marks the classes that may stand between any two words: the blank, the space and punctuation.
    """

    def __init__(self, tokenizer: Tokenizer, config: LabelConfig) -> None:
        self._lexicon = Labeller(tokenizer, config).lexicon
        self._verbalizer = TranscriptVerbalizer(tokenizer, self._lexicon, config)
        has_whole_words = tokenizer.kind == "word" or config.lexicon is not None
        self._split = split_words if has_whole_words else split_units
        self._join = " ".join if has_whole_words else join_units
        self.is_filler = np.array([not has_whole_words and _is_filler(symbol) for symbol in tokenizer.symbols])
        self.is_filler[[tokenizer.blank, tokenizer.separator or tokenizer.blank]] = True
        self.starts_word = np.array([*map(tokenizer.starts_word, range(len(tokenizer.symbols)))])
        self.starts_word |= self.is_filler
        self.starts_word[tokenizer.blank] = False

    def __call__(self, text: str) -> SpelledText:
        """The text's words. Nothing in it is markup."""
        words: list[str] = []
        layout: dict[int, Break] = {}  # by the number of words before the break
        for paragraph in _PARAGRAPH_END.split(_without_typesetting(text)):
            for line in paragraph.splitlines():
                words += self._split(line)
                layout[len(words)] = Break.CLAUSE
            layout[len(words)] = Break.SENTENCE
        forms = self._forms_of(words)
        written = [word for word, _ in forms]
        keys = [tuple(readings.items()) for _, readings in forms]
        spelled = {key: self._spelled(dict(key)) for key in set(keys)}
        breaks = [Break.SENTENCE]
        count = 0
        for word, following in zip(written, [*written[1:], ""], strict=False):
            count += 1 + word.count(" ")  # as in "10 000"
            breaks.append(max(_break_after(word, following), layout.get(count, Break.NONE)))
        choices = [spelled[key] for key in keys]
        is_silent = np.array([any(not reading.tokens for reading in readings) for readings in choices], bool)
        marks = np.flatnonzero(is_silent).tolist()
        for mark in *marks, *reversed(marks):  # a full stop that stands alone has the break on both of its sides
            breaks[mark] = breaks[mark + 1] = max(breaks[mark : mark + 2])
        return SpelledText(written, choices, is_silent, np.array(breaks), self._join)

    def _forms_of(self, words: list[str]) -> list[SpokenForm]:
        """Only the audio can tell "exhi- bition" from "well- known", so such a word is read in both ways."""
        forms = self._verbalizer.forms_of([word.replace(_JOINT, "-") for word in words])
        broken = {word.replace(_JOINT, "-"): word.replace(_JOINT, "") for word in words if _JOINT in word[1:-1]}
        whole = {written: self._verbalizer.forms_of([word])[0][1] for written, word in broken.items()}
        return [(written, {**whole.get(written, {}), **readings}) for written, readings in forms]

    def _spelled(self, readings: Readings) -> tuple[Reading, ...]:
        choices = []
        for spoken, probability in readings.items():
            if all(word in self._lexicon for word in spoken.split()):
                choices += self._pronunciations(spoken, -math.log(probability))
        usable = [choice for choice in choices if len(choice.tokens) <= _MAX_WORD_TOKENS]
        best = nsmallest(MAX_READINGS, usable, attrgetter("cost"))
        return tuple(Reading(spoken, self._stripped(tokens), cost - best[0].cost) for spoken, tokens, cost in best)

    def _pronunciations(self, spoken: str, cost: float) -> list[Reading]:
        choices = [Reading(spoken, (), cost)]
        joint: tuple[int, ...] = ()
        for word in spoken.split()[: _MAX_WORD_TOKENS + 1]:
            choices = [
                Reading(spoken, start.tokens + joint + tokens, start.cost - weight)
                for start in nsmallest(MAX_READINGS, choices, attrgetter("cost"))
                for tokens, weight in self._lexicon.spellings(word).items()
            ]
            joint = self._lexicon.ending(word)
        return choices

    def _stripped(self, tokens: tuple[int, ...]) -> tuple[int, ...]:
        inner = [index for index, token in enumerate(tokens) if not self.is_filler[token]]
        return tokens[inner[0] : inner[-1] + 1] if inner else ()


def _without_typesetting(text: str) -> str:
    """The text with ligatures as letters, and with the two parts of each word that a line's end broke as one."""

    def joined(match: re.Match[str]) -> str:
        return match[0] if match[1].islower() and match[2].isupper() else match[1] + _JOINT

    text = _LIGATURE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return _HYPHEN_BREAK.sub(joined, _SOFT_BREAK.sub("", text))


def _is_filler(symbol: str) -> bool:
    # An apostrophe or a hyphen is a part of a word.
    return all(letter in f" {WORD_START}" or (is_silent(letter) and letter not in "'-") for letter in symbol)


def _break_after(word: str, following: str) -> Break:
    bare = word.rstrip(_CLOSING)
    if bare.endswith(_SENTENCE_MARKS):
        is_abbreviation = bare[:-1].lower() in ABBREVIATIONS and bare.endswith(".")
        return Break.CLAUSE if is_abbreviation or (following[:1].islower() and word[:1].isupper()) else Break.SENTENCE
    return Break.CLAUSE if bare.endswith(_CLAUSE_MARKS) else Break.NONE
