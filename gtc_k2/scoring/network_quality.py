"""How near a corpus of confusion networks comes to its references."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.scoring.error_rates import count_errors
from gtc_k2.scoring.scored_units import scored_units
from gtc_k2.text.markup import Mark
from gtc_k2.text.words import is_unspaced

logger = logging.getLogger(__name__)


def quality(networks: Mapping[str, ConfusionNetwork], references: Mapping[str, str]) -> dict[str, float]:
    """The consensus and oracle WERs in percent, and the density: the networks' words per reference word.

    All three divide by the length of the reference paths that are nearest to the consensus.
    """
    hypotheses = {name: " ".join(network.consensus()) for name, network in networks.items()}
    consensus = count_errors({name: references[name] for name in networks if name in references}, hypotheses)
    unscored = [name for name in references if name not in networks]
    if unscored:
        logger.warning("the rates leave out %d references without a network, such as %s", len(unscored), unscored[0])
    if any(is_unspaced(references[name]) for name in networks):
        logger.info("scripts without spaces count by character, so these are mixed error rates")
    oracle = sum(_oracle_errors(network, references[name]) for name, network in networks.items())
    words = sum(network.density([]) for network in networks.values())  # without a reference, the number of words
    return {
        "consensus WER": consensus.rate,
        "oracle WER": 100 * oracle / consensus.length,
        "density": words / consensus.length,
    }


def _oracle_errors(network: ConfusionNetwork, text: str) -> int:
    reference = scored_units(text)
    if "\\" not in text and Mark.OPEN not in reference:
        return network.oracle_errors(reference)
    # Slots hold words as they were typed, and the reference's have lost their escapes.
    slots = [
        {word and str(scored_units(word)[0]) for word, probability in slot.items() if probability > 0}
        for slot in network.word_slots()
    ]
    return _distance_between_graphs(slots, reference)


def _distance_between_graphs(slots: Sequence[set[str | None]], reference: Sequence[str | Mark]) -> int:
    """The least edit distance between a path of the slots and a path of a reference with alternations.

    With d[i, j] for the first j slots and a path that ends in word i, whose predecessor is p:

        d[i, j] = min(d[p, j - 1] + (slot j lacks word i), d[p, j] + 1, d[i, j - 1] + (slot j cannot be skipped))

    Each alternative starts from the row before its alternation, which ends in the minimum of their rows.
    """
    insertions = np.cumsum([0, *(None not in slot for slot in slots)])
    columns_of: dict[str | None, list[int]] = {}
    for column, slot in enumerate(slots, 1):
        for word in slot:
            columns_of.setdefault(word, []).append(column)
    distances = insertions
    groups: list[tuple[np.ndarray, np.ndarray]] = []  # the row before each open alternation, and the minimum so far
    for piece in reference:
        if piece is Mark.OPEN:
            groups.append((distances, np.full(len(distances), np.iinfo(np.int64).max)))
        elif piece in (Mark.OR, Mark.CLOSE):
            before, best = groups[-1]
            np.minimum(best, distances, out=best)
            distances = before if piece is Mark.OR else groups.pop()[1]
        elif isinstance(piece, str):
            edited = np.minimum(distances, np.append(distances[0], distances[:-1])) + 1
            matches = np.array(columns_of.get(piece, []), int)
            edited[matches] = np.minimum(edited[matches], distances[matches - 1])
            distances = np.minimum.accumulate(edited - insertions) + insertions
    return int(distances[-1])
