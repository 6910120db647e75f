"""The tokenizer of SentencePiece models."""

import base64
import io
from collections import Counter
from collections.abc import Sequence

import sentencepiece

from gtc_k2.errors import UnknownWord
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.base import BLANK_SYMBOL, Tokenizer, encode_any_form


class PieceTokenizer(Tokenizer):
    """A SentencePiece model, whose ids move up by one for the blank, unless it has one first, as icefall's do."""

    kind = "sentencepiece"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
        self._shift = int(self._pieces.id_to_piece(0) != BLANK_SYMBOL)
        self.symbols = [BLANK_SYMBOL] * self._shift + [*map(self._pieces.id_to_piece, range(len(self._pieces)))]

    def encode(self, text: str) -> list[int]:
        """The ids of the text's pieces."""
        return encode_any_form(self._encode, text)

    def _encode(self, text: str) -> list[int]:
        pieces = self._pieces.encode(text)
        if self._pieces.unk_id() in pieces:
            unknown = self._pieces.encode(text, out_type=str)[pieces.index(self._pieces.unk_id())]
            raise UnknownWord(f"{unknown!r} is not in the vocabulary")
        return [piece + self._shift for piece in pieces]

    def spellings(self, word: str, limit: int) -> list[list[int]]:
        """Up to ``limit`` segmentations of a word, the likeliest first."""
        usual = self.encode(word)
        try:
            others = self._pieces.nbest_encode(word, nbest_size=limit) if limit > 1 else []
        except RuntimeError:
            raise ValueError("several segmentations need a unigram SentencePiece model") from None
        known = (pieces for pieces in others[1:] if self._pieces.unk_id() not in pieces)
        return [usual, *([piece + self._shift for piece in pieces] for pieces in known)]

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of piece ids."""
        return " ".join(split_words(self._pieces.decode([token - self._shift for token in tokens])))

    def to_json(self) -> dict[str, object]:
        """The SentencePiece model, in Base64."""
        return {"kind": self.kind, "model": base64.b64encode(self._model).decode()}


def learn_pieces(words: Counter[str], vocabulary_size: int) -> PieceTokenizer:
    """Train a unigram model of at most ``vocabulary_size`` pieces on counts of words."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
            input_format="tsv",
            model_writer=model,
            vocab_size=vocabulary_size,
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
        raise ValueError(f"SentencePiece cannot learn tokens.vocabulary_size={vocabulary_size}: {error}") from None
    return PieceTokenizer(model.getvalue())
