"""A transcript and its suspects as weighted alternatives."""

import heapq
import math
from collections.abc import Sequence
from operator import itemgetter

from gtc_k2.auditing.findings import Suspect, corrected

MAX_ALTERNATIVES = 16

_MIN_PROBABILITY = 1e-4  # no suspect is certain, so the written words always remain a choice


def alternatives(text: str, suspects: Sequence[Suspect]) -> dict[str, float]:
    """The likeliest ways to accept or reject each suspect, with their log probabilities, and always ``text`` itself."""
    choices: list[tuple[tuple[Suspect, ...], float]] = [((), 0.0)]
    as_written = 0.0
    for suspect in suspects:
        probability = min(max(suspect.probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
        options = [((), math.log1p(-probability)), ((suspect,), math.log(probability))]
        extended = ((accepted + more, score + gain) for accepted, score in choices for more, gain in options)
        choices = heapq.nlargest(MAX_ALTERNATIVES, extended, key=itemgetter(1))
        as_written += options[0][1]
    scores: dict[str, float] = {}
    for accepted, score in [*choices, ((), as_written)]:
        scores.setdefault(corrected(text, accepted), round(score, 4))
    return scores
