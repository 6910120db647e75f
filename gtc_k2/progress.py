"""Progress bars, which appear on a terminal once the work has taken a second."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def is_rank_zero() -> bool:
    """Of those that ``torchrun`` started."""
    return os.environ.get("RANK", "0") == "0"


def progress_bar(title: str, items: Iterable[Any] | None = None, unit: str = "utt", **options: Any) -> tqdm:
    return tqdm(items, title, unit=unit, delay=1, disable=None if is_rank_zero() else True, **options)
