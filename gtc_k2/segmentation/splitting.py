"""Where cuts begin and end: at the ends of sentences, in pauses, and at the quietest moment of each."""

from bisect import bisect, insort
from itertools import pairwise

import numpy as np

LOUDNESS_SECONDS = 0.01  # between two values of a recording's loudness
MARGIN_SECONDS = 0.2  # the least that a cut has around its words, where the pauses allow it

_MAX_MARGIN_SECONDS = 0.6
_MIN_SECONDS = 1.5, 0.5, 0.0  # of a piece; a lower one is tried only for pieces that are still too long
_LONG_PAUSE_SECONDS = 2.0
_WORTHWHILE_PAUSES = np.array([1.0, 0.6, 0.1])  # by `Break`: the seconds from which a pause ends a cut


def split(starts: np.ndarray, ends: np.ndarray, breaks: np.ndarray, max_seconds: float) -> list[slice]:
    """Divide words, with these times and the breaks before them, into pieces of ``max_seconds`` at most.

    A single word may be longer. The best places are taken first.
    """
    pauses = starts[1:] - ends[:-1]
    merits = pauses - _WORTHWHILE_PAUSES[breaks[1:]]
    places = np.argsort(-merits, kind="stable")
    candidates = list(zip((places + 1).tolist(), merits[places].tolist(), pauses[places].tolist(), strict=True))
    start_times = starts.tolist()
    end_times = ends.tolist()
    bounds = [0, len(starts)]
    for min_seconds in _MIN_SECONDS:
        for word, merit, pause in candidates:
            index = bisect(bounds, word)
            if bounds[index - 1] == word:
                continue
            start = start_times[bounds[index - 1]]
            end = end_times[bounds[index] - 1]
            is_wanted = end - start > max_seconds or (merit > 0 and min_seconds == _MIN_SECONDS[0])
            leaves_enough = min(end_times[word - 1] - start, end - start_times[word]) >= min_seconds
            if (is_wanted and leaves_enough) or pause > _LONG_PAUSE_SECONDS:
                insort(bounds, word)
    return [slice(*pair) for pair in pairwise(bounds)]


def edges(start: float, end: float, loudness: np.ndarray | None) -> tuple[float, float]:
    """In a gap between tokens, where the cut before it ends and where the cut after it starts.

    A token marks only a moment of its sound, so the loudness shows better where the pause is.
    """
    if end - start <= 2 * _MAX_MARGIN_SECONDS:
        margin = min(MARGIN_SECONDS, (end - start) / 4)
        middle = _quietest(start + margin, end - margin, loudness)
        return middle, middle
    return (
        _quietest(start + MARGIN_SECONDS, start + _MAX_MARGIN_SECONDS, loudness),
        _quietest(end - _MAX_MARGIN_SECONDS, end - MARGIN_SECONDS, loudness),
    )


def _quietest(start: float, end: float, loudness: np.ndarray | None) -> float:
    first = round(max(start, 0) / LOUDNESS_SECONDS)
    values = np.zeros(0) if loudness is None else loudness[first : round(max(end, 0) / LOUDNESS_SECONDS)]
    return (first + int(values.argmin())) * LOUDNESS_SECONDS if len(values) else (start + end) / 2
