"""The frame graph of a loose text, in which any words may be skipped and any other speech may stand between them.

Before each word, and after the last, are three states. In *garbage*, frames hold speech that the text lacks. *Skip*
takes no frame, and leads from garbage to any later word. In *filler*, frames hold what stands between two words. Each
reading then has CTC's states: its tokens, with a blank between each two.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from gtc_k2.graphs.core.ragged import splits_of, spread
from gtc_k2.segmentation.text import Reading
from gtc_k2.segmentation.viterbi import FILLER, GARBAGE, NO_FRAME, TextGraph


def text_graph(
    words: Sequence[Sequence[Reading]], penalties: np.ndarray, merge_repeated: bool
) -> tuple[TextGraph, np.ndarray]:
    """The graph, and for each state the index of its reading among those of all words, or else -1.

    ``penalties`` are the costs of leaving the text, and of returning to it, before each word and after the last.
    """
    readings = list(chain.from_iterable(words))
    spellings = [reading.tokens or (FILLER,) for reading in readings]
    tokens = np.fromiter(chain.from_iterable(spellings), np.int64)
    lengths = np.fromiter(map(len, spellings), np.int64)
    reading_costs = np.array([reading.cost for reading in readings])
    counts = np.fromiter(map(len, words), np.int64)
    owners = np.repeat(np.arange(len(words)), counts)
    reading_splits = splits_of(counts)
    state_splits = splits_of(2 * lengths - 1)

    garbage = state_splits[reading_splits] + 3 * np.arange(len(words) + 1)
    skip = garbage + 1
    filler = garbage + 2
    firsts = state_splits[:-1] + 3 * (owners + 1)
    lasts = firsts + 2 * lengths - 2
    token_readings, steps = spread(np.zeros_like(lengths), lengths)
    token_states = firsts[token_readings] + 2 * steps
    later = token_states[steps > 0]
    labels = np.zeros(filler[-1] + 1, np.int32)
    for states, label in (garbage, GARBAGE), (skip, NO_FRAME), (filler, FILLER), (token_states, tokens):
        labels[states] = label
    state_readings = np.full(len(labels), -1)
    state_readings[token_states] = token_readings
    state_readings[later - 1] = token_readings[steps > 0]

    def may_touch(earlier: np.ndarray, states: np.ndarray) -> np.ndarray:
        return (labels[earlier] != labels[states]) | (not merge_repeated)

    loops = np.concatenate([filler, later - 1, token_states[: None if merge_repeated else 0]])
    direct = later[may_touch(later - 2, later)]
    right, left = spread(reading_splits[owners - 1], np.where(owners > 0, counts[owners - 1], 0))
    touching = may_touch(lasts[left], firsts[right])
    # Of equal arcs the first is taken, and so words are skipped as late as possible.
    arcs: list[tuple[np.ndarray, np.ndarray, np.ndarray | float]] = [
        (skip[:-1], skip[1:], 0.0),
        (garbage, skip, 0.0),
        (skip, garbage, 0.0),
        (filler, garbage, penalties),
        (lasts, garbage[owners + 1], penalties[owners + 1]),
        (loops, loops, 0.0),
        (lasts, filler[owners + 1], 0.0),
        (filler[owners], firsts, reading_costs),
        (skip[owners], firsts, reading_costs + penalties[owners]),
        (lasts[left[touching]], firsts[right[touching]], reading_costs[right[touching]]),
        (later - 2, later - 1, 0.0),
        (later - 1, later, 0.0),
        (direct - 2, direct, 0.0),
    ]
    destinations = np.concatenate([group[1] for group in arcs])
    order = np.argsort(destinations, kind="stable")
    sources = np.concatenate([group[0] for group in arcs])[order]
    costs = np.concatenate([np.broadcast_to(group[2], len(group[0])) for group in arcs])[order]
    arc_splits = splits_of(np.bincount(destinations, minlength=len(labels)))
    word_splits = np.append(garbage, len(labels))
    graph = TextGraph(word_splits, labels, arc_splits, sources.astype(np.uint32), costs.astype(np.float32))
    return graph, state_readings
