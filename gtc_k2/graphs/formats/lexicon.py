"""Readers of pronunciation lexicons (Kaldi, CMU, MFA and wav2letter) and of word lists."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, overload

from gtc_k2.files import AnyPath, numbered_lines
from gtc_k2.text.words import is_unspaced, normalize

_FIELD = re.compile(r"\S+(?:[\xa0\u2007\u202f]+\S+)*")  # a no-break space is part of a word, as in an ARPA file
_COMMENT = re.compile(r"\s#\s.*")
_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_DECIMAL = re.compile(r"-?((\d*\.\d+|\d+\.|\d+,\d+)(e[-+]?\d+)?|\d+e-\d+)", re.IGNORECASE)
_NUMBER = re.compile(rf"\d+|{_DECIMAL.pattern}", re.IGNORECASE)
_DISAMBIGUATION = re.compile(r"#\d+")
_NOT_A_WORD = re.compile(r"<eps>|</?s>|#\d+")  # in Kaldi's words.txt
_COMMA = re.compile("[,;\uff0c\u3001]")
_WORD_END = "|"  # wav2letter's
_SEPARATOR = " "  # the symbol that our tokenizers give the token between words
_SILENCE_COLUMNS = 3  # follow the probability in MFA's dictionaries and Kaldi's lexiconp_silprob.txt


class _Line(NamedTuple):
    """A line of a lexicon: where it is, its word, and the numbers and units after that."""

    location: str
    word: str
    columns: list[str]


@overload
def read_lexicon(path: AnyPath, units: None = None) -> dict[str, dict[tuple[str, ...], float]]: ...


@overload
def read_lexicon(
    path: AnyPath, units: Sequence[str] | Mapping[str, int]
) -> dict[str, dict[tuple[int, ...], float]]: ...


def read_lexicon(
    path: AnyPath, units: Sequence[str] | Mapping[str, int] | None = None
) -> Mapping[str, Mapping[tuple[str, ...], float] | Mapping[tuple[int, ...], float]]:
    """Read a lexicon's lines of ``word unit unit ...`` as ``{word: {units: probability}}``, which `spell` takes.

    A word may have several lines, and CMU's ``word(2)`` is ``word``. A probability may follow the word, as in
    Kaldi's ``lexiconp.txt``, and the three numbers on silence that MFA and Kaldi put after it are skipped. Where
    tabs follow the words, a word may hold spaces. Words and units are normalised to NFC.

    Args:
        path: The text file.
        units: The model's symbols in the order of their ids, or ``{symbol: id}``. Without it units stay names.
            If ``|`` is not among them, it is wav2letter's word boundary, and is dropped at the ends of a word.
    """
    lines = _lexicon_lines(_uncommented_lines(path))
    ids = None if units is None else _unit_ids(units)
    lexicon: dict[str, dict] = {}
    for line, (probability, names) in zip(lines, _pronunciations(lines), strict=True):
        spelling = tuple(names) if ids is None else _spelling(line.location, names, ids)
        if not spelling:
            raise ValueError(f"{line.location}: {line.word!r} has no pronunciation")
        lexicon.setdefault(line.word, {})[spelling] = probability
    return lexicon


def _lexicon_lines(texts: Sequence[tuple[str, str]]) -> list[_Line]:
    has_tabs = _is_most(["\t" in text for _, text in texts])
    lines = []
    for location, text in texts:
        word, *columns = _fields(text)
        if has_tabs and "\t" in text:
            head = _fields(text.partition("\t")[0])
            size = 1 + len([*takewhile(lambda field: not _DECIMAL.fullmatch(field), head[1:])])
            word, columns = " ".join(head[:size]), columns[size - 1 :]
        if len(columns) > 1 and _DISAMBIGUATION.fullmatch(columns[-1]):
            columns.pop()
        lines.append(_Line(location, _VARIANT.sub("", word), columns))
    return lines


def _pronunciations(lines: Sequence[_Line]) -> list[tuple[float, list[str]]]:
    """Each line's probability and units. Units may be digits, so the whole file says what a whole number is."""
    numbers = [[*takewhile(_NUMBER.fullmatch, line.columns[: 1 + _SILENCE_COLUMNS])] for line in lines]
    widths = [_decimal_width(leading) for leading in numbers]
    widest = max(*widths, 1)
    has_digit_units = any(column.isdecimal() for line in lines for column in line.columns[widest:])
    starts_with_one = [leading[:1] == ["1"] for leading in numbers]
    if not any(widths) and (has_digit_units or len(lines) == 1 or not all(starts_with_one)):
        return [(1.0, line.columns) for line in lines]
    all_have_numbers = all(width or is_one for width, is_one in zip(widths, starts_with_one, strict=True))
    pronunciations = []
    for line, leading, width, is_one in zip(lines, numbers, widths, starts_with_one, strict=True):
        if not has_digit_units:
            width = len(leading[:widest])
        elif is_one and not width:
            if not all_have_numbers:
                raise ValueError(f"{line.location}: the 1 may be a unit or a probability; put 1.0 after the word")
            width = 1
        probability = _probability(line.location, leading[0]) if width else 1.0
        pronunciations.append((probability, line.columns[min(width, len(leading)) :]))
    return pronunciations


def _decimal_width(numbers: Sequence[str]) -> int:
    """How many columns the decimals among a line's first numbers show to be no units."""
    if any(map(_DECIMAL.fullmatch, numbers[1:])):
        return 1 + _SILENCE_COLUMNS
    return int(any(map(_DECIMAL.fullmatch, numbers)))


