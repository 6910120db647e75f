"""English readings of what is written with digits: money, measures, ranges, times, dates and telephone numbers."""

import re
from typing import NamedTuple

from gtc_k2.text.spoken import english_numbers as numbers
from gtc_k2.text.spoken.english_words import (
    CURRENCIES,
    MONTH_ABBREVIATIONS,
    MONTHS,
    SCALE_ABBREVIATIONS,
    SCALES,
    UNITS,
    Currency,
)
from gtc_k2.text.spoken.forms import Readings, either, in_turn

NUMBER = r"(?:[0-9]{1,3}(?:,[0-9]{2,3}){0,5},[0-9]{3}(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+"
CURRENCY = "|".join(map(re.escape, sorted(CURRENCIES, key=len, reverse=True)))

_AMOUNT = re.compile(rf"([-+]?)({CURRENCY})?(-?)({NUMBER})([^-0-9]*|k?m2)")
_RANGE = re.compile(r"(-?[^-]+)-([^-]+)")
_TIME = re.compile(r"([01]?\d|2[0-4])(?::|\.(?=..[ap]))([0-5]\d)(?::([0-5]\d))?([ap]\.?m)?", re.IGNORECASE)
_ISO_DATE = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)")
_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)")
_FRACTION = re.compile(r"(?:(\d{1,4})-)?(\d{1,4})/(\d{1,4})(?:st|nd|rd|th)?s?")
_TELEPHONE = re.compile(r"\+?\d+(?:[-()]+\d+){2,}|\d{3}\)?-?\d{3}-\d{4}|\d{3}\.\d{3}\.\d{4}|\d{3}-\d{4}")
_ORDINAL_ENDINGS = "st", "nd", "rd", "th"
_SIGNS = {"": {"": 1.0}, "+": either((0.9, "plus"), (0.1, "")), "-": either((0.5, "minus"), (0.5, "negative"))}
_RANGE_JOINT = either((0.7, "to"), (0.2, ""), (0.04, "through"), (0.03, "and"), (0.03, "dash"))


class Context(NamedTuple):
    """The words around a word, without their punctuation. Each is empty where a clause ends in between."""

    second_before: str = ""
    before: str = ""
    after: str = ""


def amount(word: str, context: Context) -> Readings:
    """The readings of a word that is all one amount, time, date or telephone number. Any other word has none."""
    return (
        _time(word, context)
        or _date(word)
        or _fraction(word, context)
        or either((1.0, _telephone(word)), (3.0 if word.endswith("0") else 0.1, _range(word, context)))
        or _single_amount(word, context)
    )


def after_amount(word: str, context: Context) -> Readings:
    """The readings of a unit or a scale that follows a number. The scale of "$5 million" takes its currency."""
    match = _AMOUNT.fullmatch(context.before.rpartition("-")[2])
    if not match or match[5]:
        return _unit(word) if context.before.lower() in (*SCALES, "sq") and word != "am" else {}
    leading = re.match(rf"[-+]?({CURRENCY})", context.before)
    currency = CURRENCIES.get(leading[1] if leading else context.second_before)
    if currency and (scale := _scale(word)):
        return in_turn(scale, _currency_name(currency, omitted=1.0))
    if word in CURRENCIES:
        letters = " ".join(word.lower())
        return either(
            (1.0, _currency_name(CURRENCIES[word], is_one=context.before == "1")), (0.3 * word.isalpha(), letters)
        )
    return _unit(word, is_one=context.before == "1")


def month_of(word: str) -> str | None:
    """The month that ``word`` names or abbreviates."""
    name = word.lower()
    return MONTH_ABBREVIATIONS.get(name) or (name if name in MONTHS else None)


def _single_amount(word: str, context: Context, currency: Currency | None = None) -> Readings:
    match = _AMOUNT.fullmatch(word)
    if not match:
        return {}
    sign, symbol, inner_sign, written, suffix = match.groups()
    currency = CURRENCIES.get(symbol or suffix) or currency or CURRENCIES.get(context.before)
    if currency and suffix in ("", *CURRENCIES):
        readings = numbers.before_scale(written) if _scale(context.after) else _money(written, currency, context)
        if not symbol and not suffix:  # the currency is a word of its own, which may have been said
            readings = either((1.0, readings), (0.5, numbers.number(written)))
    elif currency and _scale(suffix):
        readings = in_turn(numbers.before_scale(written), _scale(suffix), _currency_name(currency, omitted=1.0))
    elif symbol:
        return {}
    else:
        readings = _with_suffix(written, suffix, context) if suffix else _bare_number(written, context)
    return in_turn(_SIGNS[sign or inner_sign], readings)


def _bare_number(written: str, context: Context) -> Readings:
    if context.after.lower() in SCALES:
        return numbers.before_scale(written)
    if written.isdigit() and "-" in context.after and _TELEPHONE.fullmatch(f"{written}-{context.after}"):
        return either((1.0, numbers.code(written)), (0.1, numbers.integer(written)))
    readings = numbers.number(written)
    if len(written) <= 2 and written.isdigit() and (day := _day(int(written), context)):
        return either((1.0, day), (0.3, readings))
    if written == "1" and _unit(context.after):
        return either((0.8, "one"), (0.2, "a"))
    return readings


