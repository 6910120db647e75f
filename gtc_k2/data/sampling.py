"""Which utterances make each batch. Lhotse's samplers need the cuts themselves, and a newer torch than k2's."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

_BATCHES_PER_BUCKET = 4  # at least, or a bucket's batches would hardly change between epochs


class BatchPosition(NamedTuple):
    """A point in the endless run of batches."""

    epoch: int = 0
    batches: int = 0


def bucketed_indexes(
    durations: Sequence[float], chosen: np.ndarray, seconds: float, buckets: int, seed: int, start: BatchPosition
) -> Iterator[tuple[BatchPosition, list[int]]]:
    """Batches of the ``chosen`` indexes for epoch after epoch, each with the place after it.

    Buckets hold equal amounts of audio, sorted by duration. Each is shuffled and cut into batches that hold up to
    ``seconds`` with their padding; a longer utterance is a batch of its own.
    """
    known = np.asarray(durations)
    order = chosen[np.argsort(known[chosen], kind="stable")]
    ends = known[order].cumsum()
    buckets = max(1, min(buckets, int(ends[-1] / seconds / _BATCHES_PER_BUCKET)))
    groups = [own for own in np.split(order, ends.searchsorted(ends[-1] * np.arange(1, buckets) / buckets)) if len(own)]
    for epoch in count(start.epoch):
        generator = np.random.default_rng([seed, epoch])
        batches = [batch for group in groups for batch in _batches(generator.permutation(group), known, seconds)]
        shuffled = generator.permutation(len(batches))
        for number in range(start.batches if epoch == start.epoch else 0, len(batches)):
            yield BatchPosition(epoch, number + 1), batches[shuffled[number]].tolist()


def _batches(indexes: np.ndarray, durations: np.ndarray, seconds: float) -> list[np.ndarray]:
    cuts, longest, size = [], 0.0, 0
    for position, duration in enumerate(durations[indexes].tolist()):
        longest, size = max(longest, duration), size + 1
        if size > 1 and longest * size > seconds:
            cuts.append(position)
            longest, size = duration, 1
    if cuts:  # a last batch of one or two would weigh as much as a full one, so it shares with the one before
        first = cuts[-2] if len(cuts) > 1 else 0
        middle = min(cuts[-1], (first + len(indexes) + 1) // 2)
        if durations[indexes[middle:]].max() * (len(indexes) - middle) <= seconds:
            cuts[-1] = middle
    return np.split(indexes, cuts)


def by_duration(durations: Sequence[float], seconds: float) -> Iterator[list[int]]:
    """Each index once, in batches of similar durations that hold up to ``seconds`` with their padding."""
    order, start = np.argsort(-np.asarray(durations), kind="stable"), 0
    while start < len(order):
        size = max(1, int(seconds / max(durations[order[start]], 0.1)))
        yield order[start : start + size].tolist()
        start += size
