"""Anchors: places where the model's best path spells the same few tokens as the text, chained in order."""

import math

import numpy as np

from gtc_k2.graphs.core.ragged import spread
from gtc_k2.native.jit import kernel

_SPARE_NATS = 5.0  # by which an anchor is rarer than one in the whole text
_MAX_LENGTH = 32
_MAX_OCCURRENCES = 4
_LOOK_BACK = 48
_JUMP_NATS = 20.0
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def token_entropy(tokens: np.ndarray) -> float:
    """Minus the log of the chance that two of the tokens are equal."""
    shares = np.bincount(tokens) / max(len(tokens), 1)
    return -math.log(min(max(float(shares @ shares), 1e-9), 0.5))


def find_anchors(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising positions in two sequences of tokens, around which they agree."""
    entropy = token_entropy(written)
    length = min(math.ceil((math.log(len(written) + 1) + _SPARE_NATS) / entropy), _MAX_LENGTH)
    if length > min(len(heard), len(written)):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    rows, columns = _matches(_ngram_hashes(heard, length), _ngram_hashes(written, length))
    chain = _best_chain(rows, columns, len(written), entropy)
    return rows[chain] + length // 2, columns[chain] + length // 2


def _ngram_hashes(tokens: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(len(tokens) - length + 1, np.uint64)
    for offset in range(length):
        hashes = hashes * _HASH_FACTOR + tokens[offset : offset + len(hashes)].astype(np.uint64)
    return hashes


def _matches(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of positions with equal values, by rising row and then falling column.

    A frequent value is paired only nearest to the diagonal, so that a text which repeats itself takes linear time.
    """
    _, ids = np.unique(np.concatenate([heard, written]), return_inverse=True)
    size = len(written)
    keys = np.sort(ids[len(heard) :] * size + np.arange(size))
    bases = ids[: len(heard)] * size
    first, end = np.searchsorted(keys, [bases, bases + size])
    nearest = np.searchsorted(keys, bases + np.arange(len(heard)) * size // len(heard))
    counts = np.minimum(end - first, _MAX_OCCURRENCES)
    rows, members = spread(np.clip(nearest - _MAX_OCCURRENCES // 2, first, end - counts), counts)
    columns = keys[members] % size
    order = np.lexsort((-columns, rows))
    return rows[order], columns[order]


# score[i] = gain + max(0, max over j with a lower row and a lower column of score[j] - gap(j, i))
# gap(j, i) = 2 log(1 + |rows apart - columns apart|) + log(rows apart) for the last few j, and _JUMP_NATS for any j.
# A Fenwick tree over the columns gives the best j for a jump.
@kernel
def _best_chain(rows: np.ndarray, columns: np.ndarray, size: int, gain: float) -> np.ndarray:
    count = len(rows)
    scores = np.zeros(count + 1)  # the last is that of the empty chain, -1
    parents = np.full(count, -1)
    tree = np.full(size + 1, -1)
    last = -1
    for match in range(count):
        parent = -1
        node = columns[match]
        while node > 0:
            if scores[tree[node]] > scores[parent]:
                parent = tree[node]
            node -= node & -node
        best = scores[parent] - _JUMP_NATS
        if best <= 0:
            best = 0.0
            parent = -1
        for other in range(match - 1, max(match - _LOOK_BACK, 0) - 1, -1):
            if scores[other] > best and columns[other] < columns[match]:
                apart = rows[match] - rows[other]
                drift = abs(apart - columns[match] + columns[other])
                score = scores[other] - math.log((1.0 + drift) ** 2 * apart)
                if score > best:
                    best = score
                    parent = other
        scores[match] = best + gain
        parents[match] = parent
        if scores[match] > scores[last]:
            last = match
        node = columns[match] + 1
        while node <= size:
            if scores[match] > scores[tree[node]]:
                tree[node] = match
            node += node & -node
    chained = np.zeros(count, np.bool_)
    while last >= 0:
        chained[last] = True
        last = parents[last]
    return chained