def _day(day: int, context: Context) -> Readings:
    """The readings of a day of the month, if a month stands beside it."""
    if not 1 <= day <= 31:
        return {}
    if month_of(context.before):
        return in_turn(either((0.85, ""), (0.15, "the")), numbers.ordinal(day))
    if month_of(context.after):
        article = "" if context.before.lower() == "the" else either((0.6, "the"), (0.4, ""))
        return in_turn(article, numbers.ordinal(day), either((0.65, "of"), (0.35, "")))
    return {}


def _with_suffix(written: str, suffix: str, context: Context) -> Readings:
    digits = written.replace(",", "")
    if digits.isdigit() and len(digits) <= numbers.MAX_DIGITS:
        if suffix.lower() in _ORDINAL_ENDINGS:
            return either((1.0, numbers.ordinal(int(digits))), (1.0, _day(int(digits), context)))
        if suffix.lower() in ("s", "'s"):
            seconds = in_turn(numbers.quantity(written), "seconds") if len(digits) < 4 and suffix == "s" else {}
            decade = numbers.in_pairs(digits) if len(digits) == 4 else {}
            return either((1.0, numbers.plural(decade or numbers.number(written))), (0.1, seconds))
    if suffix == "%":
        # In "5% to 6%" and its like, the first "percent" is often not said.
        is_open = context.after.lower() in ("to", "and", "or", "percent")
        unit = either((1.0, "percent"), (0.03, "per cent"), (0.5 * is_open, ""))
        return in_turn(either((1.0, numbers.quantity(written)), (0.1, numbers.before_scale(written))), unit)
    unit = _unit(suffix, is_one=written == "1")
    return in_turn(numbers.number(written) if len(suffix) == 1 else numbers.quantity(written), unit)


def _unit(word: str, is_one: bool = False) -> Readings:
    readings = UNITS.get(word) or UNITS.get(word.lower(), {})
    if readings and word.isalpha():
        readings = either((1.0, readings), (0.02, word.lower()))
    if not is_one:
        return readings
    return either(
        *((share * (0.1 if re.search(r"..s\b|feet", words) else 1), words) for words, share in readings.items())
    )


def _scale(word: str) -> Readings:
    name = word.lower()
    return {name: 1.0} if name in SCALES else SCALE_ABBREVIATIONS.get(name, {})


def _currency_name(currency: Currency, is_one: bool = False, omitted: float = 0.0) -> Readings:
    """The name after an amount. It is singular before a noun too, as in "a five dollar bill"."""
    name = either((0.0 if is_one else 1.0, currency.several), (0.15, currency.one))
    return either((1.0, name), (0.5, in_turn(currency.country or {}, name)), (omitted, ""))


def _money(written: str, currency: Currency, context: Context) -> Readings:
    whole, _, cents = written.replace(",", "").partition(".")
    whole = whole.lstrip("0") or "0"
    article = "" if context.before.lower() == "a" else "a"
    count = either((1.0, numbers.quantity(whole)), (1.0 if whole == "1" else 0.0, article))
    main = in_turn(count, _currency_name(currency, is_one=whole == "1"))
    if not cents.strip("0"):
        bucks = in_turn(count, "buck" if whole == "1" else "bucks") if currency == CURRENCIES["$"] else {}
        return either((1.0, main), (0.25, numbers.quantity(whole)), (0.02, bucks))
    decimal = in_turn(numbers.quantity(written), _currency_name(currency, omitted=0.6))
    if len(cents) > 2 or not currency.cent:
        return decimal
    pair = cents.ljust(2, "0")
    count_of_cents = numbers.cardinal(int(pair))
    cent_name = either((0.0 if pair == "01" else 1.0, currency.cents), (0.1, currency.cent))
    if currency.cents == "pence":
        cent_name = either((1.0, cent_name), (0.5, "p"))
    in_cents = in_turn(count_of_cents, "" if context.after == currency.cents else cent_name)
    if whole == "0":
        return either((1.0, in_cents), (0.05, count_of_cents), (0.08, decimal), (0.3 * (pair == "01"), "a penny"))
    return either(
        (1.0, in_turn(main, either((0.8, "and"), (0.2, "")), in_cents)),
        (1.0 if whole == "1" else 0.15, in_turn(main, numbers.two_digits(pair))),
        (0.5, in_turn(numbers.quantity(whole), numbers.two_digits(pair))),
        (0.3 if len(cents) == 2 else 4.0, decimal),
    )


