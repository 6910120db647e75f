"""Picks out the best tokens and candidates of a beam search, without the unpredictable branches of a heap."""

from typing import NamedTuple

import numpy as np

from gtc_k2.native.jit import helper, inlined
from gtc_k2.native.simd import LANES, any_above, filled, lane_maximum, load, maximum


class Candidates(NamedTuple):
    """Prefixes that may enter the next beam. With a step of 0 or more, the candidate is that prefix's extension."""

    prefixes: np.ndarray
    steps: np.ndarray
    p_blank: np.ndarray
    p_non_blank: np.ndarray
    totals: np.ndarray
    above: np.ndarray  # work space
    below: np.ndarray


@helper
def empty_candidates(size: int) -> Candidates:
    """Room for ``size`` candidates."""
    prefixes, steps = np.empty(size, np.int32), np.empty(size, np.int32)
    return Candidates(prefixes, steps, np.empty(size), np.empty(size), np.empty(size), np.empty(size), np.empty(size))


@inlined
def put(
    candidates: Candidates, index: int, prefix: int, step: int, p_blank: float, p_non_blank: float, total: float
) -> None:
    """Write one candidate."""
    unsigned = np.uint64(index)  # spares Numba's check for a negative index
    candidates.prefixes[unsigned] = prefix
    candidates.steps[unsigned] = step
    candidates.p_blank[unsigned] = p_blank
    candidates.p_non_blank[unsigned] = p_non_blank
    candidates.totals[unsigned] = total


@inlined
def _ranked(candidates: Candidates, count: int, rank: int) -> tuple[float, int]:
    """The ``rank``-th highest total, by quickselect, and how many equal ones fit within that rank."""
    values, above, below = candidates.totals, candidates.above, candidates.below
    while True:
        a, b, c = values[0], values[count // 2], values[count - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        higher = lower = 0
        for index in range(count):
            value = above[np.uint64(higher)] = below[np.uint64(lower)] = values[index]
            higher += value > pivot
            lower += value < pivot
        if rank <= higher:
            values, count = above, higher
        elif rank > count - lower:
            rank -= count - lower
            values, count = below, lower
        else:
            return pivot, rank - higher


@inlined
def keep_best(candidates: Candidates, count: int, most: int) -> float:
    """Move the best ``most`` of ``count`` to the front, earlier ones winning ties. Returns their lowest score."""
    prefixes, steps, p_blank, p_non_blank, totals, _, _ = candidates
    lowest, ties = _ranked(candidates, count, most)
    survivors = 0
    for index in range(count):
        total = totals[index]
        put(candidates, survivors, prefixes[index], steps[index], p_blank[index], p_non_blank[index], total)
        ties -= total == lowest
        survivors += (total > lowest) | ((total == lowest) & (ties >= 0))
    return lowest


@inlined
def best_token_score(frame: np.ndarray, blank: int) -> float:
    """The highest score but the blank's, or NaN if any score is NaN or +inf."""
    highest = filled(frame, -np.inf)
    best = -np.inf
    invalid = False
    for start in range(0, len(frame), LANES):
        if start + LANES <= len(frame) and not start <= blank < start + LANES:
            highest = maximum(load(frame, start), highest)
            invalid |= any_above(load(frame, start), np.inf)
            continue
        for token in range(start, min(start + LANES, len(frame))):
            invalid |= not frame[token] < np.inf
            best = max(best, frame[token]) if token != blank else best
    best = max(best, lane_maximum(highest))
    return np.nan if invalid or best == np.inf else best


@inlined
def tokens_between(frame: np.ndarray, low: float, high: float, blank: int, tokens: np.ndarray) -> int:
    """List the tokens that score above ``low`` and at most ``high``, and return their number."""
    count = 0
    rough = low - 1e-6 * abs(low)  # still below `low` after rounding to the scores' precision
    for start in range(0, len(frame), LANES):
        if start + LANES > len(frame) or any_above(load(frame, start), rough):
            for token in range(start, min(start + LANES, len(frame))):
                tokens[np.uint64(count)] = token
                count += (frame[token] > low) & (frame[token] <= high) & (token != blank)
    return count
