"""What an error rate counts in a transcript: words or characters, and the alternations among them."""

import re
from itertools import accumulate

from gtc_k2.text.markup import Mark, pieces
from gtc_k2.text.words import is_unspaced, split_units, split_words

MAX_NESTING = 50

_IN_PARENTHESES = re.compile(r"\([^\s()]+\)")


class OptionalUnit(str):
    """A word that was typed in parentheses, or a character of one. Leaving it out is no error."""


def scored_units(text: str, *, characters: bool = False, optional_words: bool = False) -> list[str | Mark]:
    """The units of ``text`` and the marks of its alternations. Wildcards count as the words they are typed as."""
    if not ("{" in text or "}" in text or "\\" in text or optional_words):  # most transcripts, and much faster
        return [*("".join(split_words(text)) if characters else split_units(text))]
    is_split = characters or is_unspaced(text)
    units: list[str | Mark] = []
    for piece in pieces(text, star=False):
        if isinstance(piece, Mark):
            if piece not in (Mark.ANY_STRETCH, Mark.ANY_TOKEN):
                units.append(piece)
                continue
            piece = piece.value
        if optional_words and _IN_PARENTHESES.fullmatch(piece):
            units += map(OptionalUnit, piece[1:-1] if characters else split_units(piece[1:-1]))
        elif is_split:
            units += piece if characters else split_units(piece)
        else:
            units.append(piece)
    if "{" in text and max(accumulate((unit is Mark.OPEN) - (unit is Mark.CLOSE) for unit in units)) > MAX_NESTING:
        raise ValueError(f"its alternations are nested more than {MAX_NESTING} deep")
    return units


def has_parenthesised_word(text: str) -> bool:
    """Whether ``text`` has a word that ``optional_words`` would make optional."""
    return "(" in text and any(map(_IN_PARENTHESES.fullmatch, text.split()))
