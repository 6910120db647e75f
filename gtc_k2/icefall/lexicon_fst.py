"""Reads the pronunciations back out of icefall's lexicon transducer L.

L has a loop state, where words begin and the sentence ends, and a chain of arcs for each pronunciation, with the word
on the first. With optional silence, the start and each chain's last state lead either to the loop state or to a
silence state, whose one arc reads the silence and leads to the loop state.
"""

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.icefall.saved_fsa import SavedFsa

_OTHER_FORM = "it is not a lexicon of the form that icefall's prepare_lang scripts write"


class Pronunciations(NamedTuple):
    """The content of L, in the ids of its lang folder."""

    spellings: dict[int, dict[tuple[int, ...], float]]  # by word, the probability of each
    silence: int | None
    silence_probability: float


def pronunciations(transducer: SavedFsa, is_inverted: bool, marks: Container[int]) -> Pronunciations:
    """The words of L or of its inverse, without the tokens in ``marks``, which are the disambiguation symbols."""
    outputs = transducer.attributes.get("aux_labels")
    is_final = transducer.labels == FINAL
    if transducer.tensor.ndim != 2 or not isinstance(outputs, np.ndarray) or outputs.ndim != 1 or is_final.sum() != 1:
        raise ValueError(_OTHER_FORM)
    tokens, words = (outputs, transducer.labels) if is_inverted else (transducer.labels, outputs)
    sources, destinations = transducer.rows[:, :2].T
    loop = int(sources[is_final][0])
    splits = splits_of(np.bincount(sources, minlength=destinations.max() + 1)).tolist()
    arcs = list(zip(destinations.tolist(), tokens.tolist(), words.tolist(), transducer.scores.tolist(), strict=True))

    silence = None
    silence_state = -1
    no_silence_score = 0.0
    if loop != 0:
        exits = {destination: score for destination, token, _, score in arcs[: splits[1]] if token == 0}
        if splits[1] != 2 or len(exits) != 2 or not exits.get(loop, 0) < 0:
            raise ValueError(_OTHER_FORM)
        no_silence_score = exits.pop(loop)
        (silence_state,) = exits
        if [arc[0] for arc in arcs[splits[silence_state] : splits[silence_state + 1]]] != [loop]:
            raise ValueError(_OTHER_FORM)
        silence = arcs[splits[silence_state]][1]

    spellings: dict[int, dict[tuple[int, ...], float]] = {}
    unvisited = len(arcs)  # bounds the walk, should a chain be a cycle
    for state, token, word, score in arcs[splits[loop] : splits[loop + 1]]:
        if token == FINAL or state == silence_state or (token in marks and state == loop):
            continue
        spelling = [token]
        while state != loop:
            following = [arc for arc in arcs[splits[state] : splits[state + 1]] if arc[0] != silence_state]
            unvisited -= 1
            if len(following) != 1 or following[0][2] != 0 or unvisited < 0:
                raise ValueError(_OTHER_FORM)
            state, token, _, step = following[0]
            spelling.append(token)
            score += step
        if word <= 0:
            raise ValueError(_OTHER_FORM)
        spelled = tuple([token for token in spelling if token and token not in marks])
        spellings.setdefault(word, {})[spelled] = math.exp(min(score - no_silence_score, 700))
    return Pronunciations(spellings, silence, -math.expm1(no_silence_score) if silence else 0.5)
