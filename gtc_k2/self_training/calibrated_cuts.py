"""Calibration of the pseudo-labels that are stored on cuts. calibration.py has the method."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import numpy as np
from lhotse.cut import Cut

from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import supervision_of, with_supervision
from gtc_k2.data.manifests.stored_labels import Alternative, alternatives_of, field_of, with_pseudo_labels
from gtc_k2.self_training.calibration import CalibrationTarget, ScoredList, calibrate, mismatch_of_lists

logger = logging.getLogger(__name__)


def token_counts(transcribed: Iterable[Cut], labeller: Labeller) -> np.ndarray:
    """How often the transcripts have each token. A word counts with its likeliest spelling, and wildcards do not."""
    counts = np.zeros(len(labeller.tokenizer.symbols))
    for supervision in map(supervision_of, transcribed):
        with suppress(ValueError):  # training names such an utterance
            np.add.at(counts, labeller.usual_tokens(supervision), 1)
    return counts


def calibrated(read_cuts: Callable[[], Iterable[Cut]], target: CalibrationTarget, scale: float) -> Iterator[Cut]:
    """The pseudo-labelled cuts with calibrated scores, and with the hypothesis that is then best as their text.

    Args:
        read_cuts: Gives the cuts. It is called twice, so that they need not be in memory.
        target: Its counts are from `token_counts`.
        scale: What training will multiply the scores by. A stored score gains the biases divided by it.
    """
    if scale == 0:  # every hypothesis weighs the same, whatever its score
        yield from read_cuts()
        return
    calibration = calibrate(_scored_lists(read_cuts(), scale), target)
    logger.info(
        "calibrated the pseudo-labels as a whole and for %d speakers, at %.0f%% strength (mismatch %.2f)",
        *(calibration.speakers, 100 * calibration.trust, calibration.mismatch),
    )
    if calibration.transcript_weight < 0.5:
        logger.info("the speech has other token shares than the transcripts, so its own shares are the target")
    gains = iter(calibration.gains / scale)
    for cut in read_cuts():
        supervision = supervision_of(cut)
        entries: list[Alternative] = []
        for nbest in _by_source(alternatives_of(supervision)):
            rescored = (entry | {"score": entry["score"] + float(next(gains))} for entry in nbest)
            entries += sorted(rescored, key=lambda entry: -entry["score"])
        tokenizer = field_of(supervision)["tokenizer"]
        yield with_supervision(cut, with_pseudo_labels(supervision, tokenizer=tokenizer, alternatives=entries))


def mismatch_of(cuts: Iterable[Cut], counts: np.ndarray, scale: float) -> float:
    """How far the pseudo-labels' words are from the transcripts', in a way that their lists cannot explain."""
    return mismatch_of_lists(_scored_lists(cuts, scale), counts)


def _scored_lists(cuts: Iterable[Cut], scale: float) -> Iterator[ScoredList]:
    for supervision in map(supervision_of, cuts):
        for nbest in _by_source(alternatives_of(supervision)):
            tokens = [entry["tokens"] for entry in nbest]
            yield ScoredList(tokens, [scale * entry["score"] for entry in nbest], supervision.speaker)


def _by_source(entries: list[Alternative]) -> Iterator[list[Alternative]]:
    return (list(nbest) for _, nbest in groupby(entries, lambda entry: entry.get("source", 0)))
