"""The choice among the tokenizers: as the settings say, as the transcripts suggest, or as a file has it."""

import base64
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gtc_k2.text.words import is_unspaced, split_words
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.config import TokenConfig
from gtc_k2.tokenizers.pieces import PieceTokenizer, learn_pieces
from gtc_k2.tokenizers.pretrained import PretrainedTokenizer
from gtc_k2.tokenizers.table import TableTokenizer
from gtc_k2.tokenizers.units import UnitTokenizer

logger = logging.getLogger(__name__)

_MAX_WORDS = 1000
_MAX_NEW_SHARE = 0.03
_MAX_UNSPACED_SHARE = 0.05


def tokenizer_from_json(stored: dict[str, Any]) -> Tokenizer:
    """The tokenizer that `Tokenizer.to_json` described."""
    if stored["kind"] == PretrainedTokenizer.kind:
        return PretrainedTokenizer.from_json(stored)
    if stored["kind"] == PieceTokenizer.kind:
        return PieceTokenizer(base64.b64decode(stored["model"]))
    if stored["kind"] == UnitTokenizer.kind:
        return UnitTokenizer(stored["symbols"])
    return TableTokenizer(stored["kind"], stored["units"])


def is_closed(words: Counter[str]) -> bool:
    """Whether the vocabulary is small, and more speech would hardly add to it.

    The share of words that were seen only once estimates the chance that the next one is new (Good-Turing).
    """
    once = sum(count == 1 for count in words.values())
    return len(words) <= _MAX_WORDS and once <= _MAX_NEW_SHARE * words.total()


def lacks_spaces(words: Counter[str]) -> bool:
    """Whether many "words" are of a script without spaces, and so may be whole sentences."""
    return sum(count for word, count in words.items() if is_unspaced(word)) > _MAX_UNSPACED_SHARE * words.total()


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
    """Learn a tokenizer from transcripts that are split into words."""
    words = Counter[str]()
    has_spaces = False
    for transcript in transcripts:
        words.update(transcript)
        has_spaces |= len(transcript) > 1
    if not words:
        raise ValueError("there is no transcript to learn the tokens from")
    if numeral := next((word for word in words if word.strip("$%.,?!").isdecimal()), None):
        logger.info("the tokens include digits, as in %r; with labels.verbalize=true, numbers are read aloud", numeral)
    kind = _derived_kind(words) if config.kind == "auto" else config.kind
    if kind == "word":
        return TableTokenizer("word", sorted(words))
    if kind == "char":
        return TableTokenizer("char", sorted({*"".join(words), *" " * has_spaces}))
    return learn_pieces(words, config.vocabulary_size)


def _derived_kind(words: Counter[str]) -> str:
    if lacks_spaces(words):
        kind, reason = "char", "the transcripts' script has no spaces between words"
    elif is_closed(words):
        kind, reason = "word", f"the transcripts' {len(words):,} words are a closed vocabulary"
    else:
        kind, reason = "char", f"the transcripts' {len(words):,} words are an open vocabulary"
    logger.info("tokens.kind=%s, since %s", kind, reason)
    return kind
