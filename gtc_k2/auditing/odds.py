"""Turns the gain of an edit into the log odds that the transcript is wrong there.

    log odds = 2.2 + 8 * gain / word evidence - 3.8 * words changed - 0.7 * unknown letters - 2 * sqrt(uncertainty)

Gains cannot be compared in nats: a word is worth about 7 to a small model of words, and 35 to wav2vec2. So they are
measured in the model's evidence for one word. The other terms discount the errors that a model makes itself, which
run over several words, spell words that no transcript has, and come where it is unsure of its frames.

The weights are those of a logistic regression on planted errors, rounded; benchmarks/audit_weights.py fits them.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import kaldialign
import torch

from gtc_k2.auditing.edits import Edit, Phrase, edited
from gtc_k2.auditing.transcript import letters_of


class Weights(NamedTuple):
    """The factors of the formula above."""

    intercept: float
    gain: float
    word_cost: float
    letter_cost: float
    uncertainty_cost: float


WEIGHTS = Weights(2.2, 8.0, 3.8, 0.7, 2.0)

_PRIOR_EVIDENCE = 10.0  # in nats; it counts as one word, so that silent audio has an estimate too


def word_evidence(log_probs: Sequence[torch.Tensor], heard_words: int) -> float:
    """The nats by which the best classes of each ``[frames, classes]`` beat the blank, for each word that is heard."""
    total = sum(float((scores.amax(1) - scores[:, 0]).sum()) for scores in log_probs)
    return (total + _PRIOR_EVIDENCE) / (heard_words + 1)


def uncertainty(log_probs: torch.Tensor, words: int) -> float:
    """The negative log probability of the best classes, for each word."""
    return max(-float(log_probs.amax(1).sum()), 0.0) / max(words, 1)


class ErrorOdds:
    """The odds for one acoustic model, with its `word_evidence`, and one corpus, with its ``known`` words."""

    def __init__(self, evidence: float, known: Iterable[str]) -> None:
        self._evidence = evidence
        self._known = {form for word in known for form in (word, letters_of(word))}

    def __call__(self, words: Sequence[Phrase], gains: Mapping[Edit, float], doubt: float) -> dict[Edit, float]:
        """The log odds of each edit of a stretch, which has these words and the `uncertainty` ``doubt``."""
        base = WEIGHTS.intercept - WEIGHTS.uncertainty_cost * math.sqrt(doubt)
        return {edit: base + self._score(words, edit, gain, WEIGHTS.letter_cost) for edit, gain in gains.items()}

    def likeliest(self, words: Sequence[Phrase], gains: Mapping[Edit, float], doubt: float) -> Edit:
        """Which of these edits is right, given that one is.

        A spelling that no transcript has is poor proof of an error, but it is believed as far as the model is sure.
        """
        letter_cost = WEIGHTS.letter_cost * min(doubt, 1.0)
        return max(gains, key=lambda edit: self._score(words, edit, gains[edit], letter_cost))

    def size_of(self, words: Sequence[Phrase], edit: Edit) -> tuple[int, int]:
        """How many words the edit changes, and how many letters it writes in words that no transcript has."""
        written = edited(words[edit.first : edit.end], [])
        changed = kaldialign.edit_distance(written, edit.heard)["total"] if written else len(edit.heard)
        new_words = (letters_of(word) for word in edit.heard if word not in self._known and word not in written)
        return changed, sum(len(word) for word in new_words if word not in self._known)

    def _score(self, words: Sequence[Phrase], edit: Edit, gain: float, letter_cost: float) -> float:
        changed, unknown_letters = self.size_of(words, edit)
        return WEIGHTS.gain * gain / self._evidence - WEIGHTS.word_cost * changed - letter_cost * unknown_letters
