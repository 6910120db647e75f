"""The tokenizer of words or of characters."""

import unicodedata
from collections.abc import Iterable, Sequence

from gtc_k2.errors import UnknownWord
from gtc_k2.text.words import is_unspaced, normalize, split_words
from gtc_k2.tokenizers.base import BLANK_SYMBOL, Tokenizer, encode_any_form


class TableTokenizer(Tokenizer):
    """A tokenizer whose tokens are the words of a table, or its characters with a space between words."""

    def __init__(self, kind: str, units: Iterable[str]) -> None:
        self.kind = kind
        self.symbols = [BLANK_SYMBOL, *units]
        self._ids = {unit: index for index, unit in enumerate(self.symbols) if index}
        self.separator = self._ids.get(" ")
        # A stored vocabulary may spell a normalised word or letter only in another form, or with a loose accent.
        accents = [unit for unit in self._ids if kind == "char" and unicodedata.combining(unit[0])]
        others = [[unit, accent] for accent in accents for unit in self._ids] + [[unit] for unit in self._ids]
        self._tokens = {normalize("".join(parts)): [self._ids[part] for part in parts] for parts in others}
        self._tokens |= {unit: [token] for unit, token in self._ids.items()}

    def encode(self, text: str) -> list[int]:
        """The ids of the text's words or characters."""
        return encode_any_form(self._encode, text)

    def _encode(self, text: str) -> list[int]:
        if self.separator is None and self.kind == "char" and is_unspaced(text):
            text = text.replace(" ", "")
        try:
            return [token for unit in (text.split() if self.kind == "word" else text) for token in self._tokens[unit]]
        except KeyError as error:
            raise UnknownWord(f"{error.args[0]!r} is not in the vocabulary") from None

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of word or character ids."""
        joint = " " if self.kind == "word" else ""
        return " ".join(split_words(joint.join(self.symbols[token] for token in tokens)))

    def to_json(self) -> dict[str, object]:
        """The kind and the table, without the blank."""
        return {"kind": self.kind, "units": self.symbols[1:]}
