"""The labels that are not classes of the model. docs/supervision.md gives their formulas."""

from typing import TypeVar

import numpy as np

Ids = TypeVar("Ids", int, np.ndarray)

FINAL = -1
EPSILON = -2  # not k2's 0, which is a token when the blank is another class

# Graphs do not know the number of classes and k2 refuses negative labels, so wildcards are large ids.
RESERVED = 2**30
WILDCARD = RESERVED  # one or more frames of anything, silence included
PAUSE = RESERVED + 1  # one or more blank frames; like WILDCARD, it has no other blanks beside it
GARBAGE = RESERVED + 2  # a token whose probability is the mean of all tokens'
NO_BLANK = RESERVED + 3  # stands in for the blank's id in a model that has none
ANY_FRAME = RESERVED + 4  # exactly one frame of any token
ANY_FRAME_EXCEPT = RESERVED + 5  # plus k: exactly one frame of any token but k

MAX_LABEL = 2**31 - 1


def blank_id(blank: int | None) -> int:
    """The blank's id, or a reserved one for a model that has no blank."""
    return NO_BLANK if blank is None else blank


def swap_blank(ids: Ids, blank: int | None) -> Ids:
    """Swap ids 0 and ``blank``, which frees 0 for k2's epsilon or for our blank. It is its own inverse."""
    other = blank_id(blank)
    swapped = ids ^ other * ((ids == 0) | (ids == other))  # 0 ^ other is other, and other ^ other is 0
    return swapped.astype(np.int32) if isinstance(swapped, np.ndarray) else swapped
