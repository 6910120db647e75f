"""Bucketed sampling: which utterances make each batch.

Lhotse's samplers are not used, for two reasons. ``BucketingSampler`` holds every cut in memory, at 1.8 kB or more
each, and ``DynamicBucketingSampler`` shuffles only within a buffer and resumes by reading the epoch again. And their
state runs ahead of training by what the loader has prefetched (4 batches with 2 workers), so a resumed run would
lose batches. Here a batch is a function of the durations, the seed and a `BatchPosition`.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

_BATCHES_PER_BUCKET = 4  # at least, or a bucket's batches would hardly change between epochs


class BatchPosition(NamedTuple):
    """A point in the endless sequence of batches: an epoch, and how many of its batches are done."""

    epoch: int = 0
    batches: int = 0


def bucketed_indexes(
    durations: Sequence[float], chosen: np.ndarray, seconds: float, buckets: int, seed: int, start: BatchPosition
) -> Iterator[tuple[BatchPosition, list[int]]]:
    """Batches of the ``chosen`` indexes for epoch after epoch, each with the position after it.

    Buckets hold equal amounts of audio, sorted by duration. Each is shuffled and cut into batches that hold up to
    ``seconds`` with their padding; a longer utterance is a batch of its own.
    """
    lengths = np.asarray(durations)
    order = chosen[np.argsort(lengths[chosen], kind="stable")]
    ends = lengths[order].cumsum()
    buckets = max(1, min(buckets, int(ends[-1] / seconds / _BATCHES_PER_BUCKET)))
    boundaries = ends.searchsorted(ends[-1] * np.arange(1, buckets) / buckets)
    groups = [group for group in np.split(order, boundaries) if len(group)]
    for epoch in count(start.epoch):
        generator = np.random.default_rng([seed, epoch])
        batches = [batch for group in groups for batch in _batches(generator.permutation(group), lengths, seconds)]
        shuffled = generator.permutation(len(batches))
        for number in range(start.batches if epoch == start.epoch else 0, len(batches)):
            yield BatchPosition(epoch, number + 1), batches[shuffled[number]].tolist()


def _batches(indexes: np.ndarray, durations: np.ndarray, seconds: float) -> list[np.ndarray]:
    """Split ``indexes``, in their order, into batches that hold up to ``seconds`` with their padding."""
    splits = []
    longest = 0.0
    size = 0
    for position, duration in enumerate(durations[indexes].tolist()):
        longest = max(longest, duration)
        size += 1
        if size > 1 and longest * size > seconds:
            splits.append(position)
            longest = duration
            size = 1
    if splits:  # a last batch of one or two would weigh as much as a full one, so it shares with the one before
        first = splits[-2] if len(splits) > 1 else 0
        middle = min(splits[-1], (first + len(indexes) + 1) // 2)
        if durations[indexes[middle:]].max() * (len(indexes) - middle) <= seconds:
            splits[-1] = middle
    return np.split(indexes, splits)


def by_duration(durations: Sequence[float], seconds: float) -> Iterator[list[int]]:
    """Each index once, in batches of similar durations that hold up to ``seconds`` with their padding."""
    order = np.argsort(-np.asarray(durations), kind="stable")
    start = 0
    while start < len(order):
        size = max(1, int(seconds / max(durations[order[start]], 0.1)))
        yield order[start : start + size].tolist()
        start += size
