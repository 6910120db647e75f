"""A transducer's greedy search.

Most frames are blank and leave the context as it is. So each round joins several frames with one context, and moves
each utterance on to its next token.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score
from gtc_k2.decoding.transducer.scorer import Scorer
from gtc_k2.native.jit import kernel

_WINDOW = 8  # frames


class _Paths(NamedTuple):
    """Each utterance's path so far."""

    lengths: np.ndarray
    times: np.ndarray  # its next frame
    scores: np.ndarray
    labels: np.ndarray  # [batch, frames]


class _Round(NamedTuple):
    """The utterances that have frames left. Only the first rows are in use."""

    items: np.ndarray
    contexts: np.ndarray  # [rows, context]
    frames: np.ndarray  # [rows * window], as `Scorer` numbers them


def greedy_hypotheses(scorer: Scorer, lengths: np.ndarray, context: int, blank: int) -> list[list[Hypothesis]]:
    """For each utterance, a list of one hypothesis, which takes the likeliest class at each frame."""
    batch, frames = scorer.encoded.shape[:2]
    paths = _Paths(lengths, np.zeros(batch, np.int64), np.zeros(batch), np.full((batch, frames), blank, np.int64))
    items = np.flatnonzero(lengths)
    window = items[:, None] * frames + np.minimum(np.arange(_WINDOW), lengths[items, None] - 1)
    active = _Round(items, np.full((len(items), context), blank, np.int64), window.ravel())
    owners = np.arange(len(items)).repeat(_WINDOW)
    count = len(items)
    has_changed = True
    while count:
        if has_changed:
            predicted = scorer.predict(active.contexts[:count], owners[: count * _WINDOW])
        log_probs = scorer(active.frames[: count * _WINDOW], predicted)
        count, has_changed = _advance(paths, active, log_probs, log_probs.argmax(1), blank)
    if np.isnan(paths.scores).any():
        raise invalid_score(int(np.isnan(paths.scores).argmax()))
    return [
        [Hypothesis(row[row != blank].tolist(), score, frames=np.flatnonzero(row != blank).tolist())]
        for row, score in zip(paths.labels, paths.scores.tolist(), strict=True)
    ]


@kernel
def _advance(paths: _Paths, active: _Round, log_probs: np.ndarray, classes: np.ndarray, blank: int) -> tuple[int, bool]:
    """Take each window's likeliest ``classes`` up to its first token, and set up the next round.

    Returns the number of its utterances, and whether their contexts differ from this round's.
    """
    context = active.contexts.shape[1]
    count = 0
    has_changed = False
    for index in range(len(classes) // _WINDOW):
        item = active.items[index]
        length = paths.lengths[item]
        time = paths.times[item]
        label = blank
        gain = 0.0
        row = index * _WINDOW
        while label == blank and time < length and row < (index + 1) * _WINDOW:
            label = paths.labels[item, time] = classes[row]
            gain += log_probs[row, label]
            time += 1
            row += 1
        paths.times[item] = time
        paths.scores[item] += gain
        has_changed |= label != blank or time == length
        if time == length:
            continue
        shift = int(label != blank)
        for position in range(context):
            is_new = position + shift == context
            active.contexts[count, position] = label if is_new else active.contexts[index, position + shift]
        for step in range(_WINDOW):
            active.frames[count * _WINDOW + step] = item * paths.labels.shape[1] + min(time + step, length - 1)
        active.items[count] = item
        count += 1
    return count, has_changed
