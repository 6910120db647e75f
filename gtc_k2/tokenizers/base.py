"""The base class of all tokenizers."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.core.labels import RESERVED
from gtc_k2.text.words import is_unspaced, split_units, unicode_forms

BLANK_SYMBOL = "<blk>"
WORD_START = "\u2581"  # how SentencePiece marks it


class Tokenizer(ABC):
    """Turns text into a model's token ids and back. Id 0 is the blank, and ``symbols`` names each id."""

    kind: str
    symbols: list[str]
    blank = 0
    separator: int | None = None  # the token between words, if there is one

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The token ids of ``text``. It is a `ValueError` if a word cannot be spelled."""

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str:
        """The normalised text of token ids, with single spaces."""

    @abstractmethod
    def to_json(self) -> dict[str, object]:
        """A description from which a model file makes this tokenizer again."""

    def spellings(self, word: str, limit: int) -> list[list[int]]:
        """Up to ``limit`` ways to write one word, the usual one first."""
        return [self.encode(word)]

    def writes(self, word: str) -> bool:
        """Whether a hypothesis can have ``word``, letter for letter."""
        try:
            return self.decode(self.encode(word)) == word
        except UnknownWord:
            return False

    def starts_word(self, token: int) -> bool:
        """Whether ``token`` always begins a word."""
        return self.kind == "word" or self.symbols[token].startswith(WORD_START)

    def _are_apart(self, previous: int, token: int) -> bool:
        """Whether a word ends between two tokens. In a script without spaces, each character counts as a word."""
        pair = self.symbols[previous][-1:] + self.symbols[token][:1]
        return self.starts_word(token) or (is_unspaced(pair) and len(split_units(pair)) > 1)

    def word_spans(self, tokens: Sequence[int]) -> list[WordSpan]:
        """The words and wildcards of ``tokens``, with the positions of their tokens."""
        groups: list[list[int]] = []
        joins = False
        for position, token in enumerate(tokens):
            is_letter = token < RESERVED and token != self.separator
            if is_letter and joins and not self._are_apart(tokens[position - 1], token):
                groups[-1].append(position)
            elif token != self.separator:
                groups.append([position])
            joins = is_letter
        spans = []
        for first, last in ((group[0], group[-1]) for group in groups):
            word = tokens[first] if tokens[first] >= RESERVED else self.decode(tokens[first : last + 1])
            if word:
                spans.append(WordSpan(word, first, last + 1))
        return spans

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for tokenizers whose ids mean the same."""
        return hashlib.sha256(json.dumps([self.kind, self.symbols]).encode()).hexdigest()[:16]


def encode_any_form(encode: Callable[[str], list[int]], text: str) -> list[int]:
    """Encode the normalised ``text`` or, for a vocabulary that was learned from decomposed text, that form of it."""
    errors = []
    for form in unicode_forms(text):
        try:
            return encode(" ".join(form.split()))
        except UnknownWord as error:
            errors.append(error)
    raise errors[0]
