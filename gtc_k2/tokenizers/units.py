"""The tokenizer of a table of letters or pieces that another toolkit made, such as a ``tokens.txt``."""

import re
from collections.abc import Sequence

from gtc_k2.errors import UnknownWord
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.base import WORD_START, Tokenizer
from gtc_k2.tokenizers.unit_speller import UnitSpeller

_MARK = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")  # such as <unk> and [PAD]


def text_units(symbols: Sequence[str]) -> dict[str, int]:
    """The symbols that stand in transcripts, which marks do not, with their ids."""
    return {symbol: token for token, symbol in enumerate(symbols) if token and not _MARK.fullmatch(symbol)}


class UnitTokenizer(Tokenizer):
    """Spells each word in the longest units. A space stands between words, or else their first unit may be marked.

    Args:
        symbols: The name of each id, the blank first.
        units: The ids of what stands in transcripts; by default all symbols but marks such as ``<unk>``.
        folds_case: Whether upper-case units stand for lower-case text.
    """

    kind = "units"

    def __init__(self, symbols: list[str], units: dict[str, int] | None = None, folds_case: bool = False) -> None:
        self.symbols = symbols
        self.separator = symbols.index(" ") if " " in symbols else None
        units = text_units(symbols) if units is None else units
        self._units = {token: symbols[token] for token in units.values()}
        self._speller = UnitSpeller(units)
        self._folds_case = folds_case
        marks_words = self.separator is None and any(symbol.startswith(WORD_START) for symbol in symbols)
        self._word_start = WORD_START if marks_words else ""

    def encode(self, text: str) -> list[int]:
        """The ids of the text's units."""
        tokens: list[int] = []
        for word in split_words(text):
            if tokens and self.separator is not None:
                tokens.append(self.separator)
            tokens += self._spell(word)
        return tokens

    def _spell(self, word: str) -> list[int]:
        for form in [word.upper(), word] if self._folds_case else [word]:
            if tokens := self._speller.spell(self._word_start + form):
                return tokens
        raise UnknownWord(f"{word!r} cannot be spelled in the pretrained model's vocabulary")

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of unit ids, without marks."""
        text = "".join(self._units.get(token, "") for token in tokens).replace(WORD_START, " ")
        return " ".join(split_words(text.lower() if self._folds_case else text))

    def to_json(self) -> dict[str, object]:
        """The kind and the table."""
        return {"kind": self.kind, "symbols": self.symbols}
