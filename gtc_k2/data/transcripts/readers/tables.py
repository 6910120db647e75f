"""Tables of transcripts, with a row for each utterance and source: CSV, TSV, or the same rows as JSON."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import cast

from gtc_k2.data.importing.lists.cells import SEPARATORS, Lines, split_rows
from gtc_k2.data.importing.lists.columns import Column, Listing, Row, columns_of, keys_of, plain_name
from gtc_k2.data.importing.lists.times import replace_decimal_commas, seconds_of
from gtc_k2.data.manifests.stored_labels import Alternative, Source, best_alternative
from gtc_k2.data.transcripts.contents import Transcripts
from gtc_k2.data.transcripts.formats import COLUMN_PREFIX
from gtc_k2.data.transcripts.ids import without_extension
from gtc_k2.data.transcripts.time_marks import NO_CHANNEL, Channel, Segment, channel_of, in_time_order
from gtc_k2.files import AnyPath, all_lines
from gtc_k2.text.words import normalize

logger = logging.getLogger(__name__)

_TITLE_LINES = 50  # the most that may stand above the header
_LINES_IN_A_CELL = 20
_SLOWEST_SECONDS = 10  # for a character of speech
# The names of columns that a list of audio does not have. Within a role, an earlier name wins.
_ROLES = {
    "source": ["source", "(worker|annotator|transcriber|rater|system)(id|name)?", "(source|model)(id|name)?"],
    "model": ["model(id|name)?"],
    "id": ["utt|utterance|key|task(id)?|(recording|segment|clip|audio|file)id"],
    "text": ["hyp|hypothesis|prediction|label|ref|reference"],
    "score": ["logprob(ability)?|logscore|score"],
    "weight": ["weight"],
}
_HEADER = "a header such as id,source,text"


@dataclass
class _SourceRows:
    """What the rows of one source have given so far."""

    lists: dict[str, list[Alternative]] = field(default_factory=lambda: defaultdict(list))
    channels: dict[Channel, list[Segment]] = field(default_factory=lambda: defaultdict(list))
    source: Source = field(default_factory=lambda: Source())


def read_table(path: AnyPath, recording: str) -> list[Transcripts]:
    """Each source of a table. One that has times and no ids, as Whisper's TSV does, is about ``recording``."""
    lines = list(all_lines(path))
    if not lines:
        raise ValueError(f"{path} is empty")
    for number, (_, line) in enumerate(lines[:_TITLE_LINES], 1):
        separator = max(SEPARATORS, key=line.count)
        names = [name.strip().strip('"') for name in line.split(separator)]
        if _is_header(names):
            rows = split_rows(_with_whole_cells(lines[number:], separator, len(names)), separator, len(names))
            filled = (_filled(row, names, separator) for row in rows)
            return _sources(path, names, [row for row in filled if row.cells != names], recording)
    raise ValueError(
        f"{path} looks like a table, so it needs {_HEADER}; for Kaldi text, keep only `id words` on each line"
    )


def read_records(path: AnyPath, records: Sequence[tuple[str, Mapping[str, object]]]) -> list[Transcripts]:
    """Each source of a table whose rows are JSON objects, given with their locations."""
    names = keys_of(records)
    if not _is_header(names):
        raise ValueError(f'{records[0][0]}: expected an object with an "id" and a "text"')
    text_names = [column.name for column in _columns(names) if column.role == "text"]
    for location, record in records:
        if not all(isinstance(record.get(name), str) for name in text_names):
            raise ValueError(f"{location}: {' and '.join(text_names)} must be a string")
    rows = [
        Row(location, ["" if record.get(name) is None else str(record[name]).strip() for name in names])
        for location, record in records
    ]
    return _sources(path, names, rows, "")


def _columns(names: Sequence[str]) -> list[Column]:
    """The roles of a header. Unlike in a list of audio, a path serves as the id if there is no other."""
    columns = columns_of([COLUMN_PREFIX.sub("", name) for name in names])
    for role, forms in _ROLES.items():
        free = [index for index, column in enumerate(columns) if column.role is None]
        matches = [index for form in forms for index in free if re.fullmatch(form, plain_name(columns[index].name))]
        if matches and all(column.role != role for column in columns):
            columns[matches[0]] = Column(columns[matches[0]].name, role)
    if all(column.role != "id" for column in columns):
        return [column._replace(role="id") if column.role == "audio" else column for column in columns]
    return columns


def _is_header(names: Sequence[str]) -> bool:
    roles = {column.role for column in _columns(names)}
    return "text" in roles and ("id" in roles or "start" in roles)


def _with_whole_cells(lines: Lines, separator: str, width: int) -> Lines:
    """In a table with tabs, join the lines of a quoted cell that has line breaks, if together they are one row."""
    joined = []
    number = 0
    while separator == "\t" and number < len(lines):
        location, line = lines[number]
        following = lines[number + 1 : number + _LINES_IN_A_CELL] if line.count('"') % 2 else []
        rows = enumerate(accumulate((part for _, part in following), initial=line))
        whole = ((extra, row) for extra, row in rows if row.count('"') % 2 == 0 and row.count("\t") == width - 1)
        extra, row = next(whole, (0, line))
        joined.append((location, row))
        number += extra + 1
    return joined or lines


def _filled(row: Row, names: Sequence[str], separator: str) -> Row:
    """A row with one cell for each column. Only the last may be left out, since editors trim the ends of lines."""
    width = max(number for number, name in enumerate(names, 1) if name)
    if any(row.cells[width:]):
        raise ValueError(f"{row.location}: there are more cells than columns; quote a text that holds {separator!r}")
    if len(row.cells) < max(width - 1, 2 - (separator == "\t")):
        raise ValueError(f"{row.location}: expected {width} cells, separated by {separator!r}")
    return Row(row.location, (row.cells + [""] * len(names))[: len(names)])


