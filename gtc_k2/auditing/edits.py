"""The edits that turn a transcript into a hypothesis, in whole written words."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import kaldialign

Phrase = tuple[str, ...]

_GAP = ""
_MAX_SPLIT_PAIRS = 4


class Edit(NamedTuple):
    """``heard`` in place of the written words from ``first`` up to ``end``."""

    first: int
    end: int
    heard: Phrase

    def overlaps(self, other: "Edit") -> bool:
        """Whether both change one word, or one adds words inside the other or at the same place."""
        return (self.first < other.end and other.first < self.end) or self[:2] == other[:2]


def edited(words: Sequence[Phrase], edits: Sequence[Edit]) -> Phrase:
    """All spoken words after edits that do not overlap. ``words`` has the reading of each written word."""
    phrases = list(words)
    for first, end, heard in sorted(edits, reverse=True):
        phrases[first:end] = [heard]
    return tuple(chain.from_iterable(phrases))


def edits_towards(words: Sequence[Phrase], hypothesis: Phrase) -> Iterator[Edit]:
    """An edit for each run of differences, and one for all runs that share a written word.

    A short run is also split, since only a part of it may be an error.
    """
    spoken = edited(words, [])
    owners = [position for position, word in enumerate(words) for _ in word] + [len(words)]
    starts = [0, *accumulate(map(len, words))]
    pairs = kaldialign.align(spoken, hypothesis, _GAP)
    places = [0, *accumulate(bool(written) for written, _ in pairs)]

    def edit_of(first_pair: int, end_pair: int) -> Edit:
        first = places[first_pair]
        end = places[end_pair]
        first_word = owners[first]
        end_word = max(first_word, owners[end - 1] + 1) if end else first_word
        heard = (word for _, word in pairs[first_pair:end_pair] if word)
        whole_words = (*spoken[starts[first_word] : first], *heard, *spoken[end : starts[end_word]])
        return Edit(first_word, end_word, whole_words)

    joined_from = 0
    last = Edit(0, 0, ())
    for is_same, group in groupby(range(len(pairs)), lambda index: pairs[index][0] == pairs[index][1]):
        run = list(group)
        if is_same:
            continue
        yield (edit := edit_of(run[0], run[-1] + 1))
        if 1 < len(run) <= _MAX_SPLIT_PAIRS:
            yield from (edit_of(index, index + 1) for index in run)
        if edit.first < last.end:
            yield edit_of(joined_from, run[-1] + 1)
        else:
            joined_from = run[0]
        last = edit
