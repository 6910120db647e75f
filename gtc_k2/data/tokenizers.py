"""Text to token ids and back. Id 0 is the blank."""

import base64
import hashlib
import io
import json
import logging
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import sentencepiece

from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.labels import RESERVED
from gtc_k2.graphs.transduction import WordSpan
from gtc_k2.settings import bounded, one_of
from gtc_k2.words import is_unspaced, normalize, split_units, split_words, unicode_forms

logger = logging.getLogger(__name__)

_MOST_WORDS, _MOST_NEW_SHARE = 1000, 0.03
_MOST_UNSPACED_SHARE = 0.05
BLANK_SYMBOL = "<blk>"
_WORD_START = "\u2581"  # how SentencePiece marks it


@dataclass
class TokenConfig:
    kind: str = one_of("auto", "char", "word", "sentencepiece")
    vocabulary_size: int = bounded(500, 2)
    model: str | None = None


class Tokenizer(ABC):
    kind: str
    symbols: list[str]
    blank = 0
    separator: int | None = None  # the token between words, if there is one

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, tokens: Sequence[int]) -> str: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    def spellings(self, word: str, most: int) -> list[list[int]]:
        """Up to ``most`` ways to write one word, the usual one first."""
        return [self.encode(word)]

    def writes(self, word: str) -> bool:
        """Whether a hypothesis can have ``word``, letter for letter."""
        try:
            return self.decode(self.encode(word)) == word
        except UnknownWord:
            return False

    def starts_word(self, token: int) -> bool:
        return self.kind == "word" or self.symbols[token].startswith(_WORD_START)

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
        named = (
            (tokens[g[0]] if tokens[g[0]] >= RESERVED else self.decode(tokens[g[0] : g[-1] + 1]), g) for g in groups
        )
        return [WordSpan(word, group[0], group[-1] + 1) for word, group in named if word]

    @cached_property
    def fingerprint(self) -> str:
        """Equal for tokenizers whose ids mean the same."""
        return hashlib.sha256(json.dumps([self.kind, self.symbols]).encode()).hexdigest()[:16]


class TableTokenizer(Tokenizer):
    """Words, or characters with a space between words."""

    def __init__(self, kind: str, units: Iterable[str]) -> None:
        self.kind, self.symbols = kind, [BLANK_SYMBOL, *units]
        self._ids = {unit: index for index, unit in enumerate(self.symbols) if index}
        self.separator = self._ids.get(" ")
        # A stored vocabulary may spell a normalised word or letter only in another form, or with a loose accent.
        accents = [unit for unit in self._ids if kind == "char" and unicodedata.combining(unit)]
        others = [[unit, accent] for accent in accents for unit in self._ids] + [[unit] for unit in self._ids]
        self._tokens = {normalize("".join(parts)): [self._ids[part] for part in parts] for parts in others}
        self._tokens |= {unit: [token] for unit, token in self._ids.items()}

    def encode(self, text: str) -> list[int]:
        return encode_any_form(self._encode, text)

    def _encode(self, text: str) -> list[int]:
        if self.separator is None and self.kind == "char" and is_unspaced(text):
            text = text.replace(" ", "")
        try:
            return [token for unit in (text.split() if self.kind == "word" else text) for token in self._tokens[unit]]
        except KeyError as error:
            raise UnknownWord(f"{error.args[0]!r} is not in the vocabulary") from None

    def decode(self, tokens: Sequence[int]) -> str:
        joint = " " if self.kind == "word" else ""
        return " ".join(split_words(joint.join(self.symbols[token] for token in tokens)))

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "units": self.symbols[1:]}


class PieceTokenizer(Tokenizer):
    """A SentencePiece model, whose ids move up by one for the blank, unless it has one first, as icefall's do."""

    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._shift = int(self._pieces.id_to_piece(0) != BLANK_SYMBOL)
        self.symbols = [BLANK_SYMBOL] * self._shift + [*map(self._pieces.id_to_piece, range(len(self._pieces)))]

    def encode(self, text: str) -> list[int]:
        return encode_any_form(self._encode, text)

    def _encode(self, text: str) -> list[int]:
        pieces = self._pieces.encode(text)
        if self._pieces.unk_id() in pieces:
            unknown = self._pieces.encode(text, out_type=str)[pieces.index(self._pieces.unk_id())]
            raise UnknownWord(f"{unknown!r} is not in the vocabulary")
        return [piece + self._shift for piece in pieces]

    def spellings(self, word: str, most: int) -> list[list[int]]:
        usual = self.encode(word)
        try:
            others = self._pieces.nbest_encode(word, nbest_size=most) if most > 1 else []
        except RuntimeError:
            raise ValueError("several segmentations need a unigram SentencePiece model") from None
        known = (own for own in others[1:] if self._pieces.unk_id() not in own)
        return [usual, *([piece + self._shift for piece in own] for own in known)]

    def decode(self, tokens: Sequence[int]) -> str:
        return " ".join(split_words(self._pieces.decode([token - self._shift for token in tokens])))

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "model": base64.b64encode(self._model).decode()}


