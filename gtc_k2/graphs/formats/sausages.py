"""Confusion networks as Kaldi sausages: ``id [ word probability ... ] [ ... ]``."""

import math
from collections.abc import Mapping
from typing import Any

from gtc_k2.files import AnyPath, keyed_lines, write_text
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.labels import blank_id, swap_blank
from gtc_k2.graphs.core.symbols import EPSILON_NAME
from gtc_k2.graphs.formats.fields import field, index, number
from gtc_k2.text.words import split_words

RESERVED_WORDS = EPSILON_NAME, "]"


def read_sausages(path: AnyPath, *, words: bool = False, blank: int | None = 0) -> dict[str, ConfusionNetwork]:
    """Read a confusion network per utterance.

    Args:
        path: The text file.
        words: If true, entries are words and ``<eps>``. Otherwise they are ids and 0 is epsilon, as Kaldi writes.
        blank: The model's blank, whose id stands for token 0 in the file.
    """
    networks = {}
    for name, (location, text) in keyed_lines(path).items():
        if name == "[":
            raise ValueError(f"{location}: the utterance id is missing")
        slots: list[dict[int | str | None, float]] = []
        rest = iter(split_words(text))
        for opening in rest:
            if opening != "[":
                raise ValueError(f"{location}: expected `[` to open slot {len(slots) + 1}, not {opening!r}")
            slots.append({})
            while (entry := next(rest, None)) != "]":
                if entry is None:
                    raise ValueError(f"{location}: slot {len(slots)} is never closed")
                probability = number(next(rest, ""), location, f"a probability after {entry!r}")
                if not 0 <= probability < math.inf:
                    raise ValueError(f"{location}: {entry!r} has the probability {probability}")
                token = (None if entry == EPSILON_NAME else entry) if words else _token(entry, location, blank)
                slots[-1][token] = slots[-1].get(token, 0.0) + probability
            if not slots[-1]:
                raise ValueError(f"{location}: slot {len(slots)} is empty")
        networks[name] = ConfusionNetwork(slots)
    return networks


def write_sausages(path: AnyPath, networks: Mapping[str, ConfusionNetwork], *, blank: int | None = 0) -> None:
    """Write confusion networks of ids as Kaldi does, and those of words with their words."""
    slots = {name: network.slots for name, network in networks.items()}
    words = any(isinstance(token, str) for row in slots.values() for slot in row for token in slot)

    def entry(token: Any) -> str:
        if token in (RESERVED_WORDS if words else (blank_id(blank),)):
            raise ValueError(f"{token!r} cannot be a token of a sausage" + ("" if words else ", since it is the blank"))
        if token is None:
            return EPSILON_NAME if words else "0"
        return field(str(token if words else swap_blank(token, blank)))

    def text(slot: dict[Any, float]) -> str:
        return " [ " + "".join(f"{entry(token)} {probability:.9g} " for token, probability in slot.items()) + "]"

    write_text(path, "".join(field(name) + "".join(map(text, row)) + "\n" for name, row in slots.items()))


def _token(entry: str, location: str, blank: int | None) -> int | None:
    label = index(entry, location, "an id (pass words=True for words)")
    return None if label == 0 else swap_blank(label, blank)
