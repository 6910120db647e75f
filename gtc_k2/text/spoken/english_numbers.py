"""The ways to say a number in English. The weights are priors: the audio chooses among the readings."""

from functools import lru_cache

from num2words import num2words

from gtc_k2.text.spoken.forms import Readings, either, in_turn

MAX_DIGITS = 15  # a longer number is read digit by digit

_DIGIT_NAMES = [num2words(digit) for digit in range(10)]
_FRACTIONS = {"5": "a half", "25": "a quarter", "75": "three quarters"}
_SCALES = {"million": 10**6, "billion": 10**9, "trillion": 10**12}
_IRREGULAR_DENOMINATORS = {2: ("half", "halves"), 4: ("quarter", "quarters")}


@lru_cache(maxsize=10_000)
def _words(value: int, kind: str = "cardinal") -> str:
    return num2words(value, to=kind).replace("-", " ").replace(",", "")


def _in_full(words: str) -> Readings:
    """A number's name with and without "and", and with "a" or nothing for the "one" of "one hundred"."""
    choices: list[tuple[float, str | Readings]] = []
    for weight, name in (0.6, words.replace(" and ", " ")), (0.4, words):
        has_one = name.startswith("one ")
        choices += [(weight, name), (0.5 * weight * has_one, f"a {name[4:]}"), (0.1 * weight * has_one, name[4:])]
    return either(*choices)


def cardinal(value: int) -> Readings:
    """A quantity: 1500 is "one thousand five hundred" or "fifteen hundred"."""
    choices = [(1.0, _in_full(_words(value)))]
    hundreds, rest = divmod(value, 100)
    if 10 < hundreds < 100 and hundreds % 10:
        name = f"{_words(hundreds)} hundred" + (f" and {_words(rest)}" if rest else "")
        choices.append((0.3 if rest else 1.2, _in_full(name)))
    for name, scale in _SCALES.items():
        if scale // 2 <= value < 1000 * scale and value % scale and not value % (scale // 100):
            choices.append((0.3, in_turn(before_scale(str(value / scale)), name)))
    return either(*choices)


def ordinal(value: int) -> Readings:
    """A rank: 21 is "twenty first"."""
    return _in_full(_words(value, "ordinal"))


def digit_by_digit(digits: str) -> Readings:
    """Each digit by its name, with "zero" or "oh" throughout."""
    names = " ".join(_DIGIT_NAMES[int(digit)] for digit in digits)
    return either((0.55, names), (0.45, names.replace("zero", "oh")))


def in_pairs(digits: str) -> Readings:
    """Three or four digits as years and prices are said: "nineteen eighty four", "one oh five"."""
    if len(digits) not in (3, 4) or digits[0] == "0" or digits[1:] == "000":
        return {}
    return in_turn(_words(int(digits[:-2])), two_digits(digits[-2:]) if digits[-2:] != "00" else "hundred")


def two_digits(digits: str) -> Readings:
    """The second half of a year, a time or a price: "oh five", "forty"."""
    if digits[0] != "0":
        return {_words(int(digits)): 1.0}
    return either((0.9, f"oh {_words(int(digits))}"), (0.1, f"zero {_words(int(digits))}"))


def code(digits: str) -> Readings:
    """Digits that name something, as in a telephone number or a model's name."""
    if len(digits) > MAX_DIGITS:
        return digit_by_digit(digits)
    is_round = digits.endswith("00")
    has_value = digits[0] != "0" and (len(digits) <= 4 or is_round)
    return either(
        (1.0, digit_by_digit(digits)),
        (0.1, _with_doubles(digits)),
        (0.4, in_pairs(digits)),
        (1.0 if is_round or len(digits) <= 2 else 0.1, cardinal(int(digits)) if has_value else {}),
    )


def _with_doubles(digits: str) -> Readings:
    names = []
    position = 0
    while position < len(digits):
        is_double = digits[position : position + 2] == 2 * digits[position]
        names.append("double " * is_double + _DIGIT_NAMES[int(digits[position])])
        position += 1 + is_double
    return either((0.4, " ".join(names)), (0.6, " ".join(names).replace("zero", "oh")))


