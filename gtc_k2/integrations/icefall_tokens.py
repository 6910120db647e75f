"""How an icefall recipe spells its transcripts: by a SentencePiece model, by characters, or by its lexicon L."""

from functools import partial
from pathlib import Path
from typing import TypeAlias

import sentencepiece

from gtc_k2.files import AnyPath
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.icefall.lang import Lang, read_lang
from gtc_k2.integrations.transcripts import UnknownTokenFallback
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.base import BLANK_SYMBOL, Tokenizer
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig
from gtc_k2.tokenizers.pieces import PieceTokenizer
from gtc_k2.tokenizers.table import TableTokenizer

TokenSource: TypeAlias = AnyPath | sentencepiece.SentencePieceProcessor

_UNKNOWN_TOKEN = "<unk>"


def read_tokens(source: TokenSource, oov: str | None) -> tuple[Tokenizer, Lexicon | None]:
    """The tokenizer of a lang folder or a SentencePiece model, and the lexicon if only that can spell words."""
    if isinstance(source, sentencepiece.SentencePieceProcessor):
        return _pieces(PieceTokenizer(source.serialized_model_proto()), source, oov), None
    path = Path(source)
    if not path.exists():
        raise ValueError(f"{path} does not exist; expected a lang folder or a SentencePiece model")
    model = path / "bpe.model" if path.is_dir() else path
    if model.is_file():
        strict = make_tokenizer(TokenConfig(model=str(model)), ())
        return _pieces(strict, sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes()), oov), None
    lang = read_lang(path)
    if not _spells_by_characters(lang):
        return lexicon_tokens(lang, oov)
    characters = TableTokenizer("char", _units(lang))
    if oov is None or _UNKNOWN_TOKEN not in characters.symbols:
        return characters, None
    return UnknownTokenFallback(characters, partial(_encode_characters, dict(lang.tokens.ids))), None


def lexicon_tokens(lang: Lang, oov: str | None) -> tuple[Tokenizer, Lexicon]:
    """The folder's tokens and its lexicon, in which ``oov``, if it is there, stands for all other words."""
    lexicon = lang.lexicon
    lexicon.unknown = oov if oov is not None and oov in lexicon else None
    return TableTokenizer("word", _units(lang)), lexicon


def _pieces(strict: Tokenizer, processor: sentencepiece.SentencePieceProcessor, oov: str | None) -> Tokenizer:
    if processor.id_to_piece(0) != BLANK_SYMBOL:
        raise ValueError(
            f"icefall's classes are the pieces' ids, so piece 0 must be {BLANK_SYMBOL}, and it is "
            f"{processor.id_to_piece(0)}; make the model with icefall's train_bpe_model.py"
        )
    return strict if oov is None else UnknownTokenFallback(strict, processor.encode)


def _units(lang: Lang) -> list[str]:
    """The name of each class after the blank."""
    return [lang.tokens.get(token, f"<{token}>") for token in range(1, max(lang.tokens) + 1)]


def _spells_by_characters(lang: Lang) -> bool:
    """Whether this is a ``lang_char``: L spells each word by its own characters, and has no silence."""
    lexicon = lang.lexicon
    ids = lang.tokens.ids
    words = [word for word in lexicon.words if not word.startswith("<")]
    return lexicon.silence is None and all([*lexicon.spellings(word)] == [(*map(ids.get, word),)] for word in words)


def _encode_characters(ids: dict[str, int], text: str) -> list[int]:
    return [ids.get(character, ids[_UNKNOWN_TOKEN]) for character in "".join(split_words(text))]
