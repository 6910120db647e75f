"""The lines of a table as cells."""

import csv
import re
from collections.abc import Iterator, Sequence

from gtc_k2.data.importing.lists.columns import Row
from gtc_k2.data.importing.walk import AUDIO_ENDINGS

SEPARATORS = "\t,;|"
PATH_END = rf'(?:{"|".join(map(re.escape, sorted(AUDIO_ENDINGS)))})"? *([{SEPARATORS}]|$)'

_PATH_END = re.compile(PATH_END, re.I | re.M)
_QUOTED = r'"(?:[^"]|"")*"'
_LINES_IN_A_CELL = 20

Lines = Sequence[tuple[str, str]]  # pairs of a location and a line


def split_rows(lines: Lines, separator: str, width: int = 0) -> Iterator[Row]:
    """The rows that are not empty. ``width`` is the number of columns, if it is known."""
    rows = _csv_rows(lines, separator) if separator in ",;" else _typed_rows(lines, separator, width)
    return (row for row in rows if any(row.cells))


def _csv_rows(lines: Lines, separator: str) -> Iterator[Row]:
    reader = csv.reader((line for _, line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    first = 0
    try:
        for cells in reader:
            if any("\n" in cell and _PATH_END.search(cell) for cell in cells):
                raise csv.Error("a quotation runs on over the next rows")
            yield Row(lines[first][0], [cell.strip() for cell in cells])
            first = reader.line_num
    except csv.Error as error:
        raise ValueError(f"{lines[first][0]}: {error}; check the quotation marks") from None


def _typed_rows(lines: Lines, separator: str, width: int) -> Iterator[Row]:
    """The rows of a table with tabs or bars.

    Such corpora do not escape the quotation marks of their sentences, but spreadsheets do. So marks count as a
    spreadsheet's only where it would have needed them, or where it has quoted the path too.
    """
    mark = re.escape(separator)
    cell_form = re.compile(rf"( *{_QUOTED} *(?={mark})|[^{mark}]*){mark}")
    number = 0
    while number < len(lines):
        location, line = lines[number]
        count = 1 if line.count('"') % 2 == 0 else _lines_in_row(lines, number, cell_form, separator)
        line = "".join(part for _, part in lines[number : number + count]).rstrip("\n")
        fits = count == 1 and line.count(separator) + 1 == width
        cells = [cell.strip() for cell in (line.split(separator) if fits else cell_form.findall(line + separator))]
        quotes_all = any(cell.startswith('"') and _PATH_END.search(cell) for cell in cells)
        quotes_all |= len(cells) > 1 and all(re.fullmatch(_QUOTED, cell) for cell in cells)
        yield Row(location, [_unquoted(cell, separator, quotes_all) for cell in cells])
        number += count


def _lines_in_row(lines: Lines, first: int, cell_form: re.Pattern[str], separator: str) -> int:
    """How many lines a row takes: 1, unless a quoted cell spans lines that together name one audio file."""
    joined = ""
    for count, (_, line) in enumerate(lines[first : first + _LINES_IN_A_CELL], 1):
        joined += line
        paths = len(_PATH_END.findall(joined))
        if paths > 1:
            break
        cells = cell_form.findall(joined.rstrip("\n") + separator)
        if paths and count > 1 and all(re.fullmatch(_QUOTED, cell.strip()) for cell in cells if "\n" in cell):
            return count if any("\n" in cell for cell in cells) else 1
    return 1


def _unquoted(cell: str, separator: str, quotes_all: bool) -> str:
    is_escaped = quotes_all or any(sign in cell for sign in ('""', separator, "\n"))
    return cell[1:-1].replace('""', '"').strip() if is_escaped and re.fullmatch(_QUOTED, cell) else cell
