"""The English readings of one written word in its context."""

import re
import unicodedata

from gtc_k2.text.spoken import english_numbers as numbers
from gtc_k2.text.spoken import english_words as tables
from gtc_k2.text.spoken.english_amounts import CURRENCY, NUMBER, Context, after_amount, amount, month_of
from gtc_k2.text.spoken.forms import Readings, either, in_turn, ranked
from gtc_k2.text.spoken.punctuation import is_silent

_LETTER = r"[^\W\d_\u00b2\u00b3]"
_PART = re.compile(
    rf"(?P<money>(?<!\w)(?:{CURRENCY})(?:{NUMBER})(?:[kmbKMB]n?\b)?)"
    rf"|(?P<number>(?:{NUMBER})(?:%|(?:st|nd|rd|th|'?s)\b)?)"
    rf"|(?P<letters>{_LETTER}(?:'?{_LETTER}|[\u0300-\u036f])*)"
    r"|(?P<symbol>\S)"
)
_ACRONYM = re.compile(r"([A-Z]{2,8})('?s|'S)?")
_INITIALS = re.compile(r"(?:[A-Za-z]\.)+[A-Za-z](?:\.?('?s))?")
_PERIOD = re.compile(r"([QH])([1-4])|([1-4])([QH])")
_VULGAR_FRACTION = re.compile("[\u00bc-\u00be\u2150-\u215e]")
_ROMAN_NUMERALS = {
    "X" * tens + units: 10 * tens + value
    for tens in range(3)
    for value, units in enumerate(["", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX"])
    if len("X" * tens + units) > 1
}
_VOWEL = re.compile("[AEIOUY]")
_AFTER_NUMBERS = {*map(str.lower, [*tables.UNITS, *tables.CURRENCIES, *tables.SCALE_ABBREVIATIONS]), *tables.SCALES}
_LISTED = frozenset(
    [*tables.ABBREVIATIONS, *tables.DOTTED_ABBREVIATIONS, *tables.BEFORE_NUMBERS, *tables.MONTH_ABBREVIATIONS]
).union(_AFTER_NUMBERS)


def is_ordinary(word: str) -> bool:
    """Whether ``word`` is read as it is written, whatever its context."""
    return word.isalpha() and (word[1:].islower() or word in ("a", "A", "I")) and word.lower() not in _LISTED


def readings_of(word: str, ending: str, context: Context, all_capitals: bool) -> Readings:
    """The readings of ``word``, which the punctuation ``ending`` follows.

    ``all_capitals`` says that the whole text is in capitals, which then are no sign of an acronym.
    """
    if not word.isascii():
        if all(unicodedata.category(character)[0] in "LMC" for character in word) and word.lower() not in _LISTED:
            return {word.lower(): 1.0}  # in many scripts, vowels are marks and not letters
        word = _VULGAR_FRACTION.sub(_typed_fraction, word)
    return (
        amount(word, context)
        or after_amount(word, context)
        or _abbreviation(word, ending, context)
        or _from_parts(word, all_capitals)
    )


def _typed_fraction(match: re.Match[str]) -> str:
    joint = "-" if match.string[max(match.start() - 1, 0) : match.start()].isdigit() else ""
    return joint + unicodedata.normalize("NFKC", match[0]).replace("\u2044", "/")


def _abbreviation(word: str, ending: str, context: Context) -> Readings:
    name = word.lower()
    is_dotted = ending.startswith(".")
    precedes_number = context.after[:1].isdigit()
    if word in tables.CURRENCIES and precedes_number:  # the number's readings name the currency
        return either(
            (1.0, ""), (1.0, " ".join(name) if word.isalpha() else {}), (0.2, tables.CURRENCIES[word].several)
        )
    if name in tables.MONTH_ABBREVIATIONS and (is_dotted or precedes_number or context.before[:1].isdigit()):
        return either((0.8, month_of(name) or {}), (0.2, name))
    if is_dotted and precedes_number and name in tables.BEFORE_NUMBERS:
        return tables.BEFORE_NUMBERS[name]
    if is_dotted and name in tables.DOTTED_ABBREVIATIONS and word.istitle():
        return either((1.0, tables.DOTTED_ABBREVIATIONS[name]), (0.1, name))
    if name in tables.ABBREVIATIONS:
        return _letters(word, all_capitals=False) if word.isalpha() else tables.ABBREVIATIONS[name]
    if match := _INITIALS.fullmatch(word):
        letters = name[: match.start(1) if match[1] else None].replace(".", "")
        return either((0.95, " ".join(letters) + (match[1] or "")), (0.05, letters + (match[1] or "")))
    if match := _PERIOD.fullmatch(word):
        period = "quarter" if "Q" in word else "half"
        rank = int(match[2] or match[3])
        in_full = either((1.0, in_turn(numbers.ordinal(rank), period)), (0.3, in_turn(period, numbers.cardinal(rank))))
        return either((1.0, _from_parts(word, False)), (0.08, in_full), (0.04, in_turn("the", in_full)))
    return {}


def _from_parts(word: str, all_capitals: bool) -> Readings:
    """The readings of a word such as "COVID-19" or "R&D", from those of its letters, numbers and symbols."""
    name = word.lower()
    is_address = name.startswith(("www.", "http")) or not tables.DOMAINS.isdisjoint(re.findall(r"\.([a-z]+)", name))
    has_digits = any(map(str.isdigit, word))
    parts: list[str | Readings] = []
    for match in _PART.finditer(word):
        part = match[0]
        if match.lastgroup == "letters":
            follows_number = word[max(0, match.start() - 2) : match.start()].rstrip("-")[-1:].isdigit()
            unit = after_amount(part, Context(before="2")) if follows_number and len(part) > 1 else {}
            parts.append(either((1.0, _letters(part, all_capitals and not has_digits)), (2.0, unit)))
        elif match.lastgroup != "symbol":
            as_code = numbers.code(part) if part.isdigit() and len(part) > 2 else {}
            parts.append(either((1.0, amount(part, Context())), (0.3, as_code), (0.3, _as_pairs(part))) or part)
        elif readings := _symbol(part, word[max(0, match.start() - 1) : match.end() + 1], is_address):
            parts.append(readings)
    prefix, _, stem = name.partition("-")
    may_join = prefix in tables.PREFIXES and stem.isalpha()
    return either((1.0, in_turn(*parts)), (0.3 * may_join, prefix + stem))


def _as_pairs(part: str) -> Readings:
    return numbers.in_pairs(part) if part.isdigit() else {}


def _symbol(symbol: str, surroundings: str, is_address: bool) -> str | Readings:
    """The readings of a symbol inside a word, which are empty if it only separates the parts."""
    is_between_digits = len(surroundings) == 3 and surroundings[::2].isdigit()
    if is_address and symbol in ".:/-":
        return ranked({".": "dot", ":": "colon", "/": "slash", "-": "dash||hyphen"}[symbol])
    if is_between_digits and symbol in ".:-":
        names = {".": ("point", "dot"), ":": ("to", ""), "-": ("", "to")}[symbol]
        return either((0.6, names[0]), (0.4, names[1]))
    if symbol in "<>" and not re.search(r"[\d$]", surroundings[-1]):
        return ""
    return tables.SYMBOLS.get(symbol) or ("" if is_silent(symbol) else symbol)


def _letters(word: str, all_capitals: bool) -> Readings:
    """A run of letters as a word, an abbreviation or an acronym."""
    name = word.lower()
    listed = tables.ABBREVIATIONS.get(name, {})
    match = _ACRONYM.fullmatch(word)
    if not match:
        return listed or {name: 1.0}
    capitals = match[1]
    letters = " ".join(capitals.lower())
    ending = (match[2] or "").lower()
    spelled = either((0.7, letters + ending), (0.3 if ending == "s" else 0.0, f"{letters}'s"))
    if listed:
        return either((1.0, listed), (0.5, spelled))
    value = _ROMAN_NUMERALS.get(word)
    if value:
        ordinal = in_turn(either((0.7, "the"), (0.3, "")), numbers.ordinal(value))
        return either((1.0, numbers.cardinal(value)), (0.6, ordinal), (0.2, spelled), (0.05, name))
    if capitals in tables.INITIALISMS or not _VOWEL.search(capitals):
        return either((0.95, spelled), (0.05, name))
    if all_capitals:
        return {name: 1.0}
    share = {2: 0.8, 3: 0.75, 4: 0.35, 5: 0.1}.get(len(capitals), 0.03)
    return either((share, spelled), (1 - share, name))
