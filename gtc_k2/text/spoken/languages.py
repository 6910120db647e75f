"""Language names, and what each language other than English needs beside num2words to read a number."""

# ruff: noqa: RUF001 - the tables are in their own scripts

import re
from typing import NamedTuple

from num2words import CONVERTER_CLASSES

ENGLISH = "en"

# The code that num2words has, and then the ISO 639-3 codes and names that manifests and models use.
_NAMES = """am amh amharic; ar ara arabic; az aze azerbaijani; be bel belarusian; bn ben bengali; ca cat catalan;
    ce che chechen; cs ces czech; cy cym welsh; da dan danish; de deu german; en eng english; eo epo esperanto;
    es spa spanish; fa fas persian farsi; fi fin finnish; fr fra french; he heb hebrew; hu hun hungarian;
    id ind indonesian; is isl icelandic; it ita italian; ja jpn japanese; kn kan kannada; ko kor korean;
    kz kk kaz kazakh; lt lit lithuanian; lv lav latvian; nl nld dutch; no nb nob nor norwegian; pl pol polish;
    pt por portuguese; ro ron romanian; ru rus russian; sk slk slovak; sl slv slovenian; sr srp serbian;
    sv swe swedish; te tel telugu; tet tetum; tg tgk tajik; th tha thai; tr tur turkish; uk ukr ukrainian;
    vi vie vietnamese"""
_CODES = {name: names[0] for names in map(str.split, _NAMES.split(";")) for name in names}


class Conventions(NamedTuple):
    """How a language writes numbers, and its words for what stands beside them. ``|`` separates readings."""

    decimal_mark: str = ","
    ordinal_ending: str = r"\."  # a pattern; where it is a full stop, the number may also be a cardinal
    point: str = ""  # by default, num2words' word
    minus: str = ""  # likewise
    percent: str = ""
    euros: str = ""
    dollars: str = ""
    to: str = ""
    ampersand: str = ""
    inflections: tuple[tuple[str, str], ...] = ()  # a pattern at the end of a number, and what may replace it


_ROMANCE_ORDINAL = r"\.?(?:[\u00ba\u00aa\u00b0oa]s?|er)"
_GENDERS = r"(?<=\w{3})o\b(?=.*#)", "a|os|as"
_CYRILLIC_ORDINAL = r"-?(?:й|я|е|го|му|м|х|ю|ий|ый|ой|ая|ое)"
_WITH_POINT = Conventions(".", "")

CONVENTIONS = dict.fromkeys(["am", "bn", "kn", "te"], _WITH_POINT) | {
    "ar": Conventions(".", "", "فاصلة", percent="بالمئة|في المئة"),
    "ca": Conventions(",", "r|n|t|è|a", "coma", "", "per cent", "euros|euro", "dòlars|dòlar", "a", "i"),
    "cs": Conventions(minus="mínus", percent="procent|procenta|procento"),
    "cy": Conventions(".", "af|il|ydd|ed|fed|eg|ain", "pwynt", percent="y cant"),
    "da": Conventions(percent="procent"),
    "de": Conventions(
        *(",", r"\.", "", "", "prozent", "euro", "dollar", "bis", "und"),
        (("^eins$", "ein|eine|einen|einem|einer"), ("e#", "en|er|es|em"), ("^ein(?=hundert|tausend)", "")),
    ),
    "es": Conventions(
        *(",", _ROMANCE_ORDINAL, "coma|punto|con", "", "por ciento", "euros|euro", "dólares|dólar", "a", "y"),
        (
            ("veintiuno$", "veintiún|veintiuna"),
            ("(?<!veinti)uno$", "un|una"),
            (r"ientos\b", "ientas"),
            ("(?<=er)o#", ""),
            _GENDERS,
        ),
    ),
    "fa": Conventions(".", "م|ام", "ممیز", percent="درصد"),
    "fi": Conventions(percent="prosenttia"),
    "fr": Conventions(
        *(",", "(?:er|re|ère|e|è|ème|eme|ième|nde?)s?", "", "", "pour cent", "euros|euro", "dollars|dollar", "à", "et"),
        ((r"\bun$", "une"), ("premier#", "première"), ("^deuxième#", "second|seconde")),
    ),
    "he": Conventions(".", "", percent="אחוז|אחוזים"),
    "hu": Conventions(percent="százalék"),
    "id": Conventions(",", "", "koma", percent="persen"),
    "it": Conventions(
        *(",", _ROMANCE_ORDINAL, "virgola", "", "per cento|percento", "euro", "dollari|dollaro", "a", "e"),
        (("uno$", "un|una"), (_GENDERS[0], "a|i|e")),
    ),
    "ja": Conventions(".", "", "点", percent="パーセント"),
    "ko": Conventions(".", "", percent="퍼센트|프로"),
    "nl": Conventions(",", "e|de|ste", "", "", "procent", "euro", "dollar", "tot", "en", (("^één$", "een"),)),
    "no": Conventions(percent="prosent"),
    "pl": Conventions(minus="minus", percent="procent", euros="euro", dollars="dolarów|dolary|dolar", to="do"),
    "pt": Conventions(
        *(",", _ROMANCE_ORDINAL, "", "", "por cento", "euros|euro", "dólares|dólar", "a", "e"),
        ((r"\bum$", "uma"), ("dois$", "duas"), (r"entos\b", "entas"), _GENDERS),
    ),
    "ro": Conventions(",", "-lea|-a", percent="la sută"),
    "ru": Conventions(
        *(",", _CYRILLIC_ORDINAL, "целых|запятая|и", "", "процентов|процента|процент", "евро"),
        *("долларов|доллара|доллар", "до", "и"),
        (
            ("один$", "одна|одно"),
            ("два$", "две"),
            ("^одна (?=тысяча)", ""),
            ("[ыо]й#", "ая|ое|ого|ом|ому|ой|ую|ые|ых|ым"),
            ("ий#", "ья|ье|ьего|ьем|ьему|ьей|ью"),
        ),
    ),
    "sk": Conventions(minus="mínus", percent="percent|percentá|percento"),
    "sv": Conventions(",", ":[ae]", percent="procent"),
    "th": Conventions(".", "", percent="เปอร์เซ็นต์"),
    "tr": Conventions(ordinal_ending=r"\.|'?[ıiuü]?nc[ıiuü]", minus="eksi", percent="yüzde"),
    "uk": Conventions(",", _CYRILLIC_ORDINAL, percent="відсотків|відсотки|відсоток"),
    "vi": Conventions(",", "", "phẩy", "âm", "phần trăm"),
}


def find_language(name: str | None) -> str | None:
    """The code that num2words has for a name such as "de", "deu", "pt-BR" or "German", or None if it has none."""
    language, *rest = re.split("[-_]", (name or "").strip().lower())
    code = _CODES.get(language, language)
    if code == ENGLISH:
        return code
    regional = f"{code}_{rest[-1].upper()}" if rest else code
    return next((candidate for candidate in (regional, code) if candidate in CONVERTER_CLASSES), None)


def language_code(name: str) -> str:
    """`find_language`, but a language whose numbers cannot be read is an error."""
    code = find_language(name)
    if code is None:
        known = ", ".join(sorted({code.partition("_")[0] for code in CONVERTER_CLASSES}))
        raise ValueError(f"numbers cannot be read in the language {name!r}; the languages are {known}")
    return code
