"""Which format a transcript file has. Any line would pass for Kaldi text, so every other format is looked for first."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from gtc_k2.files import AnyPath, ending, is_manifest, numbered_lines

TextFormat = Literal["kaldi", "trn", "stm", "ctm", "subtitles", "json", "table"]

HEAD_LINES = 6  # where a signature or a table's header is looked for
_MANIFEST_LINES = 20  # enough for the first entry of indented JSON
COLUMN_PREFIX = re.compile(r"^(?:input|output|assignment):", re.I)  # in the results of the crowd platform Toloka

_BY_ENDING: dict[str, TextFormat] = {
    ".trn": "trn",
    ".stm": "stm",
    ".ctm": "ctm",
    ".srt": "subtitles",
    ".vtt": "subtitles",
}
_READABLE = "give Kaldi text, trn, STM, CTM, SRT, WebVTT, Whisper's JSON, a table or a Lhotse manifest"

_TIME = r"[-+]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_TIMED_LINES: dict[TextFormat, re.Pattern[str]] = {
    "ctm": re.compile(
        rf"\S+\s+(?P<channel>\S+)\s+(?P<times>{_TIME}\s+{_TIME}|\*\s+\*)\s+(?P<name>\S+)(?:\s+(?:{_TIME}|NA)(?:\s.*)?)?"
    ),
    "stm": re.compile(rf"\S+\s+(?P<channel>\S+)\s+(?P<name>\S+)\s+(?P<times>{_TIME}\s+{_TIME})(?:\s.*)?"),
}
_TRN_ID = re.compile(rf"\(\s*([^\s()]+)(?:\s+{_TIME})?\s*\)\s*$")  # Sphinx puts a score after the id

_NOT_LHOTSE = '(?!.*"(?:recording_id|supervisions)")'  # custom fields may have any name
_JSON = re.compile(r'(?:\[\s*)?\{\s*"[^"]*"\s*:')
_SUBTITLES = re.compile(r"\AWEBVTT|\d:\d\d[.,]\d+\s*-->\s*\d+:\d\d")
_LHOTSE_KEY = re.compile(r'"(?:recording_id|supervisions|sources|tracks)"\s*:')
_REFUSED = {
    "a NeMo manifest, which `gtc-k2 prepare` converts": rf'\A{_NOT_LHOTSE}[\[{{].*"audio_filepath"\s*:',
    "SubStation subtitles": r"\A\[Script Info\]",
    "a Praat TextGrid": r'\A(?:File type = )?"ooTextFile',
    "an HTK master label file": r"\A#!MLF!#",
    "RTTM": r"\A(?:SPEAKER|SPKR-INFO|LEXEME)\s[^\n]*<NA>",
    "XML": r"\A<\?xml",
}
_ID_COLUMN = re.compile(
    r"(?:utt|utterance|segment|audio|wav|file|clip|task)?[ _-]?(?:id|name|path|filepath|filename|key)?"
)
_TEXT_COLUMN = re.compile(
    r"(?:\w+[ _])?(?:text|transcript|transcription|sentence|words|wrd|label|hyp|hypothesis|ref|reference|prediction)"
)


def text_format(path: AnyPath, lines: Sequence[str]) -> TextFormat:
    """The format of a file with these lines, comments left out. One that is not read, or is unclear, is refused."""
    signed = signed_format(path, lines)
    if signed is not None:
        return signed
    if ending(path) in _BY_ENDING:
        return _BY_ENDING[ending(path)]
    for name, pattern in _TIMED_LINES.items():
        if _is_timed(lines, pattern):
            return name
    if ending(path) == ".csv":
        return "table"
    if _is_trn(path, lines):
        return "trn"
    return "table" if _is_table(lines) else "kaldi"


def signed_format(path: AnyPath, lines: Sequence[str]) -> TextFormat | None:
    """The format that the first lines prove, whatever the file's name. One that is not read is refused."""
    head = "\n".join(lines[:HEAD_LINES])
    for description, signature in _REFUSED.items():
        if re.search(signature, head, re.DOTALL):
            raise ValueError(f"{path} is {description}; {_READABLE}")
    if _JSON.match(head) or ending(path) in (".json", ".jsonl"):
        return "json"
    return "subtitles" if _SUBTITLES.search(head) else None


