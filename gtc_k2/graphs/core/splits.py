"""Row splits, which say where each row of a flat array begins."""

from collections.abc import Sequence

import numpy as np


def splits_of(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    """Row splits for rows of these sizes."""
    splits = np.zeros(len(sizes) + 1, np.int32)
    np.add.accumulate(sizes, dtype=np.int32, out=splits[1:])
    return splits


def sizes_of(splits: np.ndarray) -> np.ndarray:
    """The sizes of the rows that have these row splits."""
    return splits[1:] - splits[:-1]


def spread(starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List the members of ranges: each member's range, and the member itself."""
    rows = np.repeat(np.arange(len(sizes)), sizes)
    return rows, np.arange(len(rows)) + (starts - splits_of(sizes)[:-1])[rows]
