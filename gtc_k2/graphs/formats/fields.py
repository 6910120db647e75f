"""The columns and numbers of text files, with errors that name the file and the line."""

import math
import re

from gtc_k2.graphs.core.labels import MAX_LABEL


def split_columns(line: str) -> list[str]:
    """The columns of a line. As in OpenFst, only spaces and tabs separate them, so a symbol may hold U+00A0."""
    return line.split() if line.isascii() else re.findall(r"[^ \t]+", line)


def number(text: str, location: str, meaning: str) -> float:
    """``text`` as a float that is not NaN. ``meaning`` says in the error what was expected."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise ValueError(f"{location}: expected {meaning}, not {text!r}")
    return value


def is_index(text: str) -> bool:
    """Whether ``text`` is a whole number that can be a state or a label."""
    return text.isascii() and text.isdigit() and len(text) <= 10 and int(text) <= MAX_LABEL


def index(text: str, location: str, meaning: str) -> int:
    """``text`` as a state or a label. ``meaning`` says in the error what was expected."""
    if not is_index(text):
        raise ValueError(f"{location}: expected {meaning}, not {text!r}")
    return int(text)


def field(name: str) -> str:
    """``name``, if it can stand as one column of a line."""
    if name.split() != [name]:
        raise ValueError(f"{name!r} cannot be written to this format, in which spaces separate the columns")
    return name
