"""Names for labels, in drawings and in files."""

from collections.abc import Mapping, Sequence

from gtc_k2.graphs.core.labels import ANY_FRAME, ANY_FRAME_EXCEPT, EPSILON, GARBAGE, PAUSE, WILDCARD

Symbols = Sequence[str] | Mapping[int, str]

EPSILON_NAME = "<eps>"
SPACE_NAME = "<space>"
_RESERVED_NAMES = {
    EPSILON: EPSILON_NAME,
    WILDCARD: "<wildcard>",
    PAUSE: "<pause>",
    GARBAGE: "<garbage>",
    ANY_FRAME: "<frame>",
}


def label_name(label: int | str | None, symbols: Symbols | None) -> str:
    """The name of a label, or of a confusion network's word or None."""
    if label is None:
        return EPSILON_NAME
    if isinstance(label, str):
        return label
    if label in _RESERVED_NAMES:
        return _RESERVED_NAMES[label]
    if label >= ANY_FRAME_EXCEPT:
        return f"<frame-not-{label_name(label - ANY_FRAME_EXCEPT, symbols)}>"
    try:
        name = str(label if symbols is None else symbols[label])
    except (IndexError, KeyError):
        raise ValueError(f"label {label} has no symbol") from None
    return SPACE_NAME if name == " " else name


def shown_name(label: int | str | None, symbols: Symbols | None) -> str:
    """`label_name` for pictures, in which an epsilon is drawn as its Greek letter."""
    return "ε" if label is None or label == EPSILON else label_name(label, symbols)