def is_lhotse_manifest(path: AnyPath) -> bool:
    """Whether a file is named like a manifest and, if it is JSON, starts like one of Lhotse's."""
    if not is_manifest(path):
        return False
    head = "".join(line for _, line in islice(numbered_lines(path), _MANIFEST_LINES))
    is_empty_list = not head and ending(path) == ".jsonl"
    return ending(path) in (".yaml", ".yml") or is_empty_list or _LHOTSE_KEY.search(head) is not None


def split_trn(line: str) -> tuple[str, str] | None:
    """The id and the text of a line that ends in ``(id)``."""
    match = _TRN_ID.match(line, max(line.rfind("("), 0))
    return (match[1], line[: match.start()].strip()) if match else None


def id_likeness(field: str) -> int:
    """How much a field looks like an id: 2 for ``utt1`` or ``sw_a``, 1 for a number, and 0 for a possible word."""
    if field.isdigit():
        return 1
    return 2 if re.search(r"[\d_]", field) else 0


def _is_timed(lines: Sequence[str], pattern: re.Pattern[str]) -> bool:
    """Whether the lines are STM or CTM, and not transcripts of digits that fit the same pattern.

    Half of the lines suffice, so that the reader can name a damaged one.
    """
    matches = [match for line in lines if (match := pattern.fullmatch(line.rstrip()))]
    if not matches or 2 * len(matches) < len(lines):
        return False
    channels = {match["channel"] for match in matches}
    usual_channels = channels <= set("ABab012")
    if any("." in match["times"] for match in matches):
        return usual_channels or len(channels) < len(matches)
    recordings = {match[0].split(None, 1)[0] for match in matches}
    return len(recordings) < len(matches) or (usual_channels and not any(match["name"].isdigit() for match in matches))


def _is_trn(path: AnyPath, lines: Sequence[str]) -> bool:
    """Whether the lines are trn. Kaldi text can end in ``(laughs)``, so the side that looks more like ids decides."""
    ends = [parts[0] for parts in map(split_trn, lines) if parts]
    if not ends or 2 * len(ends) < len(lines):
        return False
    starts = [line.split(None, 1)[0] for line in lines]
    lead = min(map(id_likeness, ends)) - min(map(id_likeness, starts))
    if lead:
        return lead > 0
    if len(set(starts)) < len(starts) or any(start.startswith(("(", "{", "<s>")) for start in starts):
        return True
    if len(set(ends)) < len(lines) or all(
        line.split("\t")[0] == start for line, start in zip(lines, starts, strict=True)
    ):
        return False
    raise ValueError(
        f"{path}: the first id may be {starts[0]} or {ends[0]}; name the file .trn if it is trn, "
        "or put a tab after each id if it is Kaldi text"
    )


def _is_table(lines: Sequence[str]) -> bool:
    if not lines:
        return False
    if any(map(_is_header, lines[:HEAD_LINES])):
        return True
    if all("\t" in line for line in lines):
        heading, *names = (line.split("\t")[0] for line in lines)
        has_title = _ID_COLUMN.fullmatch(heading.lower()) or (" " in heading and not id_likeness(heading))
        if has_title and names and all(id_likeness(name) and " " not in name for name in names):
            return True
        # Tabs may separate all words, but not some words while spaces separate others.
        rows = [line.rstrip().split("\t")[1:] for line in lines]
        widths = {len(cells) for cells in rows}
        return len(widths) == 1 and min(widths) > 1 and any(re.search(r" |^\d+\.\d", "".join(cells)) for cells in rows)
    starts = [re.split("[,;|]", line.split(None, 1)[0], maxsplit=1) for line in lines]
    return all(len(parts) == 2 for parts in starts) and len({parts[0] for parts in starts}) == len(lines)


def _is_header(line: str) -> bool:
    """Whether ``line`` names a column of ids and one of text, or a column of text among several others."""
    cells = re.split("[,;|\t]", line.lower().strip(",;|\t"))
    names = [COLUMN_PREFIX.sub("", name.strip(" \"'#")) for name in cells]
    is_delimited = len(names) > 1
    names = names if is_delimited else names[0].split()
    if len(names) < 2 or not any(map(_TEXT_COLUMN.fullmatch, names)):
        return False
    if is_delimited and len(names) > 2:
        return not id_likeness(names[0].replace("_", "")) and all(
            re.fullmatch(r"[\w.-]*( id| name)?", name) for name in names
        )
    return len(names) == 2 and any(map(_ID_COLUMN.fullmatch, names))