def _range(word: str, context: Context) -> Readings:
    match = _RANGE.fullmatch(word)
    if not match:
        return {}
    first, last = match.groups()
    if (start := _time(first, Context())) or _TIME.fullmatch(last):
        return in_turn(
            start or _single_amount(first, Context()),
            _RANGE_JOINT,
            _time(last, context) or _single_amount(last, context),
        )
    lower = _AMOUNT.fullmatch(first)
    if not lower:
        return {}
    currency = CURRENCIES.get(lower[2])
    start = _single_amount(first, Context(before=context.before, after="to"))
    end = _single_amount(last, Context(before=context.before, after=context.after), currency)
    if currency or lower[5]:  # the unit is mostly said once, at the end
        start = either((0.4, start), (0.6, in_turn(_SIGNS[lower[1]], numbers.quantity(lower[4]))))
    return in_turn(start, _RANGE_JOINT, end)


def _time(word: str, context: Context) -> Readings:
    match = _TIME.fullmatch(word)
    if not match:
        return {}
    hour = int(match[1])
    minute = int(match[2])
    on_dial = numbers.cardinal(hour % 12 or 12)
    as_written = either((1.0, numbers.cardinal(hour)), (0.3, numbers.two_digits(match[1]) if match[1][1:] else {}))
    hours = either((1.0, as_written), (0.4, on_dial))
    if minute == 0:
        has_period = bool(match[4]) or context.after.lower().replace(".", "") in ("am", "pm", "o'clock")
        readings = either(
            (1.0, hours),
            (0.15 if has_period else 1.5, in_turn(on_dial, "o'clock")),
            (1.0 if hour > 12 or match[1][0] == "0" else 0.0, in_turn(as_written, "hundred")),
            (0.1, {0: "midnight", 12: "noon", 24: "midnight"}.get(hour, {})),
        )
    else:
        distance = min(minute, 60 - minute)
        quarter = either((1.0, "quarter"), (1.0, "a quarter"))
        span = {15: quarter, 30: {"half": 1.0}}.get(distance) or numbers.cardinal(distance)
        nearest = in_turn("past", on_dial) if minute <= 30 else in_turn("to", numbers.cardinal(hour % 12 + 1))
        readings = either(
            (1.0, in_turn(hours, numbers.two_digits(match[2]))), (0.0 if minute % 5 else 0.15, in_turn(span, nearest))
        )
    if match[3]:
        seconds = numbers.cardinal(int(match[3]))
        ending = either((1.0, numbers.two_digits(match[3])), (0.5, in_turn("and", seconds, "seconds")))
        readings = in_turn(readings, either((1.0, ending), (3.0 if match[3] == "00" else 0.0, "")))
    return in_turn(readings, _unit(match[4]) if match[4] else "")


def _date(word: str) -> Readings:
    if match := _ISO_DATE.fullmatch(word):
        year = match[1]
        orders = [(1.0, int(match[2]), int(match[3]))]
    elif match := _DATE.fullmatch(word):
        year = match[4]
        orders = [(1.0, int(match[1]), int(match[3])), (0.5, int(match[3]), int(match[1]))]
    else:
        return {}
    days = []
    for weight, month, day in orders:
        if 1 <= month <= 12 and 1 <= day <= 31:
            name = MONTHS[month - 1]
            days.append((weight, in_turn(name, _day(day, Context(before=name)))))
            days.append((0.5 * weight, in_turn(_day(day, Context(after=name)), name)))
    years = (
        numbers.integer(year)
        if len(year) == 4
        else either((1.0, numbers.two_digits(year)), (1.0, numbers.integer(f"20{year}")))
    )
    as_written = in_turn(*(numbers.integer(part.lstrip("0") or "0") for part in re.findall(r"\d+", word)))
    return either((1.0, in_turn(either(*days), years)), (0.3 if days else 0.0, as_written))


def _fraction(word: str, context: Context) -> Readings:
    match = _FRACTION.fullmatch(word)
    if not match:
        return {}
    top = int(match[2])
    bottom = int(match[3])
    is_proper = 0 < top < bottom and match[3][0] != "0"
    proper = numbers.fraction(top, bottom) if is_proper else {}
    if match[1]:
        return in_turn(numbers.integer(match[1]), "and", proper)
    is_common = bottom in (2, 3, 4, 5, 6, 8, 10, 16, 100)
    joint = either((1.0, ""), (0.3, "over"), (0.3 if top <= bottom else 0.0, "out of"), (0.15, "slash"))
    is_date = 1 <= top <= 12 and 1 <= bottom <= 31
    return either(
        (20.0 if context.before.isdigit() else 0.0, in_turn("and", proper)),
        (4.0 if is_common else 0.2, proper),
        (1.0, in_turn(numbers.integer(match[2]), joint, numbers.integer(match[3]))),
        (0.2, in_turn(MONTHS[top - 1], numbers.ordinal(bottom)) if is_date else {}),
    )


def _telephone(word: str) -> Readings:
    if not _TELEPHONE.fullmatch(word):
        return {}
    return in_turn(_SIGNS["+" if word[0] == "+" else ""], *map(numbers.code, re.findall(r"\d+", word)))
