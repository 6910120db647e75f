"""A transducer's greedy search.

Most frames are blank and leave the context as it is. So each round joins several frames with one context, and moves
each utterance on to its next token.
"""

import numpy as np

from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score
from gtc_k2.decoding.transducer.scorer import Scorer

_WINDOW = 8  # frames


def greedy_hypotheses(scorer: Scorer, lengths: np.ndarray, context: int, blank: int) -> list[list[Hypothesis]]:
    """For each utterance, a list of one hypothesis, which takes the likeliest class at each frame."""
    labels = np.full((len(lengths), lengths.max(initial=0)), blank)
    scores = np.zeros(len(lengths))
    contexts = np.full((len(lengths), context), blank, np.int64)
    times = np.zeros(len(lengths), np.int64)
    while len(items := np.flatnonzero(times < lengths)):
        window = times[items, None] + np.arange(_WINDOW)
        last = lengths[items, None] - 1
        log_probs = scorer(items.repeat(_WINDOW), np.minimum(window, last).ravel(), contexts[items], _WINDOW)
        classes = log_probs.argmax(1)
        peaks = log_probs[np.arange(len(classes)), classes].reshape(window.shape)
        classes = classes.reshape(window.shape)
        is_token = classes != blank
        is_taken = (is_token.cumsum(1) == is_token) & (window <= last)  # up to the first token
        scores[items] += peaks.sum(1, np.float64, where=is_taken)
        times[items] += is_taken.sum(1)
        rows, columns = np.nonzero(is_taken & is_token)
        emitting = items[rows]
        contexts[emitting, :-1] = contexts[emitting, 1:]
        contexts[emitting, -1] = labels[emitting, window[rows, columns]] = classes[rows, columns]
    if np.isnan(scores).any():
        raise invalid_score(int(np.isnan(scores).argmax()))
    return [
        [Hypothesis(row[row != blank].tolist(), score, frames=np.flatnonzero(row != blank).tolist())]
        for row, score in zip(labels, scores.tolist(), strict=True)
    ]
