"""SubRip (SRT) and WebVTT subtitles as timed segments of speech.

The cues are parsed here because pysubs2 and webvtt-py lose text without a message: one drops a last line that is a
number and reads WebVTT's notes as speech, and the other skips a cue whose times are damaged.
"""

import html
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from gtc_k2.data.transcripts.readers.captions import speaker_labels, without_descriptions, without_speaker
from gtc_k2.data.transcripts.time_marks import Segment
from gtc_k2.files import AnyPath, all_lines
from gtc_k2.text.words import join_units

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[.,](\d{1,6}))?"
# Whisper also prints `[start --> end] text` on one line.
_TIMING = re.compile(rf"(?P<bracket>\[)?{_TIME}\s*-->\s*{_TIME}(?(bracket)\](?P<text>.*)|(?:\s.*)?)")
_LIKE_TIMING = re.compile(r"\d:\d\d\S{0,20}\s*-->|-->\s*\d+:\d|^\d+:\d\d:\d\d[.,]\d{3}\b|\d:\d\d[.,]\d{3}\W+\d+:\d\d")
_VTT_BLOCK = re.compile(r"NOTE(\s.*)?|STYLE|REGION")
_TAGS = re.compile(
    r"<rt>[^<]*(?:</rt>)?|</?(?:[biusc]|v|em|font|lang|ruby|span)(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.I
)
_LINE_BREAK = re.compile(r"<br\s*/?>|\\N", re.I)
_ADJACENT_SECONDS = 0.05
_MAX_ROLLED_LINES = 20


class _Cue(NamedTuple):
    """A cue's times in seconds, and its lines with their tags."""

    start: float
    end: float
    lines: list[str]


def read_subtitles(path: AnyPath) -> list[Segment]:
    """`spoken_cues`, less the speakers' names if most cues begin with one, as in Zoom's transcripts of meetings."""
    cues = spoken_cues(path)
    texts = [cue.text or "" for cue in cues]
    if 2 * sum(map(bool, speaker_labels(texts))) <= len(cues):
        return cues
    spoken = (text[len(label) :] for text, label in zip(texts, speaker_labels(texts, everyone=True), strict=True))
    return [Segment(cue.start, cue.duration, text) for cue, text in zip(cues, spoken, strict=True) if text]


def spoken_cues(path: AnyPath, sort: bool = True) -> list[Segment]:
    """The cues that hold speech, in order of time or else of the file. Text that a display repeats is read once."""
    cues = _without_highlights(sorted(_cues(path), key=lambda cue: cue.start) if sort else _cues(path))
    cues = _without_rolling([cue._replace(lines=_plain_lines(cue)) for cue in cues])
    segments = []
    for cue in cues:
        lines = (without_speaker(without_descriptions(line)) for line in cue.lines)
        text = without_descriptions(join_units(filter(None, lines)))  # a description may run over two lines
        if text:
            segments.append(Segment(cue.start, cue.end - cue.start, text))
    return segments


def _cues(path: AnyPath) -> list[_Cue]:
    lines = [(location, line.strip()) for location, line in all_lines(path)]
    starts = [index for index, (_, line) in enumerate(lines) if _LIKE_TIMING.search(line)]
    head = [line for _, line in lines[: starts[0] if starts else None] if line]
    is_vtt = any(line.startswith("WEBVTT") for line in head)
    if head and not starts and not is_vtt:
        raise ValueError(f"{path} has no line of times, such as 00:00:01,000 --> 00:00:02,500")
    has_numbers = bool(head) and head[-1].isdecimal()
    cues = []
    for first, following in pairwise([*starts, len(lines)]):
        location, line = lines[first]
        timing = _TIMING.fullmatch(line)
        if timing is None:
            raise ValueError(f"{location}: expected times such as 00:00:01,000 --> 00:00:02,500, not {line!r}")
        start = _seconds(*timing.groups()[1:5])
        end = _seconds(*timing.groups()[5:9])
        if end < start:
            raise ValueError(f"{location}: the cue ends before it starts")
        body = [line for _, line in lines[first + 1 : following]]
        if following < len(lines):
            body = _without_identifier(body, has_numbers, is_vtt)
        if has_numbers and (index := _next_number(lines[first - 1][1], body)) is not None:
            raise ValueError(f"{lines[first + 1 + index][0]}: cue {body[index]} has no line of times")
        cues.append(_Cue(start, end, [timing["text"] or "", *(_before_other_blocks(body) if is_vtt else body)]))
    return cues


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _without_identifier(body: list[str], has_numbers: bool, is_vtt: bool) -> list[str]:
    """The lines between two lines of times, less the number or the name of the second cue."""
    last = max((index for index, line in enumerate(body) if line), default=None)
    if last is None:
        return body
    opens_block = last == len(body) - 1 and last > 0 and not body[last - 1]
    is_number = body[last].isdecimal()
    return body[:last] if (opens_block and (is_vtt or is_number)) or (has_numbers and is_number) else body


def _next_number(number: str, body: list[str]) -> int | None:
    """Where the next cue's number opens a block among a cue's lines, as it does if the times after it are lost."""
    if not (number.isdecimal() and len(number) < 10 and body and body[0]):  # some files have a gap after every line
        return None
    following = str(int(number) + 1)
    return next((index for index in range(1, len(body)) if body[index] == following and not body[index - 1]), None)


def _before_other_blocks(body: list[str]) -> list[str]:
    blocks = (index for index in range(1, len(body)) if not body[index - 1] and _VTT_BLOCK.fullmatch(body[index]))
    return body[: next(blocks, None)]


def _plain_lines(cue: _Cue) -> list[str]:
    lines = (html.unescape(_TAGS.sub("", part)) for line in cue.lines for part in _LINE_BREAK.split(line))
    return [" ".join(line.split()) for line in lines if line.strip()]


def _without_highlights(cues: Sequence[_Cue]) -> list[_Cue]:
    """Join the cues with which Whisper's ``--highlight_words`` shows one text again for each underlined word."""
    joined: list[_Cue] = []
    underlined = -1  # how far into the last text the underline has moved
    for cue in cues:
        position = "".join(cue.lines).find("<u>")
        moves_on = position > underlined or position < 0 <= underlined
        if moves_on and joined and _is_adjacent(joined[-1], cue) and _plain_lines(joined[-1]) == _plain_lines(cue):
            joined[-1] = joined[-1]._replace(end=cue.end)
            underlined = max(underlined, position)
        else:
            joined.append(cue)
            underlined = position
    return joined


def _without_rolling(cues: list[_Cue]) -> list[_Cue]:
    """Drop the lines that roll up from the cue before, if that is the style of the file, as it is on YouTube."""
    rolled = [0, *(_rolled_lines(before, cue) for before, cue in pairwise(cues))]
    rolls = any(0 < count < len(cue.lines) for cue, count in zip(cues, rolled, strict=False))
    if not rolls or 2 * sum(map(bool, rolled)) < len(cues):
        return cues
    return [cue._replace(lines=cue.lines[count:]) for cue, count in zip(cues, rolled, strict=True)]


def _rolled_lines(before: _Cue, cue: _Cue) -> int:
    """How many lines at the top of ``cue`` were at the bottom of the cue before it."""
    counts = range(min(len(before.lines), len(cue.lines), _MAX_ROLLED_LINES) if _is_adjacent(before, cue) else 0, 0, -1)
    return next((count for count in counts if before.lines[-count:] == cue.lines[:count]), 0)


def _is_adjacent(before: _Cue, cue: _Cue) -> bool:
    return cue.start <= before.end + _ADJACENT_SECONDS
