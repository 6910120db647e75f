"""A table of audio paths and transcripts: its separator, its header and its rows."""

import os
import re
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lhotse.cut import Cut

from gtc_k2.data.importing.lists.cells import PATH_END, SEPARATORS, Lines, split_rows
from gtc_k2.data.importing.lists.columns import Column, Listing, Row, check_columns, columns_of
from gtc_k2.data.importing.lists.headerless import ljspeech_listing, path_listing
from gtc_k2.data.importing.lists.listing import audio_folders, listing_cuts
from gtc_k2.files import all_lines
from gtc_k2.skipping import MAX_SKIPPED_SHARE

_LEADING_PATH = re.compile(rf"[^\t]*?{PATH_END}", re.I)
_TITLE_LINES = 50  # the most that may stand above the header or the first row


class _Layout(NamedTuple):
    """Where a table's rows begin, and how they are divided."""

    first_row: int
    separator: str
    columns: list[Column]  # of the header, if there is one
    lists_ids: bool = False  # in place of paths, as LJSpeech does


def table_cuts(path: Path, converted: Path, max_skipped_share: float = MAX_SKIPPED_SHARE) -> Iterator[Cut]:
    """The cuts of a table whose cells are separated by tabs, commas, semicolons or bars."""
    return listing_cuts(_listing(path), path, converted, max_skipped_share)


def is_transcript_table(path: Path, file_names: Container[str]) -> bool:
    """Whether a file has a header of audio and text, or starts with rows of these files and their transcripts."""
    try:
        lines = list(islice(all_lines(path), _TITLE_LINES))
    except (ValueError, OSError):
        return False
    layout = _layout(path, lines)
    if layout is None:
        return False
    if layout.columns:
        return any(column.role == "text" for column in layout.columns)
    rows = (line.partition(layout.separator) for _, line in lines[layout.first_row :])
    return layout.lists_ids or any(
        Path(audio.strip(' "')).name in file_names and re.search(r"[^\W\d]", rest) for audio, _, rest in rows
    )


def _listing(path: Path) -> Listing:
    lines = list(all_lines(path))
    layout = _layout(path, lines[:_TITLE_LINES])
    if layout is None:
        raise ValueError(
            f"{path} has no header with a column called audio or path, no row that starts with a path, and no row of "
            "id|text whose audio is wavs/ID.wav"
        )
    first_row, separator, columns, lists_ids = layout
    if not columns:
        return ljspeech_listing(lines[first_row:]) if lists_ids else path_listing(lines[first_row:], separator)
    check_columns(columns, lines[first_row - 1][0])
    names = [column.name for column in columns]
    rows = []
    for location, cells in split_rows(lines[first_row:], separator, len(columns)):
        if any(cells[len(columns) :]) or (separator in ",;" and _spills(cells, names)):
            raise ValueError(f"{location}: there are more cells than columns; quote a text that holds {separator!r}")
        if [cell.strip('"') for cell in cells] != names:  # joined files repeat their header
            rows.append(Row(location, (cells + [""] * len(columns))[: len(columns)]))
    lower = {name.lower() for name in names}
    if {"ID", "wav"} <= set(names) or {"id", "wav", "duration"} <= lower:
        return Listing("a SpeechBrain table", columns, rows, counts_samples="stop" in lower)
    return Listing("a Common Voice table" if "up_votes" in names else "a table", columns, rows)


def _spills(cells: list[str], names: list[str]) -> bool:
    """Whether a row has a cell under the empty names with which a header may end."""
    return any(cells[max(index for index, name in enumerate(names, 1) if name) :])


def _layout(path: Path, lines: Lines) -> _Layout | None:
    headers = [None if _LEADING_PATH.match(line.strip()) else _header(line) for _, line in lines]
    for number, (_, line) in enumerate(lines):
        if leading := _LEADING_PATH.match(line.strip()):
            if any(headers[number + 1 : number + 4]):  # a title that names a file
                continue
            separator = leading[1] or next(
                (mark for _, later in lines[number:] for mark in "\t|" if mark in later), "\t"
            )
            above = _columns(lines[number - 1][1], separator) if number else []
            if any(column.role == "text" for column in above[1:]) and above[0].role in (None, "id"):
                return _Layout(number, separator, [Column(above[0].name, "audio"), *above[1:]])
            return _Layout(number, separator, [])
        if header := headers[number]:
            return _Layout(number + 1, *header)
        if "|" in line and not any(headers[number : number + 4]) and _names_wavs(path, lines[number:]):
            return _Layout(number, "|", [], lists_ids=True)
    return None


def _names_wavs(path: Path, lines: Lines) -> bool:
    names = [line.partition("|")[0].strip().strip('"') + ".wav" for _, line in lines]
    return any(os.path.isfile(folder / name) for folder in audio_folders(path) for name in names)


def _header(line: str) -> tuple[str, list[Column]] | None:
    separator = max(SEPARATORS, key=line.count)
    columns = _columns(line, separator)
    return (separator, columns) if any(column.role == "audio" for column in columns) else None


def _columns(line: str, separator: str) -> list[Column]:
    return columns_of([name.strip().strip('"') for name in line.split(separator)])
