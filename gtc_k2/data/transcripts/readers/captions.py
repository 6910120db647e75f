"""What subtitles and recognisers write beside the speech: descriptions of sounds, and the names of speakers."""

import re

_DESCRIPTION = re.compile(r"\[[^\[\]]*\]:?|^\s*\([^()]*\)\s*$|[\u2669-\u266c]")
_TURN = re.compile(r"^\s*(?:>>+|[-\u2013\u2014]+(?!\d))")
_SPEAKER = re.compile(r"^\s*(?:\(speaker [\d?]+\)|[A-Z][A-Z_.' ]{1,24}\d*:(?=\s|$))")


def without_descriptions(line: str) -> str:
    """A line without ``[music]``, musical notes and the mark of a new turn. A line in parentheses is dropped whole."""
    return " ".join(_DESCRIPTION.sub(" ", _TURN.sub("", line)).split())


def without_speaker(line: str) -> str:
    """A line without a leading ``JOHN:``. A line that is all in capitals stays, since that could be speech."""
    rest = _SPEAKER.sub("", line)
    return line if rest.isupper() and line.isupper() else rest.strip()
