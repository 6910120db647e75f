"""The readings of a word in a language other than English: cardinals, ordinals, years and decimals by num2words."""

import re
import unicodedata
from functools import cache, lru_cache

from num2words import CONVERTER_CLASSES, num2words

from gtc_k2.text.spoken.forms import Readings, either, in_turn, ranked
from gtc_k2.text.spoken.languages import CONVENTIONS, Conventions
from gtc_k2.text.spoken.punctuation import without_punctuation

_MAX_DIGITS = 15  # a longer number is read digit by digit
_ORDINAL = "#"  # ends an ordinal while it is inflected
_YEARS = range(1100, 2000)
_YEARS_BY_ERA = "ja", "ko", "bn"  # num2words adds a word for the era or the year


def readings_of(word: str, ending: str, language: str | None) -> Readings:
    """The readings of ``word``, which the punctuation ``ending`` follows.

    A number or symbol for which ``language`` has no words, as None has for none, stays as it is written.
    """
    if language is None:
        lower = _lower(word, language)
        return {lower if any(map(str.isdigit, word)) else without_punctuation(lower): 1.0}
    conventions = _conventions(language)
    symbols = {"%": conventions.percent, "\u20ac": conventions.euros, "$": conventions.dollars}
    symbols["&"] = conventions.ampersand
    word = re.sub(r"^([$\u20ac])([\d.,' ]+)$", r"\2\1", word)  # a currency is said after its amount
    if ending.startswith(".") and word.isdecimal() and re.fullmatch(conventions.ordinal_ending, "."):
        ordinal = _ordinal(word, language)
        return either((1.0 if len(word) <= 2 else 0.05, ordinal), (0.5, _integer(word, language)))
    parts: list[str | Readings] = []
    for match in _part_pattern(language).finditer(word):
        if match["ordinal"]:
            parts.append(_ending_as_written(_ordinal(match["ordinal"], language), match[0]) or match[0])
        elif match["whole"]:
            parts.append(_number(match["whole"], match["decimals"], language))
        elif match["minus"]:
            parts.append(_minus(language))
        elif match["range"]:
            parts.append(either((1.0, ranked(conventions.to)), (0.3, "")))
        else:
            parts.append(ranked(symbols.get(match[0]) or without_punctuation(_lower(match[0], language))))
    return in_turn(*parts)


def _conventions(language: str) -> Conventions:
    conventions = CONVENTIONS.get(language.partition("_")[0], Conventions())
    return conventions._replace(decimal_mark=".") if language in ("es_GT", "es_NI") else conventions


@cache
def _part_pattern(language: str) -> re.Pattern[str]:
    conventions = _conventions(language)
    grouping = "[,' ]" if conventions.decimal_mark == "." else "[.' ]"
    ordinal_ending = conventions.ordinal_ending or "(?!)"
    # A point that cannot be a thousands mark is a decimal mark in any language.
    return re.compile(
        rf"(?P<ordinal>(?<!\d)\d+)(?:{ordinal_ending})(?!\w)"
        rf"|(?P<whole>[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?!\d)|\d+)"
        rf"(?:[.{conventions.decimal_mark}](?P<decimals>\d+)(?![.\d]))?"
        r"|(?P<minus>^-(?=\d))|(?P<range>(?<=\d)-(?=\d))|[%$\u20ac&]|[^\d%$\u20ac&]+"
    )


def _lower(text: str, language: str | None) -> str:
    if language in ("tr", "az"):
        text = text.replace("I", "\u0131")
    return text.replace("\u0130", "i").lower()


@lru_cache(maxsize=10_000)
def _name(value: int, language: str, kind: str = "cardinal") -> str | None:
    """What num2words calls a number, or None where it cannot say."""
    if language == "am" and value >= 1000:  # it fails for most, and loops forever for millions
        return None
    try:
        return without_punctuation(_lower(num2words(value, lang=language, to=kind), language)) or None
    except Exception:  # each language fails in its own way for what it lacks
        return None


def _inflected(name: str | None, language: str, tag: str = "") -> Readings:
    if name is None:
        return {}
    choices = [(1.0, name)]
    for pattern, endings in _conventions(language).inflections:
        if re.search(pattern, name + tag):
            choices += [(0.3, re.sub(pattern, ending, name + tag).rstrip(_ORDINAL)) for ending in endings.split("|")]
    return either(*choices)


def _ordinal(digits: str, language: str) -> Readings:
    return _inflected(_name(int(digits), language, "ordinal"), language, _ORDINAL) if len(digits) <= _MAX_DIGITS else {}


def _ending_as_written(readings: Readings, written: str) -> Readings:
    """Favour the inflections that end in the last letter of ``written``, as "primera" does for "1.a"."""
    letter = unicodedata.normalize("NFKC", written[-1])
    return either(*((share * (30 if words.endswith(letter) else 1), words) for words, share in readings.items()))


def _digit_by_digit(digits: str, language: str) -> str:
    return " ".join(_name(int(digit), language) or digit for digit in digits)


def _cardinal(digits: str, language: str) -> Readings:
    return _inflected(_name(int(digits), language), language) if len(digits) <= _MAX_DIGITS else {}


def _integer(digits: str, language: str) -> Readings:
    is_year = len(digits) == 4 and int(digits) in _YEARS and language not in _YEARS_BY_ERA
    cardinal = _cardinal(digits, language)
    if cardinal or len(digits) > _MAX_DIGITS:
        return either(
            (0.1 if digits[0] == "0" else 1.0, cardinal),
            (2.0, _inflected(_name(int(digits), language, "year"), language) if is_year else {}),
            (0.02 if len(digits) <= 2 and digits[0] != "0" else 0.15, _digit_by_digit(digits, language)),
        )
    return {digits: 1.0}


def _number(whole: str, decimals: str | None, language: str) -> Readings:
    digits = re.sub(r"\D", "", whole)
    start = _integer(digits, language) if digits == whole else _cardinal(digits, language) or _integer(digits, language)
    if decimals is None:
        return start
    point = _conventions(language).point or getattr(CONVERTER_CLASSES[language], "pointword", ",")
    as_number = _cardinal(decimals, language) if decimals[0] != "0" and len(decimals) <= 3 else {}
    joint = either((1.0, ranked(_lower(point, language).strip())), (0.2 if len(decimals) == 2 else 0.0, ""))
    return in_turn(start, joint, either((1.0, _digit_by_digit(decimals, language)), (1.0, as_number)))


def _minus(language: str) -> str:
    one = _name(1, language) or ""
    negative = _name(-1, language) or ""
    return _conventions(language).minus or (negative.endswith(one) and negative.removesuffix(one).strip()) or "-"