def _probability(location: str, text: str) -> float:
    if "," in text or not 0 < float(text) <= 1:
        raise ValueError(f"{location}: expected a probability above 0 and at most 1, such as 0.5, not {text!r}")
    return float(text)


def _unit_ids(units: Sequence[str] | Mapping[str, int]) -> dict[str, int]:
    """The ids by normalised symbol. Where two symbols become one, that which was normal already counts."""
    ids = dict(units) if isinstance(units, Mapping) else {unit: index for index, unit in enumerate(units)}
    return {normalize(unit): index for unit, index in ids.items()} | ids


def _spelling(location: str, names: list[str], ids: Mapping[str, int]) -> tuple[int, ...]:
    if _WORD_END in names and _WORD_END not in ids:
        inner = names[names[0] == _WORD_END : len(names) - (names[-1] == _WORD_END)]
        names = [_SEPARATOR if name == _WORD_END and _SEPARATOR in ids else name for name in inner]
    tokens = []
    for name in names:
        # A model of decomposed text has a letter and its accents as separate units.
        parts = [name] if name in ids or len(name) > 1 else unicodedata.normalize("NFD", name)
        if not all(part in ids for part in parts):
            hint = "; check the letter case" if name.lower() in ids or name.upper() in ids else ""
            raise ValueError(f"{location}: the model has no unit {name!r}{hint}")
        tokens += [ids[part] for part in parts]
    return tuple(tokens)


def read_words(path: AnyPath) -> list[str]:
    """Read the distinct words of a word list or a lexicon, normalised to NFC.

    Line ends, spaces or commas may separate the words. A column of counts or ids is skipped, with its heading.
    """
    lines = [(location, text) for location, text in _uncommented_lines(path) if not text.startswith("# ")]
    if lines and re.match(r'[\[{]\s*("|$)', lines[0][1]):
        raise ValueError(f"{path} is JSON, but a word list is plain text with one word on each line")
    if _is_most([_COMMA.search(text) is not None for _, text in lines]):
        lines = [(location, _COMMA.sub(" ", text).replace('"', "").strip()) for location, text in lines]
        lines = [(location, text) for location, text in lines if _fields(text)]
    rows = _without_numbers([_fields(text) for _, text in lines])
    if _is_lexicon(rows, [text for _, text in lines]):
        rows = [line.word.split(" ") for line in _lexicon_lines(lines[-len(rows) :])]
    elif len(rows) > 1 and all(len(row) > 1 for row in rows) and len({*_flat(rows)}) < len(_flat(rows)):
        raise ValueError(
            f"{lines[0][0]}: every line has several words and some repeat, so this may be a lexicon or running "
            "text; put one word on each line, or a tab between each word and its pronunciation"
        )
    words = [_VARIANT.sub("", word) for word in _flat(rows) if not _NOT_A_WORD.fullmatch(word)]
    if not words:
        raise ValueError(f"{path} has no word")
    return list(dict.fromkeys(words))


def _without_numbers(rows: list[list[str]]) -> list[list[str]]:
    """Drop the counts or ids that end most rows or begin most rows, and a heading above them."""
    for column in (-1, 0):
        is_numbered = [len(row) > 1 and _NUMBER.fullmatch(row[column]) is not None for row in rows]
        if _is_most(is_numbered) and (len(rows) > 1 or len(rows[0]) == 2):
            has_heading = not is_numbered[0] and all(is_numbered[1:]) and len(rows[0]) == len(rows[-1])
            return [[field for field in row if not _NUMBER.fullmatch(field)] or row[:1] for row in rows[has_heading:]]
    return rows


def _is_lexicon(rows: Sequence[list[str]], texts: Sequence[str]) -> bool:
    """Whether the rows are words with their pronunciations, and not just several words each."""
    if not _is_most([len(row) > 1 for row in rows]):
        return False
    if _is_most([*map(_has_tabbed_units, texts)]):
        return True
    if len(rows) == 1:
        return False
    if _is_most([_is_pronunciation(row[0], row[1:]) for row in rows]):
        return True
    units = _flat([row[1:] for row in rows])
    inventory = set(units)
    return 10 * len(inventory) < len(units) and not _is_most([row[0] in inventory for row in rows])


def _is_pronunciation(word: str, columns: Sequence[str]) -> bool:
    """Whether the columns spell the word, are in another script or case, or are as short as phones."""
    units = [column for column in columns if not _NUMBER.fullmatch(column)]
    letters = "".join(filter(str.isalpha, "".join(units)))
    if not units or letters.casefold() == "".join(filter(str.isalpha, word)).casefold():
        return bool(units)
    if is_unspaced(word) or is_unspaced(letters):
        return is_unspaced(word) != is_unspaced(letters)
    return (word.islower() and letters.isupper()) or (len(word) > 1 and len(letters) < 2 * len(units))


def _has_tabbed_units(text: str) -> bool:
    """Whether tabs divide the line into two columns, or into more of which the last has several units."""
    columns = text.split("\t")
    return len(columns) == 2 or (len(columns) > 2 and " " in columns[-1].strip())


def _uncommented_lines(path: AnyPath) -> list[tuple[str, str]]:
    lines = [(location, _COMMENT.sub("", text).strip()) for location, text in numbered_lines(path)]
    lines = [(location, text) for location, text in lines if not text.startswith(";;;") and normalize(text).strip()]
    if not lines:
        raise ValueError(f"{path} is empty")
    return lines


def _fields(text: str) -> list[str]:
    if text.isascii():
        return text.split()
    return [field for raw in _FIELD.findall(text) if (field := normalize(raw).strip())]


def _flat(rows: Sequence[list[str]]) -> list[str]:
    return [field for row in rows for field in row]


def _is_most(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)
