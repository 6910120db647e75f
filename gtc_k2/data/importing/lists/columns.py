"""What the columns of a table, or the keys of a JSON list, mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_MAX_KEYS = 1000
_TIME = r"(?:segment|seg|utt|utterance|clip|audio|time)?(?:{})(?:time)?(?:in)?(?P<unit>{}|{}|{})?"
_UNITS = {"seconds": "s|secs?|seconds?", "ms": "ms|msecs?|millis|milliseconds?", "samples": "samples?"}
_ROLES = {
    "audio": r"(audio|wave?|recording|file|(audio|wave?)file)(path|name)?|path",
    "text": r"(text|transcript|transcription|sentence)s?(\d*|[a-z])",
    "id": r"(utt|utterance)?id",
    "speaker": r"(speaker|spk|client)(id)?",
    "channel": r"(audio)?(channel|chan|ch)(id|idx|index|number|selector)?",
    "start": _TIME.format("start|begin|offset|onset", *_UNITS.values()),
    "end": _TIME.format("end|stop", *_UNITS.values()),
    "duration": _TIME.format("duration|dur", *_UNITS.values()),
}
# These names have other uses too, so they count only where no column has the role already.
_SECOND_TEXTS = r"wrd|words|txt|normali[sz]ed(text|transcript|transcription)"
_SECOND_DURATION = _TIME.format("length|len", *_UNITS.values())
# Columns of well-known corpora and tools, which say nothing on what was said, or when.
_DESCRIPTIVE = (
    r"(up|down)votes|age|gender|sex|accents?|variant|locale|lang(uage)?|(orig)?(sampl(e|ing)rate|sr)|(num)?channels"
    r"|(wav)?filesize|length|[cw]er|snr|score|confidence|split"
)


class Column(NamedTuple):
    """A column's name as typed, its role, and its unit of time. A column that is not understood has no role."""

    name: str
    role: str | None = None
    unit: str | None = None

    @property
    def is_unknown(self) -> bool:
        """Whether the column could mean anything."""
        return self.role is None and not re.fullmatch(_DESCRIPTIVE, plain_name(self.name))


class Row(NamedTuple):
    """A row's file and line, and one cell for each column. A missing value is empty."""

    location: str
    cells: list[str]


@dataclass
class Listing:
    """A list of audio and transcripts. ``form`` says which kind it is, as in "a NeMo manifest"."""

    form: str
    columns: list[Column]
    rows: list[Row]
    cuts_at_duration: bool = False  # whether a duration without a start means the beginning of the file
    counts_samples: bool = False  # whether whole numbers under `start` and `stop` may be samples
    audio_ending: str = ""  # what the audio cells leave out

    @cached_property
    def _indexes(self) -> dict[str | None, int]:
        return {column.role: index for index, column in reversed([*enumerate(self.columns)])}

    def index(self, role: str) -> int | None:
        """Where the first column with this role is."""
        return self._indexes.get(role)

    def cell(self, row: Row, role: str) -> str:
        """The row's value for a role, which is empty if no column has it."""
        index = self.index(role)
        cell = "" if index is None else row.cells[index]
        return cell.removesuffix(".0") if role == "channel" else cell  # as pandas writes a column with gaps

    def meanings(self) -> str:
        """The roles of the columns, for the log."""
        used = [
            f"{column.name}={column.role}" + (f" in {column.unit}" if column.unit else "")
            for column in self.columns
            if column.role
        ]
        ignored = [column.name for column in self.columns if not column.role]
        return ", ".join(used) + (f"; ignored: {', '.join(ignored)}" if ignored else "")


def columns_of(names: Sequence[str]) -> list[Column]:
    """The meaning of a header, whatever its letter case and punctuation."""
    columns = [_column(name, _ROLES) for name in names]
    roles = {column.role for column in columns}
    for role, form, is_wanted in [
        ("text", _SECOND_TEXTS, "text" not in roles),
        ("duration", _SECOND_DURATION, "start" in roles and not roles & {"end", "duration"}),
    ]:
        for index, name in enumerate(names if is_wanted else []):
            if (column := _column(name, {role: form})).role:
                columns[index] = column
                break
    return columns


def keys_of(entries: Sequence[tuple[str, Mapping[str, object]]]) -> list[str]:
    """The header of a table whose rows are JSON objects, given with their locations."""
    keys: dict[str, object] = {}
    for location, entry in entries:
        keys |= entry
        if len(keys) > _MAX_KEYS:
            raise ValueError(f"{location}: the entries have more than {_MAX_KEYS} different keys")
    return list(keys)


def check_columns(columns: Sequence[Column], location: str) -> None:
    """Refuse a header that leaves open where the audio, the times or the transcripts are."""
    for role in _ROLES:
        names = [column.name for column in columns if column.role == role]
        if len(names) > 1 and role != "text":
            raise ValueError(f"{location}: several columns could be the {role} ({', '.join(names)}); rename one")
    unknown = [column.name for column in columns if column.name and column.is_unknown]
    if unknown and not any(column.role == "text" for column in columns):
        raise ValueError(
            f"{location}: no column is called text, transcript or sentence; rename the one that holds the transcripts, "
            f"or remove {', '.join(unknown)} if there are none"
        )


def _column(name: str, roles: dict[str, str]) -> Column:
    for role, form in roles.items():
        if match := re.fullmatch(form, plain_name(name)):
            suffix = match.groupdict().get("unit") or ""
            return Column(name, role, next((unit for unit in _UNITS if re.fullmatch(_UNITS[unit], suffix)), None))
    return Column(name)


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
