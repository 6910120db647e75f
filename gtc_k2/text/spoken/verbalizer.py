"""From a written text to the weighted readings of each of its words."""

import re
from collections.abc import Sequence
from functools import lru_cache

from gtc_k2.text.markup import Mark, pieces
from gtc_k2.text.spoken import english, other_languages
from gtc_k2.text.spoken.english_amounts import Context
from gtc_k2.text.spoken.forms import Readings, SpokenForm
from gtc_k2.text.spoken.languages import ENGLISH, language_code
from gtc_k2.text.spoken.punctuation import is_non_speech, plain, split_edges, tag_of
from gtc_k2.text.words import is_unspaced, join_units, split_units

_CLAUSE_END = re.compile("[,;:?!]")
_LEADING_GROUP = re.compile(r"\W*[1-9]\d{0,2}(?: \d{3}){0,4}")
_GROUP = re.compile(r"\d{3}(?!\d)")


def verbalize(text: str, language: str = "en") -> list[SpokenForm]:
    """Text normalisation: each written word with its weighted readings, as ``(written, {spoken words: probability})``.

    Readings are in lower case and without punctuation, and the likeliest is first. `spell`, `confusion_network` and
    `Alignment.words` take the result, and keep the readings of different words apart, so the graph's size is linear.

    Args:
        text: As people and recognisers write it. Alternations and wildcards are passed on.
        language: A code such as ``"de"`` or ``"pt-BR"``, or an English name. English has rules for money, times, dates,
            units and abbreviations; num2words' other languages have cardinals, ordinals, years and decimals.
    """
    if not isinstance(text, str):
        raise TypeError(f"verbalize takes one text, not a {type(text).__name__}")
    forms = spoken_forms(in_units(pieces(text)), language_code(language))
    return [(form.value, {form.value: 1.0}) if isinstance(form, Mark) else form for form in forms]


def in_units(transcript: Sequence[str | Mark]) -> list[str | Mark]:
    """A transcript in which each character of a script without spaces is a word."""
    return [
        unit
        for piece in transcript
        for unit in (split_units(piece) if isinstance(piece, str) and is_unspaced(piece) else [piece])
    ]


def spoken_forms(transcript: Sequence[str | Mark], language: str | None = ENGLISH) -> list[SpokenForm | Mark]:
    """`verbalize` for words and marks. If ``language`` is None, only case and punctuation change."""
    code = None if language is None else language_code(language)
    if code not in (ENGLISH, None):
        transcript = _with_whole_numbers(transcript)
    edges = [_edges(piece) if isinstance(piece, str) else ("", "") for piece in transcript]
    capitalised = [word for word, _ in edges if word.isalpha() and len(word) > 1]
    all_capitals = len(capitalised) > 1 and all(map(str.isupper, capitalised))
    forms: list[SpokenForm | Mark] = []
    for position, piece in enumerate(transcript):
        word, ending = edges[position]
        if isinstance(piece, Mark):
            forms.append(piece)
        elif piece[0] in "<[(" and (is_non_speech(piece) or tag_of(piece)):
            forms.append((piece, {"" if is_non_speech(piece) else (tag_of(piece) or "").lower(): 1.0}))
        elif code == ENGLISH and english.is_ordinary(word):
            forms.append((piece, {word.lower(): 1.0}))
        else:
            context = _context(edges, position) if code == ENGLISH else Context()
            forms.append((piece, dict(_readings(word, ending, context, all_capitals, code))))
    return forms


def _edges(word: str) -> tuple[str, str]:
    return (word, "") if word.isalpha() and word.isascii() else split_edges(plain(word))


def _context(edges: Sequence[tuple[str, str]], position: int) -> Context:
    def neighbour(offset: int) -> str:
        index = position + offset
        if not 0 <= index < len(edges):
            return ""
        word, ending = edges[min(index, position)]
        ends_sentence = "." in ending and word[-1:].isdigit()  # after letters, it may mark an abbreviation
        return "" if ends_sentence or _CLAUSE_END.search(ending) else edges[index][0]

    return Context(neighbour(-2), neighbour(-1), neighbour(1))


@lru_cache(maxsize=20_000)
def _readings(word: str, ending: str, context: Context, all_capitals: bool, language: str | None) -> Readings:
    if language == ENGLISH:
        return english.readings_of(word, ending, context, all_capitals)
    readings = other_languages.readings_of(word, ending, language)
    if not any(map(is_unspaced, readings)):
        return readings
    joined: Readings = {}
    for words, probability in readings.items():
        text = join_units(words.split())
        joined[text] = joined.get(text, 0.0) + probability
    return joined


def _with_whole_numbers(transcript: Sequence[str | Mark]) -> list[str | Mark]:
    """A transcript in which a number whose thousands mark is a space, as in "10 000", is one word."""
    joined: list[str | Mark] = []
    for piece in transcript:
        last = joined[-1] if joined else None
        if isinstance(piece, str) and isinstance(last, str) and _GROUP.match(piece) and _LEADING_GROUP.fullmatch(last):
            joined[-1] = f"{last} {piece}"
        else:
            joined.append(piece)
    return joined
