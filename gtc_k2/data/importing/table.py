"""A table of audio paths, each with one or several transcripts."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.importing.recordings import AUDIO_ENDINGS, recording_of
from gtc_k2.data.importing.segments import segment_cut
from gtc_k2.data.stored import with_alternatives
from gtc_k2.files import all_lines
from gtc_k2.progress import progress_bar

_SEPARATORS = "\t,;|"
_QUOTED = r'"([^"]|"")*"'
_COLUMNS = {
    "audio": r"(audio|wave?|recording|file|(audio|wave?)file)(path|name)?|path",
    "text": r"(text|transcript|transcription|sentence)s?(\d*|[a-z])",
    "id": r"(utt|utterance)?id",
    "speaker": r"(speaker|spk|client)(id)?",
    "start": r"start(time)?",
    "end": r"end(time)?",
}
_LEADING_PATH = re.compile(rf'"?[^\t]*?({"|".join(map(re.escape, AUDIO_ENDINGS))})"? *([{_SEPARATORS}]|$)', re.I)


@dataclass
class _Utterance:
    place: str
    cells: dict[str, str]
    texts: list[str] = field(default_factory=list)


def table_cuts(path: Path, converted: Path) -> Iterator[Cut]:
    """Rows of the same audio and times are one utterance. Relative paths start from the table's folder."""
    utterances: dict[tuple[str, ...], _Utterance] = {}
    for place, cells in _rows(path):
        named = {kind: cell for kind, cell in cells if kind != "text" and cell}
        if "audio" not in named:
            raise ValueError(f"{place}: the row has no audio path")
        own = utterances.setdefault(
            tuple(named.get(k, "") for k in ("audio", "start", "end")), _Utterance(place, named)
        )
        own.texts += [" ".join(cell.split()) for kind, cell in cells if kind == "text" and cell]
    if not utterances:
        raise ValueError(f"{path} has no rows")
    recordings: dict[str, Recording] = {}
    names: set[str] = set()
    for utterance in progress_bar("reading audio", utterances.values()):
        audio = utterance.cells["audio"]
        try:
            if audio not in recordings:
                recordings[audio] = recording_of(path.parent / audio, audio, converted)
            supervision = _supervision(utterance, recordings[audio])
            if supervision.id in names:
                raise ValueError(f"the id {supervision.id} is also that of other audio")
        except ValueError as error:
            raise ValueError(f"{utterance.place}: {error}") from None
        names.add(supervision.id)
        yield segment_cut(recordings[audio], supervision, utterance.place)


def _supervision(utterance: _Utterance, recording: Recording) -> SupervisionSegment:
    cells, texts = utterance.cells, utterance.texts
    start, end = _seconds(cells.get("start", "0")), _seconds(cells["end"]) if "end" in cells else recording.duration
    name = cells.get("id") or (f"{recording.id}-{start:g}-{end:g}" if cells.keys() & {"start", "end"} else recording.id)
    text = texts[0] if texts else None
    supervision = SupervisionSegment(name, recording.id, start, end - start, text=text, speaker=cells.get("speaker"))
    return with_alternatives(supervision, texts) if len(texts) > 1 else supervision


def _seconds(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        raise ValueError(f"{cell!r} is not a time in seconds, like 1.25") from None


def _rows(path: Path) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each row's place, and its cells after the kinds of their columns."""
    places, lines = zip(*([*all_lines(path)] or [("", "")]), strict=True)
    first, separator, kinds = _layout(path, lines)
    # Tab-separated corpora leave the quotation marks of their sentences unescaped.
    quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
    rows = (_without_quoted_tabs(line, len(kinds)) if separator == "\t" else line for line in lines[first:])
    reader = csv.reader(rows, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True)
    width = len(kinds)
    try:
        for row in reader:
            place, cells = places[first + reader.line_num - 1], [_unquoted(cell.strip()) for cell in row]
            if not any(cells):
                continue
            width = width or len(cells)
            if kinds and any(cells[width:]):
                raise ValueError(f"{place}: there are more cells than columns; quote a text that holds {separator!r}")
            if not kinds and separator == "," and len(cells) != width:
                raise ValueError(f"{place}: a comma may be part of a text here; add a header, like audio,text1,text2")
            yield place, list(zip(kinds or ["audio"] + ["text"] * len(cells), cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"{places[first + reader.line_num - 1]}: {error}; check the quotation marks") from None


def _layout(path: Path, lines: tuple[str, ...]) -> tuple[int, str, list[str]]:
    """The first line of data, the separator, and the kind of each column if there is a header."""
    for number, line in enumerate(lines):
        if leading := _LEADING_PATH.match(line.strip()):
            if any(map(_header, lines[number + 1 : number + 4])):  # a title that names a file
                continue
            return number, leading[2] or "\t", []
        if header := _header(line):
            separator, kinds = header
            for kind in _COLUMNS.keys() - {"text"}:
                if kinds.count(kind) > 1:
                    raise ValueError(f"{path}, line {number + 1}: several columns could be the {kind}; rename one")
            if "text" not in kinds and "other" in kinds:
                raise ValueError(f"{path}, line {number + 1}: no column is called text, transcript or sentence")
            return number + 1, separator, kinds
    raise ValueError(f"{path} has no header with a column called audio or path, and no row that starts with a path")


def _header(line: str) -> tuple[str, list[str]] | None:
    separator = max(_SEPARATORS, key=line.count)
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(separator)]
    kinds = [
        next((kind for kind, form in _COLUMNS.items() if re.fullmatch(form, name)), name and "other") for name in names
    ]
    return (separator, kinds) if "audio" in kinds else None


def _without_quoted_tabs(line: str, columns: int) -> str:
    """Spreadsheets quote a cell that holds a tab. A row that fits the header has none."""
    if line.count("\t") + 1 == columns:
        return line
    return re.sub(rf"(?<![^\t]){_QUOTED}(?=\t|$)", lambda cell: cell[0].replace("\t", " "), line)


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(_QUOTED, cell) else cell