def encode_any_form(encode: Callable[[str], list[int]], text: str) -> list[int]:
    """Encode the normalised ``text`` or, for a vocabulary that was learned from decomposed text, that form of it."""
    errors = []
    for form in unicode_forms(text):
        try:
            return encode(" ".join(form.split()))
        except UnknownWord as error:
            errors.append(error)
    raise errors[0]


def tokenizer_from_json(stored: dict[str, Any]) -> Tokenizer:
    if stored["kind"] == "pretrained":
        from gtc_k2.data.pretrained_tokenizer import PretrainedTokenizer

        return PretrainedTokenizer.from_json(stored)
    if stored["kind"] == PieceTokenizer.kind:
        return PieceTokenizer(base64.b64decode(stored["model"]))
    return TableTokenizer(stored["kind"], stored["units"])


def is_closed(words: Counter[str]) -> bool:
    """Whether the vocabulary is small, and more speech would hardly add to it.

    The share of words that were seen only once estimates the chance that the next one is new (Good-Turing).
    """
    once = sum(count == 1 for count in words.values())
    return len(words) <= _MOST_WORDS and once <= _MOST_NEW_SHARE * words.total()


def lacks_spaces(words: Counter[str]) -> bool:
    """Whether many "words" are of a script without spaces, and so may be whole sentences."""
    return sum(count for word, count in words.items() if is_unspaced(word)) > _MOST_UNSPACED_SHARE * words.total()


def make_tokenizer(config: TokenConfig, texts: Iterable[str]) -> Tokenizer:
    """Load ``config.model``, or learn the vocabulary from ``texts``."""
    if config.model is not None:
        if config.kind not in ("auto", PieceTokenizer.kind):
            raise ValueError("tokens.model names a SentencePiece model, so set tokens.kind=sentencepiece")
        try:
            return PieceTokenizer(Path(config.model).read_bytes())
        except RuntimeError:
            raise ValueError(f"{config.model} is not a SentencePiece model") from None
    return learn_tokenizer(config, map(split_words, texts))


def learn_tokenizer(config: TokenConfig, transcripts: Iterable[Sequence[str]]) -> Tokenizer:
    """The vocabulary of transcripts that are split into words."""
    words, has_spaces = Counter[str](), False
    for transcript in transcripts:
        words.update(transcript)
        has_spaces |= len(transcript) > 1
    if not words:
        raise ValueError("there is no transcript to learn the tokens from")
    kind = _derived_kind(words) if config.kind == "auto" else config.kind
    if kind == "word":
        return TableTokenizer("word", sorted(words))
    if kind == "char":
        return TableTokenizer("char", sorted({*"".join(words), *" " * has_spaces}))
    return _learn_pieces(config, words)


def _derived_kind(words: Counter[str]) -> str:
    if lacks_spaces(words):
        kind, reason = "char", "the transcripts' script has no spaces between words"
    elif is_closed(words):
        kind, reason = "word", f"the transcripts' {len(words):,} words are a closed vocabulary"
    else:
        kind, reason = "char", f"the transcripts' {len(words):,} words are an open vocabulary"
    logger.info("tokens.kind=%s, since %s", kind, reason)
    return kind


def _learn_pieces(config: TokenConfig, words: Counter[str]) -> PieceTokenizer:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
            input_format="tsv",
            model_writer=model,
            vocab_size=config.vocabulary_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # hypotheses must be spelled like the references
            max_sentence_length=2**20,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise ValueError(
            f"SentencePiece cannot learn tokens.vocabulary_size={config.vocabulary_size}: {error}"
        ) from None
    return PieceTokenizer(model.getvalue())
