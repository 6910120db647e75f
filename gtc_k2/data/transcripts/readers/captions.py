"""What subtitles and recognisers write beside the speech: descriptions of sounds, and the names of speakers."""

import re
from collections import Counter
from collections.abc import Sequence

_DESCRIPTION = re.compile(r"\[[^\[\]]*\]:?|^\s*\([^()]*\)\s*$|[\u2669-\u266c]")
_TURN = re.compile(r"^\s*(?:>>+|[-\u2013\u2014]+(?!\d))")
_SPEAKER = re.compile(r"^\s*(?:\(speaker [\d?]+\)|[A-Z][A-Z_.' ]{1,24}\d*:(?=\s|$))")
_NAME = r"[^\W\d_][\w.'-]{0,24}(?: \w[\w.'-]{0,24}){0,2}"
_TIME = r"\d{1,3}:\d\d(?:[:.,]\d{1,3}){0,6}"  # also two of them, as in YouTube's SBV
_TIME_LINE = re.compile(rf"(?:(?P<name>{_NAME})\s+)?\(?{_TIME}\)?:?")
_LABEL = re.compile(rf"(?P<name>{_NAME})(?: \([^()]{{1,24}}\))?:(?:\s+|$)")  # with a time, pronouns or a role


def without_descriptions(line: str) -> str:
    """A line without ``[music]``, musical notes and the mark of a new turn. A line in parentheses is dropped whole."""
    return " ".join(_DESCRIPTION.sub(" ", _TURN.sub("", line)).split())


def without_speaker(line: str) -> str:
    """A line without a leading ``JOHN:``. A line that is all in capitals stays, since that could be speech."""
    rest = _SPEAKER.sub("", line)
    return line if rest.isupper() and line.isupper() else rest.strip()


def speaker_labels(lines: Sequence[str], everyone: bool = False) -> list[str]:
    """Each line's leading ``Ann Lee: ``, or nothing.

    A name is in capitals or starts several lines, unlike most words before a colon. With ``everyone``, once is enough.
    """
    matches = [match if (match := _LABEL.match(line)) and _is_name(match["name"]) else None for line in lines]
    counts = Counter(match["name"] for match in matches if match)
    return [
        match[0] if match and (everyone or counts[match["name"]] > 1 or without_speaker(line) != line) else ""
        for line, match in zip(lines, matches, strict=True)
    ]


def is_time_stamp(line: str) -> bool:
    """Whether the line is only a time, as in ``0:05`` or ``Speaker 1 (00:05):``."""
    match = _TIME_LINE.fullmatch(line)
    return match is not None and _is_name(match["name"] or "")


def _is_name(words: str) -> bool:
    return not any(word[0].islower() for word in words.split())
