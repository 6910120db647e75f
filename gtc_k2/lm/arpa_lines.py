"""Compiled parsing of an ARPA file's n-gram lines, as bytes. Only ASCII spaces and tabs separate fields."""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.native.jit import inlined, kernel, wide

_SPACE, _TAB, _NEWLINE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _E = b" \t\n\\-+.09e"
_LOWER_CASE = 32  # the bit that makes an ASCII letter small
_INFINITY = tuple(b"infinity")
_POWERS_OF_TEN = 10.0 ** np.arange(-60, 21)
_LN_10 = math.log(10)


class Rows(NamedTuple):
    """Parsed n-gram lines, with natural logarithms."""

    scores: np.ndarray  # [rows]
    back_offs: np.ndarray  # [rows]
    spans: np.ndarray  # [rows, order, 2], where each word begins and ends


class Spellings(NamedTuple):
    """A hash table of byte strings, which are numbered as they first appear."""

    text: np.ndarray  # all of them, end to end
    splits: np.ndarray  # where each begins
    table: np.ndarray  # a power of two of their numbers plus 1, with linear probing; 0 is free


@inlined
def _field(data: np.ndarray, position: int) -> tuple[int, int]:
    """Where the line's next field begins and ends. It is empty at the end of the line."""
    while data[position] == _SPACE or data[position] == _TAB:
        position += 1
    end = position
    while data[end] > _SPACE or not (data[end] == _SPACE or data[end] == _TAB or data[end] == _NEWLINE):
        end += 1
    return position, end


@inlined
def _digits(data: np.ndarray, position: int, value: float) -> tuple[float, int]:
    """``value`` with the digits at ``position`` appended, and where they end."""
    while _ZERO <= data[position] <= _NINE:
        value = 10 * value + (data[position] - _ZERO)
        position += 1
    return value, position


@inlined
def _log_score(data: np.ndarray, start: int, end: int) -> float:
    """A field's base-10 logarithm as a natural one, or NaN if it is neither a number nor ``-inf``."""
    sign = -1.0 if data[start] == _MINUS else 1.0
    start += data[start] == _MINUS or data[start] == _PLUS
    value, position = _digits(data, start, 0.0)
    digits = position - start
    exponent = 0.0
    if data[position] == _POINT:
        value, after = _digits(data, position + 1, value)
        digits += after - position - 1
        exponent -= after - position - 1
        position = after
    if digits == 0:
        is_infinite = sign < 0 and (end - start == 3 or end - start == len(_INFINITY))
        for index in range(end - start):
            is_infinite = is_infinite and data[start + index] | _LOWER_CASE == _INFINITY[index]
        return -np.inf if is_infinite else np.nan
    if data[position] | _LOWER_CASE == _E:
        first = position + 1 + (data[position + 1] == _MINUS or data[position + 1] == _PLUS)
        power, after = _digits(data, first, 0.0)
        exponent += -power if data[position + 1] == _MINUS else power
        position = after if after > first else position
    value *= sign * _LN_10 * (_POWERS_OF_TEN[int(exponent) + 60] if -60 <= exponent <= 20 else 10.0**exponent)
    return value if position == end and value < 1e30 else np.nan


@kernel
def parse_lines(data: np.ndarray, position: int, rows: Rows) -> tuple[int, int, bool]:
    """Fill ``rows`` from bytes that end in a newline, up to a line that begins with a backslash.

    Returns the number of rows, where the next line begins, and whether that line is faulty.
    """
    count = 0
    while position < len(data) and count < len(rows.scores):
        start, end = _field(data, position)
        if data[start] == _BACKSLASH:
            break
        if start < end:
            score = _log_score(data, start, end)
            for index in range(rows.spans.shape[1]):
                start, end = _field(data, end)
                rows.spans[count, index, 0] = start
                rows.spans[count, index, 1] = end
            has_words = start < end
            start, end = _field(data, end)
            back_off = _log_score(data, start, end) if start < end else 0.0
            start, end = _field(data, end)
            if start < end or not has_words or math.isnan(score + back_off):
                return count, position, True
            rows.scores[count] = score
            rows.back_offs[count] = back_off
            count += 1
        position = end + 1
    return count, position, False


@inlined
def _first_bucket(spellings: Spellings, data: np.ndarray, start: int, end: int) -> int:
    """Where the search for these bytes begins."""
    mixed = np.uint64(0)
    for index in range(start, end):
        mixed = (mixed + np.uint64(data[np.uint64(index)])) * np.uint64(0x9E3779B97F4A7C15)
    return wide(mixed >> np.uint64(32)) & (len(spellings.table) - 1)


@inlined
def _is_spelled(spellings: Spellings, number: int, data: np.ndarray, start: int, end: int) -> bool:
    """Whether the spelling of this number is these bytes."""
    first = spellings.splits[number]
    if spellings.splits[number + 1] - first != end - start:
        return False
    matched = 0
    while matched < end - start and spellings.text[np.uint64(first + matched)] == data[np.uint64(start + matched)]:
        matched += 1
    return matched == end - start


@kernel
def number_words(spellings: Spellings, size: int, data: np.ndarray, spans: np.ndarray, numbers: np.ndarray) -> int:
    """Write the number of each of ``[words, 2]`` spans, adding new ones to the ``size`` known. Returns the new size."""
    buckets = np.empty(len(spans), np.int64)
    for word in range(len(spans)):
        buckets[word] = _first_bucket(spellings, data, wide(spans[word, 0]), wide(spans[word, 1]))
    # A first guess for each word. This loop has no branch, so the cache misses of different words overlap.
    for word in range(len(spans)):
        guess = spellings.table[buckets[word]] - 1
        begins_alike = spellings.text[spellings.splits[max(guess, 0)]] == data[spans[word, 0]]
        numbers[word] = (guess + 1) * begins_alike - 1
    for word in range(len(spans)):
        start, end = wide(spans[word, 0]), wide(spans[word, 1])
        if numbers[word] >= 0 and _is_spelled(spellings, wide(numbers[word]), data, start, end):
            continue
        bucket = buckets[word]
        while spellings.table[bucket] and not _is_spelled(spellings, spellings.table[bucket] - 1, data, start, end):
            bucket = (bucket + 1) & (len(spellings.table) - 1)
        if spellings.table[bucket] == 0:
            first = spellings.splits[size]
            for index in range(end - start):
                spellings.text[first + index] = data[start + index]
            size += 1
            spellings.splits[size] = first + end - start
            spellings.table[bucket] = size
        numbers[word] = spellings.table[bucket] - 1
    return size