def _sources(path: AnyPath, names: Sequence[str], rows: list[Row], recording: str) -> list[Transcripts]:
    table = Listing("a table", _columns(names), rows)
    text_columns = [index for index, column in enumerate(table.columns) if column.role == "text"]
    has_sources = table.index("source") is not None
    if has_sources and len(text_columns) > 1:
        names = [names[index] for index in text_columns]
        raise ValueError(f"{path}: several columns could be the text ({', '.join(names)}); rename all but one")
    if has_sources:
        _respell_ids(table)
    replace_decimal_commas(table)
    unit = _unit_of_bare_times(table)
    sources: dict[str, _SourceRows] = defaultdict(_SourceRows)
    spellings: dict[str, str] = {}  # Ann and ann are one source
    for row in rows:
        for index in text_columns:
            name = table.cell(row, "source") if len(text_columns) == 1 else names[index]
            name = spellings.setdefault(normalize(name).casefold(), name)
            try:
                if has_sources and not name:
                    raise ValueError("the source is empty")
                _add(sources[name], table, row, " ".join(row.cells[index].split()), recording, unit)
            except ValueError as error:
                raise ValueError(f"{row.location}: {error}") from None
    if table.index("score") is None:
        _warn_of_repeats(path, sources.values())
    return [_transcripts(path, name, source_rows) for name, source_rows in sources.items()] or [
        Transcripts(path, "table")
    ]


def _respell_ids(table: Listing) -> None:
    """Give one spelling to ids that sources write with different extensions, unless one source has two of them."""
    column = table.index("id")
    if column is None:
        return
    rows_by_stem = defaultdict(list)
    for row in table.rows:
        rows_by_stem[without_extension(row.cells[column])].append(row)
    for rows in rows_by_stem.values():
        spellings = {(table.cell(row, "source"), row.cells[column]) for row in rows}
        if len(spellings) == len(dict(spellings)):
            for row in rows:
                row.cells[column] = rows[0].cells[column]


def _add(rows: _SourceRows, table: Listing, row: Row, text: str, recording: str, unit: str | None) -> None:
    name = recording if table.index("id") is None else table.cell(row, "id")
    if not name:
        raise ValueError("the id is empty")
    source_column = table.columns[table.index("source") or 0]
    model = table.cell(row, "source" if plain_name(source_column.name).startswith("model") else "model")
    if model:
        rows.source["model"] = model
    if table.cell(row, "weight"):
        weight = _number(table.cell(row, "weight"), "weight")
        if weight < 0 or rows.source.setdefault("weight", weight) != weight:
            raise ValueError("a source has one weight, which is 0 or more")
    if table.index("start") is not None:
        channel = channel_of(name, table.cell(row, "channel") or NO_CHANNEL)
        rows.channels[channel].append(_segment(table, row, text, unit))
        return
    nbest = rows.lists[name]
    if nbest and table.index("source") is None and table.index("score") is None:
        raise ValueError(f"utterance {name} appears twice; if its rows are from several sources, give {_HEADER}")
    score = table.cell(row, "score")
    nbest.append({"text": text, "score": _number(score, "score")} if score else {"text": text})
    if ("score" in nbest[0]) != bool(score):
        raise ValueError(f"only some rows of utterance {name} from this source have a score")


def _segment(table: Listing, row: Row, text: str, unit: str | None) -> Segment:
    times = {
        column.role: seconds_of(cell, column.unit or unit)
        for column, cell in zip(table.columns, row.cells, strict=True)
        if column.role in ("start", "end", "duration") and column.unit != "samples"
    }
    if "start" not in times or len(times) < 2:
        raise ValueError("a row with times needs a start, and an end or a duration, in seconds or milliseconds")
    duration = times["end"] - times["start"] if "end" in times else times["duration"]
    if not 0 <= duration < math.inf or not math.isfinite(times["start"]):
        raise ValueError("the row's times must be finite, and it cannot end before it starts")
    return Segment(times["start"], duration, text)


def _unit_of_bare_times(table: Listing) -> str | None:
    """Whisper and whisper.cpp write whole milliseconds under ``start`` and ``end``. Speech is too fast for seconds."""
    try:
        times = [(float(table.cell(row, "start")), float(table.cell(row, "end"))) for row in table.rows]
    except ValueError:
        return None
    characters = sum(len(table.cell(row, "text")) + 1 for row in table.rows)
    is_slow = sum(end - start for start, end in times) > _SLOWEST_SECONDS * characters
    return "ms" if is_slow and all(time.is_integer() for pair in times for time in pair) else None


def _number(cell: str, role: str) -> float:
    try:
        number = float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the {role} must be a finite number, not {cell!r}")
    return number


def _warn_of_repeats(path: AnyPath, sources: Iterable[_SourceRows]) -> None:
    repeated = [name for rows in sources for name, nbest in rows.lists.items() if len(nbest) > 1]
    if repeated:
        logger.warning(
            "%s: a source has several rows for %d utterances, such as %s; these share its vote",
            path,
            len(repeated),
            repeated[0],
        )


def _transcripts(path: AnyPath, name: str, rows: _SourceRows) -> Transcripts:
    lists = {utterance: nbest for utterance, nbest in rows.lists.items() if len(nbest) > 1}
    texts = {
        utterance: (best_alternative(nbest) if utterance in lists else nbest[0])["text"]
        for utterance, nbest in rows.lists.items()
    }
    source = cast(Source, {"name": name, **rows.source}) if name else rows.source
    return Transcripts(path, "table", texts, in_time_order(rows.channels), lists, source)
