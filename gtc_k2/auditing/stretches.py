"""Cuts an aligned utterance into stretches of a few words, so that the search for its errors takes linear time."""

from bisect import bisect
from collections.abc import Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.auditing.edits import Edit, Phrase, edits_towards
from gtc_k2.auditing.speller import AlignedWords, PlacedWord
from gtc_k2.auditing.transcript import Transcript

_FEWEST_WORDS = 5
_MOST_WORDS = 30
_CONTEXT_WORDS = 2
_SAFE_DEFICIT = 1.0  # the nats by which the alignment may trail the best classes around a cut


class Stretch(NamedTuple):
    """Some neighbouring words with their ``[frames, classes]``, which begin at the utterance's frame ``offset``."""

    words: Sequence[PlacedWord]
    log_probs: torch.Tensor
    offset: int

    @property
    def readings(self) -> list[Phrase]:
        """The spoken words of each written one."""
        return [word.spoken for word in self.words]

    def as_heard(self, transcript: Transcript, hypothesis: Phrase, lexicon: Container[str]) -> "Stretch":
        """A copy with the hypothesis's form of each word that differs only in how it is written or read.

        Otherwise a model that writes "Five," or "5" would prefer almost any edit to the word "five".
        """
        words = list(self.words)
        end = 0
        for edit in edits_towards(self.readings, hypothesis):
            is_spelled = all(word in lexicon for word in edit.heard)
            if end <= edit.first < edit.end and is_spelled and transcript.accepts(self.in_transcript(edit)):
                for position in range(edit.first, edit.end):
                    words[position] = words[position]._replace(spoken=edit.heard if position == edit.first else ())
                end = edit.end
        return self._replace(words=words)

    def in_transcript(self, edit: Edit) -> Edit:
        """An edit of the stretch's words, with their positions in the whole transcript."""
        if edit.first < edit.end:
            return Edit(self.words[edit.first].position, self.words[edit.end - 1].position + 1, edit.heard)
        if edit.first:
            position = self.words[edit.first - 1].position + 1
        else:
            position = self.words[0].position if self.words else 0
        return Edit(position, position, edit.heard)


def stretches(
    transcript: Transcript, aligned: AlignedWords, log_probs: torch.Tensor, separator: int | None
) -> Iterator[Stretch]:
    """Cut at wildcards, whose frames are left out, and between words that the acoustic model agrees with."""

    def stretch(words: Sequence[PlacedWord], start: int, end: int) -> Stretch:
        return Stretch(words, with_free_edges(log_probs[start:end], separator), start)

    scores = log_probs.numpy()
    deficits = np.append(0, (scores.max(1) - scores[np.arange(len(scores)), aligned.path]).cumsum(dtype=np.float64))
    wildcards = transcript.wildcards
    if not (aligned.words or wildcards):
        yield stretch([], 0, len(scores))
    for wildcards_before, group in groupby(aligned.words, lambda word: bisect(wildcards, word.position)):
        words = list(group)
        start = words[0].start if wildcards_before else 0
        first = 0
        while cut := _next_cut(words, first, deficits):
            yield stretch(words[first:cut], start, words[cut].start)
            start = words[cut].start
            first = cut
        yield stretch(words[first:], start, words[-1].end if wildcards_before < len(wildcards) else len(scores))


def _next_cut(words: Sequence[PlacedWord], first: int, deficits: np.ndarray) -> int | None:
    """The first safe cut after ``first``. Without one, it is the least bad, unless the rest is short enough."""

    def deficit(cut: int) -> float:
        start = words[cut - _CONTEXT_WORDS].start
        end = words[cut + _CONTEXT_WORDS - 1].end
        return max(deficits[end] - deficits[start], _SAFE_DEFICIT)

    cuts = range(first + _FEWEST_WORDS, min(first + _MOST_WORDS, len(words) - _FEWEST_WORDS) + 1)
    cut = min(cuts, key=deficit, default=None)
    return cut if cut and (deficit(cut) == _SAFE_DEFICIT or len(words) - first > _MOST_WORDS) else None


def with_free_edges(log_probs: torch.Tensor, separator: int | None) -> torch.Tensor:
    """Scores in which the separator counts as a blank before the first word and after the last.

    Some models end an utterance with one, and most stretches end with one, but a spelled text never does.
    """
    if separator is None:
        return log_probs
    scores = log_probs.numpy().copy()
    best = scores.argmax(1)
    letters = np.flatnonzero((best != 0) & (best != separator))
    for edge in (scores[: letters[0]], scores[letters[-1] + 1 :]) if len(letters) else (scores,):
        edge[:, 0] = np.logaddexp(edge[:, 0], edge[:, separator])
    return torch.from_numpy(scores)
