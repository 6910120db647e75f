"""Reads transcripts from a ``k2.RaggedTensor``."""

import sys
from typing import Any

import numpy as np

from gtc_k2.graphs.core.ragged import sizes_of


def is_ragged_tensor(value: object) -> bool:
    """Whether ``value`` is a ``k2.RaggedTensor``. Asking does not import k2."""
    return isinstance(value, getattr(sys.modules.get("k2"), "RaggedTensor", ()))


def ragged_transcripts(targets: Any) -> tuple[np.ndarray, np.ndarray]:
    """The tokens end to end, and each transcript's length, both in int64."""
    if targets.num_axes != 2 or targets.values.is_floating_point():
        raise ValueError(
            f"a RaggedTensor of targets needs 2 axes and integers, not {targets.num_axes} axes and {targets.dtype}"
        )
    splits = targets.shape.row_splits(1).cpu().numpy()
    return targets.values.cpu().numpy().astype(np.int64), sizes_of(splits).astype(np.int64)


def ragged_as_lists(items: Any) -> Any:
    """A ``k2.RaggedTensor`` as lists, and anything else as it is. Iterating over one reads past its end."""
    return items.tolist() if is_ragged_tensor(items) else items
