"""Progress bars, which appear on a terminal once the work has taken a second."""

import os
from collections.abc import Iterable

from tqdm import tqdm


def is_rank_zero() -> bool:
    """Whether this process is rank 0 of those that ``torchrun`` started, or runs alone."""
    return os.environ.get("RANK", "0") == "0"


def progress_bar(title: str, items: Iterable[object] | None = None, unit: str = "utt", **options: object) -> tqdm:
    """A tqdm bar, which only rank 0 shows. ``options`` go to tqdm."""
    return tqdm(items, title, unit=unit, delay=1, disable=None if is_rank_zero() else True, **options)


def seconds_bar(name: str, seconds: float) -> tqdm:
    """A bar for the seconds of one long recording, which goes away when that is done."""
    return progress_bar(name, unit="s", total=round(seconds), leave=False)
