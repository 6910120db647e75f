"""NIST's time-marked transcripts: STM has a segment on each line, and CTM a word."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from gtc_k2.text.markup import Mark

Channel = tuple[str, str]  # a recording's id, and the channel's name in it

NO_CHANNEL = "NA"  # the channel's name in formats that have none

_IGNORED = "ignoretimesegmentinscoring"
_CHANNEL_LETTERS = {"1": "A", "2": "B", "a": "A", "b": "B"}
_LABELS = re.compile(r"<[^<>]*>")
_NOT_LABELS = "<unk>", Mark.ANY_STRETCH.value, Mark.ANY_TOKEN.value
_CTM_MARKS = {"<ALT_BEGIN>": Mark.OPEN, "<ALT>": Mark.OR, "<ALT_END>": Mark.CLOSE}
_KALDI_SILENCE = "<eps>"


class TimedText(NamedTuple):
    """A word or a part of one, with its times in seconds. They are NaN if the recogniser could not place it."""

    start: float
    end: float
    text: str


class Segment(NamedTuple):
    """Text between two times of a channel, in seconds. The text is None where nothing is to be scored."""

    start: float
    duration: float
    text: str | None
    name: str = ""
    words: tuple[TimedText, ...] = ()  # finer times within the text, where they are known

    @property
    def end(self) -> float:
        """The time at which it ends."""
        return self.start + self.duration


def channel_of(recording: str, name: str) -> Channel:
    """A channel under one name, whether it was typed as ``A`` or as ``1``. Spaces are escaped, as in our CTMs."""
    return ctm_id(recording), _CHANNEL_LETTERS.get(name, name)


def ctm_id(name: str) -> str:
    """An id with its whitespace percent-encoded, so that it fits in one column of a CTM file."""
    return re.sub(r"\s", lambda space: quote(space[0]), name)


def read_stm(lines: Iterable[tuple[str, str]]) -> dict[Channel, list[Segment]]:
    """Each channel's segments by time, from lines of ``recording channel speaker start end [<labels>] text``."""
    channels = defaultdict(list)
    names = set()
    for location, line in lines:
        fields = line.split()
        if len(fields) < 5:
            raise ValueError(f"{location}: an STM line is `recording channel speaker start end words`")
        recording, channel, speaker, start, end, *words = fields
        text = " ".join(words)
        if (labels := _LABELS.match(text)) and labels[0].lower() not in _NOT_LABELS:
            text = text[labels.end() :].lstrip()
        name = "-".join([recording, channel, speaker, start, end])
        is_ignored = _IGNORED in text.lower().replace("_", "")
        offset = _seconds(start, location)
        segment = Segment(offset, _seconds(end, location) - offset, None if is_ignored else text, name)
        if segment.duration < 0:
            raise ValueError(f"{location}: the segment ends at {end}, before its start at {start}")
        if name in names and not is_ignored:
            raise ValueError(f"{location}: segment {name} appears twice")
        names.add(name)
        channels[channel_of(recording, channel)].append(segment)
    return in_time_order(channels)


def read_ctm(lines: Iterable[tuple[str, str]]) -> dict[Channel, list[Segment]]:
    """Each channel's words in order of time, from lines of ``recording channel start duration word [confidence]``.

    The lines from ``<ALT_BEGIN>`` to ``<ALT_END>`` become one segment, whose text is an alternation.
    """
    channels: dict[Channel, list[Segment]] = {}
    alternations: dict[Channel, tuple[str, list[Segment | Mark]]] = {}  # the open ones, each with its location
    for location, line in lines:
        fields = line.split()
        if len(fields) < 5 or not all(map(_is_confidence, fields[5:6])):
            raise ValueError(f"{location}: a CTM line is `recording channel start duration word [confidence]`")
        channel = channel_of(*fields[:2])
        words = channels.setdefault(channel, [])
        mark = _CTM_MARKS.get(fields[4].upper())
        if mark is None:
            start = _seconds(fields[2], location)
            duration = _seconds(fields[3], location)
            if duration < 0:
                raise ValueError(f"{location}: the duration is negative")
            if fields[4] != _KALDI_SILENCE:
                word = Segment(start, duration, fields[4])
                (alternations[channel][1] if channel in alternations else words).append(word)
        elif (mark is Mark.OPEN) == (channel in alternations):
            raise ValueError(f"{location}: expected <ALT_BEGIN>, <ALT> and <ALT_END> in this order, without nesting")
        else:
            alternations.setdefault(channel, (location, []))[1].append(mark)
            if mark is Mark.CLOSE:
                words += _alternation(alternations.pop(channel)[1])
    if alternations:
        raise ValueError(f"{next(iter(alternations.values()))[0]}: this <ALT_BEGIN> has no <ALT_END>")
    return in_time_order(channels)


def in_time_order(channels: dict[Channel, list[Segment]]) -> dict[Channel, list[Segment]]:
    """Each channel's segments, sorted by their starts."""
    return {channel: sorted(segments, key=lambda segment: segment.start) for channel, segments in channels.items()}


def _alternation(parts: list[Segment | Mark]) -> list[Segment]:
    words = [part for part in parts if isinstance(part, Segment)]
    if not words or Mark.OR not in parts:
        return words
    text = " ".join(part.value if isinstance(part, Mark) else str(part.text) for part in parts)
    start = min(word.start for word in words)
    return [Segment(start, max(word.end for word in words) - start, text)]


def _is_confidence(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return field in ("NA", "<NA>")
    return True


def _seconds(field: str, location: str) -> float:
    try:
        seconds = float(field)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise ValueError(f"{location}: expected a time in seconds, such as 1.25, not {field!r}")
    return seconds
