"""Sets of int64 keys with log weights, inside kernels."""

import numpy as np

from gtc_k2.native.jit import helper

_GRID = 1e10  # weights that agree to this precision are equal


@helper
def summed(keys: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in rising order, each with the sum of its weights."""
    if len(keys) < 2:
        return keys, weights
    distinct = np.empty(len(keys), np.int64)
    totals = np.empty(len(keys))
    count = 0
    for index in rising_order(keys):
        if count and distinct[count - 1] == keys[index]:
            totals[count - 1] = np.logaddexp(totals[count - 1], weights[index])
        else:
            distinct[count], totals[count] = keys[index], weights[index]
            count += 1
    return distinct[:count], totals[:count]


@helper
def rising_order(keys: np.ndarray) -> np.ndarray:
    """The indexes that sort ``keys``, by Shell's sort, since ``np.argsort`` takes seconds to compile."""
    order = np.arange(len(keys))
    gap = len(keys)
    while gap > 1:
        gap = gap // 3 + 1
        for end in range(gap, len(keys)):
            position = end
            moved = order[end]
            while position >= gap and keys[order[position - gap]] > keys[moved]:
                order[position] = order[position - gap]
                position = position - gap
            order[position] = moved
    return order


@helper
def fingerprint(keys: np.ndarray, weights: np.ndarray, salt: int) -> tuple[np.uint64, np.uint64]:
    """128 bits that stand for a `summed` set, so that a dictionary can find an equal one."""
    left, right = np.uint64(len(keys)), np.uint64(salt)
    for index in range(len(keys)):
        rounded = np.float64(np.rint(weights[index] * _GRID) + 0.0)  # the sum turns -0 into 0
        for word in (np.uint64(keys[index]), rounded.view(np.uint64)):
            left = _scrambled(left ^ _scrambled(right + word))
            right = _scrambled(right ^ _scrambled(left - word))
    return left, right


@helper
def _scrambled(bits: np.uint64) -> np.uint64:
    """One to one, and each bit reaches all others. The constants are SplitMix64's."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