def integer(written: str) -> Readings:
    """Digits of unknown use: a quantity, a year or a code. With thousands marks they are a quantity."""
    digits = written.replace(",", "")
    if len(digits) > MAX_DIGITS or (digits[0] == "0" and len(digits) > 1):
        return code(digits)
    value = int(digits)
    if value == 0:
        return either((0.9, "zero"), (0.08, "oh"), (0.02, "nought"))
    if "," in written:
        return either((1.0, cardinal(value)), (0.03, in_pairs(digits)))
    if len(digits) <= 2:
        return either((1.0, cardinal(value)), (0.01 if value % 10 else 0.0, digit_by_digit(digits)))
    if len(digits) > 4:
        return either((1.0, cardinal(value)), (0.3 if digits.endswith("000") else 2.0, code(digits)))
    is_year = 1500 <= value < 2100 and not 2000 <= value < 2010
    pairs_weight = 6.0 if is_year else 0.15 if len(digits) == 3 or value // 10 == 200 else 0.6
    digits_weight = 0.02 if digits.endswith("00") else 0.05 if len(digits) == 3 else 0.2
    return either((1.0, cardinal(value)), (pairs_weight, in_pairs(digits)), (digits_weight, digit_by_digit(digits)))


def quantity(written: str) -> Readings:
    """An integer or a decimal that counts something, and so is no year or code."""
    whole, _, fraction = written.replace(",", "").partition(".")
    if fraction:
        return _decimal(whole, fraction)
    if len(whole) > MAX_DIGITS:
        return digit_by_digit(whole)
    return either((1.0, cardinal(int(whole))), (0.08, in_pairs(whole)))


def number(written: str) -> Readings:
    """An integer or a decimal of unknown use."""
    return quantity(written) if "." in written else integer(written)


def before_scale(written: str) -> Readings:
    """The number in "1 million" or "0.5 billion", which may be "a" or "half a"."""
    colloquial = {"1": "a", "0.5": "half a", ".5": "half a", "0.25": "a quarter of a", "0.75": "three quarters of a"}
    return either((1.0, quantity(written)), (0.5, colloquial.get(written, {})))


def _decimal(whole: str, fraction: str) -> Readings:
    is_below_one = not whole.strip("0")
    if is_below_one:
        start = either((0.55 if whole else 0.1, "zero"), (0.4, ""), (0.04, "oh"), (0.03, "nought"))
    else:
        start = quantity(whole)
    significant = fraction.rstrip("0")
    is_pair = len(fraction) == 2 and fraction != "00"
    decimals = either(
        (1.0, digit_by_digit(fraction)),
        (0.15, two_digits(fraction) if is_pair else {}),
        (0.3, digit_by_digit(significant) if significant else {}),
    )
    choices = [(1.0, in_turn(start, "point", decimals))]
    if not significant:
        choices.append((0.4, quantity(whole or "0")))
    elif significant in _FRACTIONS:
        part = _FRACTIONS[significant]
        colloquial = either((1, part), (1, part.removeprefix("a "))) if is_below_one else in_turn(start, f"and {part}")
        choices.append((0.25, colloquial))
    if is_pair and not is_below_one:
        choices.append((0.1, in_turn(start, two_digits(fraction))))
    return either(*choices)


def fraction(numerator: int, denominator: int) -> Readings:
    """A proper fraction: 3/4 is "three quarters" or "three fourths"."""
    name = _words(denominator, "ordinal").removeprefix("one ")
    form = int(numerator != 1)
    names = either(
        (1.0, _IRREGULAR_DENOMINATORS[denominator][form] if denominator in _IRREGULAR_DENOMINATORS else {}),
        (0.2 * (denominator != 2), name + "s" * form),
    )
    if numerator != 1:
        return in_turn(cardinal(numerator), names)
    article = "an" if name.startswith("e") else "a"
    return in_turn(either((0.45, "one"), (0.45, article), (0.3 if denominator == 2 else 0.03, "")), names)


def plural(readings: Readings) -> Readings:
    """Readings with their last word in the plural, as in "the nineties"."""
    endings = {"y": "ies", "x": "xes"}
    return {words[:-1] + endings.get(words[-1], words[-1] + "s"): share for words, share in readings.items()}
