"""What is written around and between words but not spoken, in any language."""

import re
import unicodedata

APOSTROPHE = "'"

_SPOKEN_PUNCTUATION = "%\u2030&@#\u00a7"
_UNSPOKEN_SYMBOLS = "`\u00b4^|<>"
_PLAIN_FORMS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u2032`\u00b4", APOSTROPHE)
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | {"\u2044": "/", "\u066a": "%", "\u066b": ".", "\u066c": ","}
    | {chr(point): chr(point - 0xFEE0) for point in range(0xFF01, 0xFF5F) if chr(point) not in "\uff0c\uff1a"}
)
_DIGIT = re.compile(r"\d")
_SIGN_OR_POINT = re.compile(r"(?<![-.*<>])(?:[*<>](?=\$?\d)|-(?=[$\u20ac\u00a3]?\.?\d)|\.(?=\d))")
_TAG = re.compile(r"<[^\s<>]+>|\[[^\s\[\]]+\]")
_EVENTS = (
    "applause|blank_audio|breath(?:ing)?|clap(?:s|ping)|cough(?:s|ing)?|laugh(?:s|ing|ter)?|music|noise|pause|sighs?"
    "|sil(?:ence)?"
)
_NON_SPEECH = re.compile(rf"[<\[(](?:{_EVENTS})[>\])]\W*", re.IGNORECASE)


def plain(word: str) -> str:
    """``word`` with ASCII's apostrophe, hyphen and digits in place of their typographic and other scripts' forms."""
    if word.isascii():
        return word
    return _DIGIT.sub(lambda digit: str(int(digit[0])), word.translate(_PLAIN_FORMS))


def is_silent(character: str) -> bool:
    """Whether ``character`` is punctuation or a pictograph, as opposed to a letter, a digit or a spoken symbol."""
    category = unicodedata.category(character)
    if category[0] == "P":
        return character not in _SPOKEN_PUNCTUATION
    return character in _UNSPOKEN_SYMBOLS or (category == "So" and character != "\u00b0") or character == "\ufe0f"


def split_edges(word: str) -> tuple[str, str]:
    """``word`` without the punctuation around it, and the punctuation after it.

    A number keeps a sign such as - or < and its point, and a star or slash that stands alone may be spoken.
    """
    if word.rstrip(",.") in ("*", "/"):
        return word[0], word[1:]
    start = 0
    while start < len(word) and is_silent(word[start]) and not _SIGN_OR_POINT.match(word, start):
        start += 1
    end = len(word)
    while end > start and is_silent(word[end - 1]):
        end -= 1
    return word[start:end], word[end:]


def without_punctuation(text: str) -> str:
    """The words of ``text``, which any punctuation separates but an apostrophe inside a word."""
    spaced = "".join(" " if character != APOSTROPHE and is_silent(character) else character for character in text)
    return " ".join(filter(None, (word.strip(APOSTROPHE) for word in spaced.split())))


def is_non_speech(word: str) -> bool:
    """Whether ``word`` is a tag for something other than speech, such as ``[Music]``."""
    return _NON_SPEECH.fullmatch(word) is not None


def tag_of(word: str) -> str | None:
    """The tag that ``word`` is, such as ``<unk>`` or ``[inaudible]``, without any punctuation after it."""
    match = _TAG.match(word)
    return match[0] if match and not _DIGIT.search(word) and all(map(is_silent, word[match.end() :])) else None
