"""Where text enters: its Unicode form, and what separates its words. markup.py says what is markup.

Files keep their text as it was typed, so whatever compares, counts or spells words gets them from here. Ids and
paths never pass through, since a file name must match byte for byte.
"""

import re
import unicodedata
from collections.abc import Iterable

# Soft hyphens, direction marks, word joiners and stray byte-order marks show nothing and are not spoken.
# The joiners U+200C and U+200D stay, since Persian and Indic spelling needs them.
_INVISIBLE = re.compile("[\u00ad\u061c\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_ZERO_WIDTH_SPACE = "\u200b"  # separates words in Khmer, Thai and Burmese

_CLUSTERED = [(0x0E00, 0x0FFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x1950, 0x19FF), (0x1A20, 0x1AAF)]  # Thai to Lanna
_KANA_AND_HAN = [(0x3001, 0x312F), (0x31A0, 0x31FF), (0x3400, 0x4DBF), (0x4E00, 0xA4CF), (0xF900, 0xFAFF)]
_KANA_AND_HAN += [(0xFF01, 0xFF0F), (0xFF1A, 0xFF1F), (0xFF61, 0xFF9F), (0x20000, 0x323AF)]  # with their punctuation
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last in _CLUSTERED + _KANA_AND_HAN)
_COMBINING = "\u3099\u309a\uff9e\uff9f\ufe00-\ufe0f\U000e0100-\U000e01ef" + "".join(
    chr(point)
    for first, last in _CLUSTERED
    for point in range(first, last + 1)
    if unicodedata.category(chr(point)).startswith("M")
)
_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}]")
_UNIT = re.compile(rf"<[^\s<>]+>(?!\S)|\[[^\s\[\]]+\](?!\S)|[{_UNSPACED}][{_COMBINING}]*|[^\s{_UNSPACED}]+")


def normalize(text: str) -> str:
    """``text`` in Unicode's composed form (NFC), without invisible formatting characters."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace(_ZERO_WIDTH_SPACE, " "))


def unicode_forms(text: str) -> list[str]:
    """What to look ``text`` up as, in a vocabulary that was made elsewhere and may be decomposed (NFD)."""
    return (
        [text] if text.isascii() else list(dict.fromkeys([normalize(text), unicodedata.normalize("NFD", text), text]))
    )


def split_words(text: str) -> list[str]:
    """The normalised words of a transcript, which any kind of space separates."""
    return normalize(text).split()


def is_unspaced(text: str) -> bool:
    """Whether ``text`` has a character of a script that puts no spaces between words, such as Chinese or Thai."""
    return not text.isascii() and _UNSPACED_CHARACTER.search(text) is not None


def split_units(text: str) -> list[str]:
    """The units that are voted on and scored: words, and single characters in scripts without spaces.

    A character keeps its combining marks, and a tag such as ``[噪音]`` stays whole.
    """
    return _UNIT.findall(normalize(text)) if is_unspaced(text) else split_words(text)


def join_units(units: Iterable[str]) -> str:
    """The text of what `split_units` gave, with no space between two characters of a script without spaces."""
    parts: list[str] = []
    for unit in units:
        if parts and not (is_unspaced(parts[-1][:1]) and is_unspaced(unit[:1])):
            parts.append(" ")
        parts.append(unit)
    return "".join(parts)
