"""Tables without a header, whose cells must show by themselves that they are transcripts."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from statistics import mean

from gtc_k2.data.importing.lists.cells import Lines, split_rows
from gtc_k2.data.importing.lists.columns import Column, Listing, Row
from gtc_k2.data.importing.lists.times import is_time_like
from gtc_k2.text.words import split_units

_ROWS_TRIED = 200
_LETTERS_TRIED = 200
_MAX_COLUMNS = 100


def path_listing(lines: Lines, separator: str) -> Listing:
    """Read rows of a path and its transcripts, or VITS's ``path|speaker number|text``."""
    rows = list(split_rows(lines, separator))
    if separator in ",;":
        _check_punctuation(lines, rows, separator)
    if separator == "|":
        _check_empty_texts(rows)
    rows = _padded(rows)
    width = len(rows[0].cells)
    is_numbered = separator == "|" and width == 3 and all(row.cells[1].isdecimal() for row in rows)
    is_once_each = len({row.cells[0] for row in rows}) == len(rows)  # or the number could be a time or a channel
    if is_numbered and is_once_each and not _is_label(rows, 2, []):
        return Listing("a VITS list", _numbered(["audio", "speaker", "text"]), rows)
    for index in range(1, width):
        _check_text(rows, index, separator)
    return Listing("a table without a header", _numbered(["audio"] + ["text"] * (width - 1)), rows)


def ljspeech_listing(lines: Lines) -> Listing:
    """Read rows of ``id|text|normalised text``. The last is what was said, with numbers spelled out."""
    rows = list(split_rows(lines, "|", 3))
    if broken := [row.location for row in rows if len(row.cells) == 1 or '"' in row.cells[0]]:
        raise ValueError(f"{broken[0]}: expected id|text; if this continues the text above, join the two lines")
    rows = _padded(rows)
    width = len(rows[0].cells)
    if width > 3:
        location = next(row.location for row in rows if row.cells[-1])
        raise ValueError(f"{location}: expected LJSpeech's id|text|normalised text, but there are more cells")
    if width > 1:
        _check_text(rows, width - 1, "|")
    if width == 3 and not _is_label(rows, 1, [2]):
        rows = [Row(location, [name, text, spoken or text]) for location, (name, text, spoken) in rows]
    roles = ["audio", None, "text"] if width == 3 else ["audio", "text"][:width]
    return Listing("an LJSpeech list", _numbered(roles), rows, audio_ending=".wav")


def _numbered(roles: Sequence[str | None]) -> list[Column]:
    return [Column(f"column {number}", role) for number, role in enumerate(roles, 1)]


def _padded(rows: list[Row]) -> list[Row]:
    """Rows of one length, without the empty columns at the end."""
    widths = [max(index for index, cell in enumerate(row.cells, 1) if cell) for row in rows]
    width = max(widths)
    if width > _MAX_COLUMNS:
        raise ValueError(
            f"{rows[widths.index(width)].location}: a row without a header has {_MAX_COLUMNS} cells at most"
        )
    return [Row(row.location, (row.cells + [""] * width)[:width]) for row in rows]


def _check_punctuation(lines: Lines, rows: list[Row], separator: str) -> None:
    """Refuse a separator that may be punctuation: only some rows have it, or only it has a space after it."""
    locations = [row.location for row in rows if separator == "," and len(row.cells) != len(rows[0].cells)]
    locations += [
        location
        for location, line in lines
        if re.match(rf'[^{separator}"]*{separator}[^\s"][^"{separator}]*{separator} \w', line)
    ]
    if locations:
        name = "comma" if separator == "," else "semicolon"
        header = separator.join(["audio", "text1", "text2"])
        raise ValueError(f"{locations[0]}: a {name} may be part of a text here; add a header, like {header}")


def _check_empty_texts(rows: list[Row]) -> None:
    """Refuse rows such as ``a.wav|7|``, which may be VITS's ``path|speaker|text`` with no text in any row."""
    if all(len(row.cells) > 2 and len(split_units(row.cells[1])) == 1 and not any(row.cells[2:]) for row in rows):
        raise ValueError(
            f"{rows[0].location}: {rows[0].cells[1]!r} may be a transcript, or a speaker before an empty one; add a "
            "header that names the columns, like audio|speaker|text"
        )


def _check_text(rows: list[Row], index: int, separator: str) -> None:
    if _is_label(rows, index, [other for other in range(1, len(rows[0].cells)) if other != index]):
        row = next(row for row in rows if row.cells[index])
        header = separator.join(["audio", "speaker", "start", "end", "text"])
        raise ValueError(
            f"{row.location}: {row.cells[index]!r} in column {index + 1} may be a speaker, a time or a transcript; "
            f"add a header that names the columns, like {header}"
        )


def _is_label(rows: list[Row], index: int, others: list[int]) -> bool:
    """Whether a column looks like numbers or names, and not like another transcript of what the ``others`` say."""
    filled = [row for row in rows if row.cells[index]][:_ROWS_TRIED]
    cells = [row.cells[index] for row in filled]
    if not filled:
        return False
    if 2 * sum(map(is_time_like, cells)) > len(cells):
        return bool(others) or not any(cell.isdecimal() and len(cell) < 4 for cell in cells)  # alone, spoken digits
    pairs = [(row.cells[index], [row.cells[other] for other in others if row.cells[other]]) for row in filled]
    pairs = [(cell, texts) for cell, texts in pairs if texts]
    if not pairs or mean(max(_likeness(cell, text) for text in texts) for cell, texts in pairs) >= 0.5:
        return False
    if 2 * len(set(cells)) <= len({row.cells[0] for row in filled}):
        return True
    has_sentences = any(len(split_units(text)) > 1 for _, texts in pairs for text in texts)
    return not any(" " in cell for cell in cells) and (has_sentences or bool(re.search(r"[\d_]", "".join(cells))))


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first[:_LETTERS_TRIED].lower(), second[:_LETTERS_TRIED].lower(), False).ratio()
